"""The include rule of `make lint`, on small trees."""

import subprocess
import sys

import pytest


@pytest.fixture
def check(root, tmp_path):
    def complaints(*chain):
        """For a tree in which each of the files includes the next."""
        for name, included in zip(chain, [*chain[1:], "stdint.h"], strict=True):
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'#pragma once\n#include "{included}"\n')
        return run(root, tmp_path)

    return complaints


def run(root, src):
    command = [sys.executable, "-S", root / "tools/check_includes.py", "."]
    done = subprocess.run(command, cwd=src, capture_output=True, text=True, check=False)
    assert (done.returncode != 0) == bool(done.stderr)
    return done.stderr.splitlines()


@pytest.mark.parametrize(
    "chain",
    [
        "api/a.c ops/x/a.h ops/x/cpu/a.h engines/y/a.h engines/z/a.h cpu/a.h core/a.h",
        "ops/x/gpu/a.cu ops/x/gpu/a.h engines/y/a.cuh cuda/device/a.cuh core/a.h",
    ],
)
def test_includes_may_point_down(check, chain):
    assert check(*chain.split()) == []


@pytest.mark.parametrize(
    ("chain", "rule"),
    [
        ("ops/x/a.c api/a.h", "ops may not include api"),
        ("engines/y/a.c ops/x/a.h", "engines may not include ops"),
        ("cuda/a.c engines/y/a.h", "cuda may not include engines"),
        ("core/a.h cpu/a.h", "core may not include cpu"),
        ("cpu/a.c cuda/a.h", "cpu may not include cuda"),
        ("cuda/a.c cpu/a.h", "cuda may not include cpu"),
        ("ops/x/a.cu ops/y/a.cuh", "an operation may not include another"),
        ("cuda/a.c cuda/a.cuh", "host code may not include device code"),
        ("ops/x/a.c ops/x/a.h cuda/a.h cuda/a.cuh", "host code may not include device code"),
        ("misc/a.c core/a.h", "every file must lie in one of api, ops, engines, cpu, cuda, core"),
    ],
)
def test_a_wrong_include_is_named_with_its_line_and_rule(check, chain, rule):
    *_, file, included = chain.split()
    assert check(*chain.split()) == [f"{file}:2: includes {included}, but {rule}"]


def test_a_relative_path_does_not_hide_a_wrong_include(root, check, tmp_path):
    assert check("ops/x/a.c") == check("ops/y/a.h") == []
    (tmp_path / "ops/x/a.c").write_text('#include "../y/a.h"\n')
    assert run(root, tmp_path) == [
        "ops/x/a.c:1: includes ops/y/a.h, but an operation may not include another"
    ]
