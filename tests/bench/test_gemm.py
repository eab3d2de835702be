"""The benchmark's matrix products: its checks, its floors and every row, small, on the CPU."""

from dataclasses import replace

import pytest

pytest.importorskip("torch")

import torch

from bench.references.gemm import SPLIT_ERROR, TENSOR_CORE_ERROR, Product
from bench.targets import H100, H200, floor_us
from bench.workload import WrongResultError
from bench.workloads import gemm
from tests.bench.rows import assert_last_answer_is_spoiled, rows_of, run_once, shrunk_rows

ROWS = list(rows_of(gemm))
M, N, K, GROUPS = 19, 24, 72, 8


def shrink(case):
    sizes = {"rows": min(case.rows, M), "groups": min(case.groups, GROUPS)}
    return replace(case, columns=N, depth=K, device="cpu", **sizes)


@pytest.fixture
def small_row(monkeypatch):
    return shrunk_rows(gemm, shrink, monkeypatch).get


@pytest.fixture
def operands():
    return replace(gemm.DOWN, rows=4, columns=N).operands(torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ROWS)
def test_a_row_runs(name, small_row):
    run_once(small_row(name))


@pytest.mark.parametrize("name", ["linear-qkv", "argmax-16", "grouped-uneven", "lists"])
def test_a_call_that_writes_nothing_is_not_credited_with_the_last_answer(name, small_row):
    assert_last_answer_is_spoiled(small_row(name))


def test_the_weights_of_an_empty_group_are_not_counted(small_row):
    trial = small_row("grouped-uneven").prepare()
    rows = len(trial.inputs[0])
    assert trial.bytes_moved == 2 * (rows * (K + N) + (GROUPS - 1) * N * K) + 4 * (GROUPS + 1)
    assert trial.flops == 2 * rows * N * K


def test_the_floor_is_the_greater_of_memory_time_and_arithmetic_time():
    assert round(floor_us(403_000_000, 2 * 8192 * 4096 * 4096, H100)) == 348
    assert round(floor_us(1_040_000_000, 2 * 32768 * 1536 * 2048, H100)) == 335
    assert round(floor_us(1_040_000_000, 2 * 32768 * 1536 * 2048, H200)) == 261
    assert round(floor_us(1_040_000_000, 0, H200)) == 217
    assert floor_us(1_040_000_000, 0, "another card") is None


@pytest.mark.parametrize("error", [TENSOR_CORE_ERROR, SPLIT_ERROR])
def test_the_check_accepts_rounding_and_finds_a_missing_slice(error, operands):
    x, weight = (matrix.float() for matrix in operands)
    product = Product.of([operands])
    product.check((x @ weight.T).bfloat16(), error)
    with pytest.raises(WrongResultError):
        product.check((x[:, 64:] @ weight[:, 64:].T).bfloat16(), error)


def test_the_right_value_at_the_wrong_column_is_refused(operands):
    product = Product.of([operands])
    values, indices = product.sums.float().max(1)
    product.check_greatest(values, indices, TENSOR_CORE_ERROR)
    for wrong in (product.sums.argmin(1), indices - N):
        with pytest.raises(WrongResultError, match="indices"):
            product.check_greatest(values, wrong, TENSOR_CORE_ERROR)
