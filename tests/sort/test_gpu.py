"""Graphs and sizes that only a GPU has."""

import pytest
import torch

import rowfold
from tests.support.backends import require_gpu_memory
from tests.support.gpu_checks import captured

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("shape", [(300, 200), (40, 9000), (3, 700001)])
def test_a_graph_replays_with_new_data(shape):
    x = torch.empty(shape, device="cuda")
    replay_and_compare = captured(rowfold.sort, x, return_indices=True)
    for fill in (x.normal_, lambda: x.random_(200), x.zero_):
        fill()
        replay_and_compare()


def test_a_graph_replays_with_new_offsets():
    x = torch.randn(400000, device="cuda")
    offsets = torch.zeros(401, dtype=torch.int32, device="cuda")
    replay_and_compare = captured(rowfold.sort, x, offsets=offsets, return_indices=True)
    for power in (1, 60, 5):
        offsets.copy_(torch.linspace(0, 1, 401) ** power * len(x))
        replay_and_compare()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_more_tiles_than_the_gpu_holds_at_once(dtype):
    x = torch.randn(3, 5000011, device="cuda").to(dtype)
    found, expected = rowfold.sort(x, return_indices=True), x.sort(stable=True)
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("mean", [1, 20, 3000])
def test_millions_of_elements_in_segments(mean):
    lengths = (torch.rand(3000000 // mean, device="cuda").clamp(1e-5) ** -0.7 * mean / 3).long()
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    x = torch.randn(int(offsets[-1]), device="cuda")
    starts, by_value = offsets[:-1].repeat_interleave(lengths), x.argsort(stable=True)
    order = by_value[starts[by_value].argsort(stable=True)]
    values, indices = rowfold.sort(x, offsets=offsets, return_indices=True)
    assert torch.equal(indices, order - starts)
    assert torch.equal(values, x[order])


def test_the_longest_segment_and_offsets_past_2_to_the_32():
    require_gpu_memory(10)
    longest = 2**31 - 1
    x = torch.ones(2 * longest + 40, dtype=torch.uint8, device="cuda")
    x[5], x[longest - 1], x[longest + 7], x[-1] = 2, 0, 3, 0
    values = rowfold.sort(x, offsets=torch.tensor([0, longest, 2 * longest, len(x)], device="cuda"))
    places = [0, longest - 1, 2 * longest - 1, 2 * longest]
    assert values[places].tolist() == [0, 2, 3, 0]
    values[places] = 1
    assert [int(limit) for limit in values.aminmax()] == [1, 1]
