"""Folds whose positions and counts pass 2^31."""

import os

import pytest
import torch

import rowfold
from rowfold._frameworks.torch import TORCH
from tests.support.backends import require_gpu_memory
from tests.support.libraries import zeros

LONG = 2**31 + 5


def test_a_gather_from_element_2_to_the_31(device):
    x = zeros(device, 8_388_609, 256)
    x[-1] = torch.arange(-128, 128)
    graph = torch.tensor([[0, 2], [0, 8_388_608]], dtype=torch.int32, device=device)
    values, edges = rowfold.aggregate(*graph, x, "min", return_indices=True)
    assert values.tolist() == [[*range(-128, 0), *[0] * 128]]
    assert edges.tolist() == [[1] * 128 + [0] * 128]


def test_a_graph_may_have_over_2_to_the_31_sources(device):
    x = zeros(device, LONG)
    col_idx = torch.tensor([LONG - 1, 3, 2**31, 2**31 - 1], device=device)
    x[col_idx] = torch.tensor([1, 2, 4, 8], dtype=x.dtype, device=device)
    row_ptr = torch.tensor([0, 2, 4], device=device)
    assert rowfold.aggregate(row_ptr, col_idx, x, "sum").tolist() == [3, 12]


def test_a_gradient_reaches_sources_past_2_to_the_31(gpu):
    require_gpu_memory(13)
    sources = torch.tensor([LONG - 1, 3, 2**31, LONG - 1], device=gpu)
    graph = rowfold.Graph(torch.tensor([0, 2, 4], device=gpu), sources, LONG)
    x = torch.zeros(1, dtype=torch.bfloat16, device=gpu).expand(LONG).requires_grad_()
    (gradient,) = torch.autograd.grad(graph.aggregate(x, "sum"), x, x.new_tensor([1, 4]))
    assert gradient[sources].tolist() == [5, 1, 4, 5]
    assert (gradient.min().item(), gradient.sum().item()) == (0, 10)


def test_a_graph_may_have_over_2_to_the_31_edges(gpu):
    require_gpu_memory(9)
    col_idx = torch.zeros(LONG, dtype=torch.int32, device=gpu)
    col_idx[[6, 2**30, 2**31 + 1, LONG - 1]] = col_idx.new_tensor([1, 2, 3, 2])
    x = torch.tensor([[1, 1], [0, 5], [3, 0], [7, 1]], dtype=torch.int8, device=gpu)
    sums = rowfold.aggregate(torch.tensor([0, 2, LONG], device=gpu), col_idx, x, "sum")
    assert sums.tolist() == [[2, 2], [LONG - 6 + 13, LONG - 6 + 6]]
    row_ptr = torch.tensor([0, 9, 2**31 + 3, LONG], device=gpu)
    _, edges = rowfold.aggregate(row_ptr, col_idx, x, "max", return_indices=True)
    assert edges.tolist() == [[0, 6], [2**31 + 1, 9], [LONG - 1, LONG - 2]]


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU to itself")
def test_the_most_edges_are_transposed(gpu):
    """Edge e comes from source e % 2, and each destination has 2^20 edges."""
    require_gpu_memory(64)
    count, half = 2**31 - 1, 2**30
    col_idx, destinations, edges = (
        torch.zeros(count, dtype=torch.int32, device=gpu) for _ in range(3)
    )
    col_idx[1::2] = 1
    row_ptr, source_ptr = torch.arange(0, 2**31 + 1, 2**20, device=gpu), col_idx.new_empty(3)
    fields = ("row_ptr", row_ptr.clamp(max=count), "col_idx", col_idx,
              "source_ptr", source_ptr, "destinations", destinations, "edges", edges)  # fmt: skip
    TORCH.run("transpose_graph", fields)
    assert source_ptr.tolist() == [0, half, count]
    for source, part in enumerate((slice(half), slice(half, None))):
        expected = torch.arange(source, count, 2, dtype=torch.int32, device=gpu)
        assert torch.equal(edges[part], expected)
        assert torch.equal(destinations[part], expected >> 20)


def test_a_row_without_indices_may_pass_2_to_the_31(device):
    x = zeros(device, LONG)
    x[0], x[2**31 - 1], x[2**31], x[-1] = 1, 2, 4, 8
    assert rowfold.reduce(x, "sum").item() == 15
    offsets = torch.tensor([0, 1, LONG], device=device)
    assert rowfold.reduce(x, "sum", offsets=offsets).tolist() == [1, 14]


def test_the_longest_indexed_segment(gpu):
    x = zeros(gpu, 2**31)[1:]
    x[-1] = -1
    assert rowfold.argmin(x, index_dtype="int32").item() == 2**31 - 2


def test_a_longer_segment_has_no_index(device):
    x = torch.zeros(1, dtype=torch.int8, device=device).expand(2**31)
    with pytest.raises(ValueError, match=f"^argmin: x must .* got {2**31}"):
        rowfold.argmin(x)

    def argmin_of_all():
        rowfold.argmin(x, offsets=torch.tensor([0, 2**31], device=device))
        rowfold.check()

    with pytest.raises(ValueError, match=f"^argmin: offsets must .* got {2**31} at position 1"):
        argmin_of_all()


def test_segments_may_start_past_2_to_the_31(device):
    x = zeros(device, LONG)
    x[-3:] = torch.tensor([-1, 5, -2])
    offsets = torch.tensor([LONG - 4, LONG - 1, LONG], device=device)
    assert rowfold.argmin(x, offsets=offsets).tolist() == [1, 0]
    assert rowfold.argmin(x, starts=offsets[0]).item() == 3
    values, edges = rowfold.aggregate(offsets, None, x, "min", return_indices=True)
    assert (values.tolist(), edges.tolist()) == ([-1, -2], [LONG - 3, LONG - 1])


def test_rows_and_columns_may_lie_2_to_the_31_apart(device):
    x = zeros(device, 3, 2**30 + 64)[:, :64]
    x[2, 7] = -3
    assert rowfold.argmin(x).tolist() == [0, 0, 7]
    assert rowfold.argmin(x, axis=0).tolist() == [0] * 7 + [2] + [0] * 56
    assert rowfold.popcount(x, total=True).item() == 7


def test_a_total_may_pass_2_to_the_32(device):
    words = torch.full((1, 1), -1, device=device).expand(1, 2**26 + 1)
    assert rowfold.popcount(words, "xor", total=True).item() == 2**32 + 64
