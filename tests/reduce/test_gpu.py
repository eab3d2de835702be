"""The folds in CUDA graphs and streams, and at sizes that fill a GPU."""

import numpy as np
import pytest
import torch

import rowfold
from tests.support import data
from tests.support.gpu_checks import assert_as_on_cpu, captured, forcing, replay_of

pytestmark = pytest.mark.usefixtures("gpu")


def whole_numbers(*shape, seed=0):
    """Their float32 sums are exact in any order, so that both devices give the same."""
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randint(-3, 4, shape, generator=generator, device="cuda", dtype=torch.float32)


each_fold = pytest.mark.parametrize(
    "fold", [{"op": "sum"}, {"op": "max", "return_indices": True}], ids=["sum", "argmax"]
)


def cuts(count, length):
    """Even segments, skewed ones, none but empty ones, one giant, and even ones again."""
    for power in (1, 40, None, 10**6, 1):
        ramp = torch.linspace(0, 1, count + 1, dtype=torch.float64)
        yield ramp**power * length if power else ramp * 0


@each_fold
@pytest.mark.parametrize(("rows", "length"), [(300, 200), (2, 200000), (1, 1 << 22)])
def test_a_graph_replays_with_new_data_and_lengths(fold, rows, length):
    x, lengths = whole_numbers(rows, length), torch.full((rows,), length, device="cuda")
    replay_and_compare = captured(rowfold.reduce, x, lengths=lengths, **fold)
    for shorter in (1, 3, length + 1, 1):
        x.copy_(whole_numbers(rows, length, seed=shorter))
        lengths.fill_(length // shorter)
        replay_and_compare()


@each_fold
def test_a_graph_replays_with_new_offsets(fold):
    x, offsets = whole_numbers(900000), torch.zeros(3001, dtype=torch.int32, device="cuda")
    replay_and_compare = captured(rowfold.reduce, x, offsets=offsets, **fold)
    for entries in cuts(3000, len(x)):
        offsets.copy_(entries)
        replay_and_compare()


@each_fold
def test_a_graph_replays_with_new_edges(fold):
    x, row_ptr = whole_numbers(700, 32), torch.zeros(501, dtype=torch.int32, device="cuda")
    col_idx = torch.zeros(90000, dtype=torch.int32, device="cuda")
    replay_and_compare = captured(rowfold.aggregate, row_ptr, col_idx, x, **fold)
    for entries in cuts(500, len(col_idx)):
        row_ptr.copy_(entries)
        col_idx.random_(len(x))
        replay_and_compare()


def test_a_replayed_total_starts_from_zero():
    bitmaps = torch.zeros(4, 1 << 20, dtype=torch.int32, device="cuda")
    replay_and_compare = captured(rowfold.popcount, bitmaps, total=True)
    for _ in range(3):
        bitmaps.random_()
        replay_and_compare()


def test_each_call_sees_all_that_the_last_one_wrote():
    """With dependent launch, each starts before the last has ended."""
    x = whole_numbers(20000, 8, 32)
    row_ptr = (torch.linspace(0, 1, 2001, device="cuda") ** 8 * len(x)).int()
    offsets = torch.tensor([0, 5, 5, 200, 256], device="cuda")

    def total(x):
        pooled = rowfold.aggregate(row_ptr.to(x.device), None, x, "sum")
        columns = rowfold.reduce(pooled, "sum", axis=0)
        parts = rowfold.reduce(columns.view(-1), "sum", offsets=offsets.to(x.device))
        return rowfold.reduce(parts, "sum")

    replay_and_compare = captured(total, x)
    for seed in range(10):
        x.copy_(whole_numbers(*x.shape, seed=seed))
        replay_and_compare()


@each_fold
@pytest.mark.parametrize("shape", [(1 << 20, 16), (70001, 80), (4096, 4096), (64, 151936)], ids=str)
@pytest.mark.parametrize("axis", [-1, 0])
def test_more_rows_than_run_at_once(fold, shape, axis):
    x = whole_numbers(*shape)
    assert_as_on_cpu(rowfold.reduce(x, axis=axis, **fold), rowfold.reduce, x, axis=axis, **fold)


@each_fold
def test_more_segments_and_edges_than_run_at_once(fold):
    offsets = data.power_law_offsets(np.random.default_rng(0), 500000, [1 << 21, 70000])
    offsets, x = torch.tensor(offsets, device="cuda"), whole_numbers(int(offsets[-1]))
    found = rowfold.reduce(x, offsets=offsets, **fold)
    assert_as_on_cpu(found, rowfold.reduce, x, offsets=offsets, **fold)
    graph = offsets, torch.randint(9000, x.shape, device="cuda"), whole_numbers(9000, 16)
    assert_as_on_cpu(rowfold.aggregate(*graph, **fold), rowfold.aggregate, *graph, **fold)


@each_fold
@pytest.mark.parametrize("order", [np.asarray, np.sort], ids=["mixed", "sorted"])
def test_millions_of_short_segments(fold, order):
    lengths = np.diff(data.power_law_offsets(np.random.default_rng(0), 3_000_001, [70000]))
    offsets = torch.tensor(np.append(0, order(lengths).cumsum()), device="cuda")
    x = whole_numbers(int(offsets[-1]))
    found = rowfold.reduce(x, offsets=offsets, **fold)
    assert_as_on_cpu(found, rowfold.reduce, x, offsets=offsets, **fold)


@pytest.mark.parametrize("rows", [300, 40000])
@pytest.mark.parametrize("fanout", [4, 1024], ids=["groups", "tiles"])
@pytest.mark.parametrize("strategy", ["tiled", "ragged"])
def test_every_launch_of_a_tiled_fold_sees_what_the_call_before_wrote(strategy, fanout, rows):
    """Each step rewrites an x that is small enough to have stayed in the first-level caches."""
    offsets = data.power_law_offsets(np.random.default_rng(0), rows, [3000, 700])
    offsets, steps = torch.tensor(offsets, device="cuda"), 50
    sources = torch.randint(64, (int(offsets[-1]),), device="cuda")
    x = whole_numbers(64, 8) if strategy == "tiled" else whole_numbers(len(sources))

    def fold(x, offsets, sources):
        if strategy == "tiled":
            return rowfold.aggregate(offsets, sources, x, "sum")
        return rowfold.reduce(x, "sum", offsets=offsets)

    def fold_as_x_grows():
        for _ in range(steps):
            with forcing(f"{strategy},tile=256,fanout={fanout}"):
                yield fold(x, offsets, sources)
            rowfold.add(x, 1, out=x)

    replay, found = replay_of(lambda: list(fold_as_x_grows()))
    for _ in range(4):
        start = x.cpu()
        replay()
        for step, sums in enumerate(found):
            assert torch.equal(sums.cpu(), fold(start + step, offsets.cpu(), sources.cpu()))


@pytest.mark.parametrize("shape", [(65536, 520), (3001, 1000), (20000, 260)])
@each_fold
def test_many_wide_rows_fold_down_their_columns(fold, shape):
    x = whole_numbers(*shape)
    assert_as_on_cpu(rowfold.reduce(x, axis=0, **fold), rowfold.reduce, x, axis=0, **fold)


@each_fold
@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
@pytest.mark.parametrize("width", [9, 14, 33])
def test_a_graph_of_wide_elements_with_about_one_edge_a_row(fold, dtype, width):
    degrees = np.random.default_rng(0).choice(
        [0, 1, 2, 13, 900], 30000, p=[0.5, 0.4, 0.09, 0.0095, 0.0005]
    )
    row_ptr = torch.tensor([0, *degrees.cumsum()], device="cuda")
    sources = torch.randint(900, (int(row_ptr[-1]),), device="cuda")
    graph = row_ptr, sources, whole_numbers(900, width).to(dtype)
    assert_as_on_cpu(rowfold.aggregate(*graph, **fold), rowfold.aggregate, *graph, **fold)


def test_the_smallest_popcount_is_one_launch():
    bitmaps = torch.ones(4, 24, dtype=torch.int32, device="cuda")
    assert rowfold.plan(rowfold.popcount, bitmaps, dtype="float32").launches == 1


def test_aggregate_makes_no_array_of_edges_by_width():
    edges, width = 1 << 22, 128
    row_ptr = torch.zeros(1001, dtype=torch.int32, device="cuda")
    col_idx = torch.zeros(edges, dtype=torch.int32, device="cuda")
    plan = rowfold.plan(rowfold.aggregate, row_ptr, col_idx, whole_numbers(9, width), "sum")
    assert plan.workspace_bytes < edges * width * 4 / 16


def test_an_uncollected_fault_raises_at_the_next_call():
    x, row_ptr = whole_numbers(2, 4), torch.tensor([0, 2], device="cuda")
    rowfold.aggregate(row_ptr, torch.tensor([1, 2], device="cuda"), x, "sum")
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match=r"aggregate: col_idx must .* got 2 at position 1"):
        rowfold.reduce(x, "sum")
    rowfold.check()


def test_a_graph_on_the_host_with_features_on_the_gpu_is_refused():
    with pytest.raises(ValueError, match=r"^aggregate: (x|row_ptr) must be on .* got (cpu|cuda)"):
        rowfold.aggregate(torch.tensor([0, 2]), None, whole_numbers(2, 4))


@each_fold
@pytest.mark.parametrize(
    ("length", "dtype"), [(0, torch.float32), (1, torch.float32), (3, torch.int8)], ids=str
)
def test_very_many_rows_of_a_few_bytes(length, dtype, fold):
    x = whole_numbers(1 << 20, length).to(dtype)
    assert_as_on_cpu(rowfold.reduce(x, **fold), rowfold.reduce, x, **fold)
