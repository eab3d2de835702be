"""The benchmark's layer kernels: its checks, its byte counts and every row, small, on the CPU."""

from dataclasses import replace

import pytest

pytest.importorskip("torch")

import torch

from bench.references.layers import Expected
from bench.workload import WrongResultError
from bench.workloads import layers
from tests.bench.rows import assert_last_answer_is_spoiled, rows_of, run_once, shrunk_rows

ROWS = list(rows_of(layers))
TOKENS = 19  # more than a page
HEAD = 128 * 2  # bytes


def shrink(case):
    return replace(case, tokens=min(case.tokens, TOKENS), device="cpu", compiles=False)


@pytest.fixture
def small_row(monkeypatch):
    return shrunk_rows(layers, shrink, monkeypatch).get


@pytest.mark.parametrize("name", ROWS)
def test_a_row_runs(name, small_row):
    run_once(small_row(name))


@pytest.mark.parametrize("name", ["rms-norm-fp8", "copy-blocks-back", "kv-cache-write-fp8"])
def test_a_call_that_writes_nothing_is_not_credited_with_the_last_answer(name, small_row):
    assert_last_answer_is_spoiled(small_row(name))


@pytest.mark.parametrize(
    ("name", "per_token", "once"),
    [
        ("rms-norm-residual-16384", 4 * 4096 * 2, 4096 * 2),
        ("silu-mul-fp8", 9728 * (2 + 2 + 1), 0),
        ("gather-rows", 2 * 4096 * 2 + 4, 0),
        ("kv-cache-write-fp8", 16 * (HEAD + HEAD // 2) + 4, 0),
        ("kv-cache-write-by-head", 2 * 16 * HEAD, 0),
        ("copy-blocks", 2 * 72 * 8 * HEAD, 0),
        ("qkv-prepare-16384", 2 * 40 * HEAD + 4, 2 * HEAD + 64 * 4),
        ("qkv-prepare-fp8", (48 + 40) * HEAD + 16 * HEAD // 2 + 4 + 4, 2 * HEAD + 64 * 4),
    ],
)
def test_only_bytes_that_must_move_are_counted(name, per_token, once, small_row):
    assert small_row(name).prepare().bytes_moved == TOKENS * per_token + once


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_the_check_accepts_rounding_and_finds_one_wrong_element(dtype):
    x = torch.linspace(-4, 4, 10001)
    expected = Expected(lambda x: x.clone(), (x,))
    expected.check_each_element(x.to(dtype))
    x[-1] *= 1 + 2 * torch.finfo(dtype).eps
    with pytest.raises(WrongResultError, match=r"\[10000\]"):
        expected.check_each_element(x.to(dtype))
