"""Folds whose positions and counts pass 2^31."""

import pytest
import torch

import rowfold
from libraries import zeros

LONG = 2**31 + 5


def test_a_gather_from_element_2_to_the_31(device):
    x = zeros(device, 8_388_609, 256)
    x[-1] = torch.arange(-128, 128)
    graph = torch.tensor([[0, 2], [0, 8_388_608]], dtype=torch.int32, device=device)
    values, edges = rowfold.aggregate(*graph, x, "min", return_indices=True)
    assert values.tolist() == [[*range(-128, 0), *[0] * 128]]
    assert edges.tolist() == [[1] * 128 + [0] * 128]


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
