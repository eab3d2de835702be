"""Graphs, faults and sizes that only a GPU has."""

import pytest
import torch

import rowfold
from tests.quantile.checks import DECILES
from tests.support.backends import require_gpu_memory
from tests.support.gpu_checks import assert_as_on_cpu, captured, on_gpu

pytestmark = pytest.mark.usefixtures("gpu")


def normal(*shape):
    return torch.randn(shape, device="cuda", generator=torch.Generator("cuda").manual_seed(0))


@pytest.mark.parametrize("q", [0.5, DECILES], ids=["median", "deciles"])
@pytest.mark.parametrize(
    "shape", [(3000, 20), (300, 1001), (300, 9000), (140, 300_000), (1, 1 << 25)]
)
def test_a_graph_replays_with_new_data_and_lengths(shape, q):
    x, lengths = normal(*shape), torch.full(shape[:1], shape[1], device="cuda")
    replay_and_compare = captured(rowfold.quantile, x, q, lengths=lengths, empty=0)
    for shorter in (1, 3, 2 * shape[1]):
        x.copy_(x.roll(1) * -2)
        lengths.fill_(shape[1] // shorter)
        replay_and_compare()


@pytest.mark.parametrize("segments", [3, 100, 30_000])
def test_a_graph_replays_with_new_offsets(segments):
    x, offsets = normal(1 << 23), torch.zeros(segments + 1, dtype=torch.int32, device="cuda")
    replay_and_compare = captured(rowfold.quantile, x, [0.5, 0.6], offsets=offsets, empty=0)
    for power in (1, 12, 5000):
        offsets.copy_(torch.linspace(0, 1, segments + 1, dtype=torch.float64) ** power * len(x))
        replay_and_compare()


@pytest.mark.parametrize("strategy", [None, "block", "grid"])
def test_a_bad_window_is_empty_and_reported(strategy):
    x = normal(3, 900)
    with rowfold.options(strategy=strategy):
        found = rowfold.quantile(x, 0.5, lengths=on_gpu([900, 901, 5]), empty=7)
    with pytest.raises(ValueError, match=r"^quantile: lengths must .* got 901 at position 1"):
        rowfold.check()
    assert_as_on_cpu(found, rowfold.quantile, x, 0.5, lengths=on_gpu([900, 0, 5]), empty=7)


def test_offsets_that_make_many_giants_overlap_spoil_only_their_own_segments():
    x = normal(100_000)
    found = rowfold.quantile(x, 0.5, offsets=on_gpu([0, len(x)] * 300), empty=7)
    with pytest.raises(ValueError, match=r"^quantile: offsets must not descend"):
        rowfold.check()
    assert found.tolist() == ([rowfold.quantile(x.cpu(), 0.5).item(), 7] * 300)[:-1]


def test_the_longest_segment():
    length = 2**31 - 1
    require_gpu_memory(3)
    x = torch.zeros(length, dtype=torch.int8, device="cuda")
    x[length // 2 :], x[-1] = 1, 5
    assert rowfold.quantile(x, [0.4999999, 0.5, 1], method="lower").tolist() == [0, 1, 5]
