"""The installed C library, as a user meets it."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")


def output_of(*words, **variables):
    return subprocess.check_output(words, env=os.environ | variables, text=True)


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_the_example_builds_with_pkg_config_alone(root, build, tmp_path, static):
    output_of("cmake", "--install", build, "--prefix", tmp_path)
    (description,) = tmp_path.rglob("rowfold.pc")
    libraries = description.parent.parent
    for shared in libraries.glob("librowfold.so*") if static else ():
        shared.unlink()
    asked = ["--cflags", "--libs", *(["--static"] if static else []), "rowfold"]
    flags = output_of("pkg-config", *asked, PKG_CONFIG_PATH=str(description.parent)).split()
    output_of("cc", root / "examples/topk.c", *flags, "-o", tmp_path / "topk")
    printed = output_of(
        tmp_path / "topk", LD_LIBRARY_PATH=f"{libraries}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    )
    assert printed.splitlines()[1:] == [
        "row 0:  3 at 0  3 at 2  2 at 1",
        "row 1:  7.5 at 4  7 at 2  0.5 at 1",
    ]


@pytest.mark.parametrize(
    "compiler", [["cc", "-xc", "-std=c11"], ["c++", "-xc++", "-std=c++11"]], ids=["c", "c++"]
)
def test_each_header_compiles_alone(root, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"no {compiler[0]}")
    headers = sorted((root / "include").rglob("*.h"))
    words = [*compiler, "-Wpedantic", "-fsyntax-only", *headers]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_only_the_public_names_are_exported(build):
    names = output_of(
        "nm", "-D", "--defined-only", "--format=posix", build / "librowfold.so"
    ).splitlines()
    assert "rf_topk" in [line.split()[0] for line in names]
    assert [line for line in names if not line.startswith("rf_")] == []


def test_only_the_c_runtime_is_linked(build):
    lines = output_of("readelf", "-d", build / "librowfold.so").splitlines()
    needed = {line.split("[")[1].split(".")[0] for line in lines if "NEEDED" in line}
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libdl",
        "libpthread",
    }
