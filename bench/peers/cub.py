"""Compile and load the CUB peers. To build ahead: python -m bench.peers.cub -o FILE.so."""

import argparse
import ctypes
import hashlib
import importlib.metadata
import subprocess
from pathlib import Path

PACKAGE = "nvidia-cuda-cccl"
SOURCES = sorted(Path(__file__).parent.glob("cub_*.cu"))
HEADERS = sorted(Path(__file__).parent.glob("cub_*.cuh"))
CACHE = Path(__file__).parents[2] / "build" / "bench"

# PyTorch holds another CUB, so this one's symbols stay private. The static runtimes let the
# library run on a machine other than the one that built it.
FLAGS = (
    *("-O3", "-std=c++17", "-DNDEBUG", "-DCCCL_DISABLE_NVTX", "-shared", "-cudart=static"),
    "-Xcompiler=-fPIC,-fvisibility=hidden,-static-libstdc++,-static-libgcc",
    "-Xlinker=--exclude-libs=ALL,-Bsymbolic,--strip-all",
)


def include_directory() -> Path:
    """Return the package's headers, which are newer than the CUDA toolkit's."""
    for file in importlib.metadata.files(PACKAGE) or ():
        if file.match("cub/cub.cuh"):
            return Path(file.locate()).parents[1]
    raise FileNotFoundError(f"the package {PACKAGE} holds no cub/cub.cuh")


def build(architecture: str, output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["nvcc", *FLAGS, f"-arch={architecture}", f"-I{include_directory()}"]
    subprocess.run([*command, *SOURCES, "-o", output], check=True)


def build_once(architecture: str) -> Path:
    recipe = [
        *FLAGS,
        importlib.metadata.version(PACKAGE),
        *(s.read_text() for s in SOURCES + HEADERS),
    ]
    digest = hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:12]
    output = CACHE / f"cub-{architecture}-{digest}.so"
    if not output.exists():
        print(f"compiling {output}", flush=True)
        unfinished = output.with_suffix(".unfinished")
        build(architecture, unfinished)
        unfinished.replace(output)
    return output


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    library.cub_take_error.restype = ctypes.c_char_p
    return library


def version(library: ctypes.CDLL) -> str:
    number = library.cub_version()
    return f"{number // 100000}.{number // 100 % 1000}.{number % 100}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.peers.cub", description=__doc__)
    parser.add_argument("--arch", default="sm_90", help="default: sm_90")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.so")
    arguments = parser.parse_args()
    build(arguments.arch, arguments.output)


if __name__ == "__main__":
    main()
