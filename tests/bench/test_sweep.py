"""The sweep of top-k: its cells, its check, and its way into the docs."""

import math
import shutil
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import pytest
import torch

import rowfold
from bench import publish, timing
from bench.published import Published
from bench.references.topk import check_by_threshold
from bench.sweep import cells, cli, heat_map, run
from bench.sweep.results import MIB, Cell, Sweep, Timing, worst_first
from bench.workload import WrongResultError

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def small(monkeypatch):
    """Little data, and clocks that only run the call."""

    def clock(call, copies):
        call(*copies[-1])
        return 1

    monkeypatch.setattr(timing, "ROTATION_BYTES", 1 << 16)
    monkeypatch.setattr(timing, "wall_time", clock)
    monkeypatch.setattr(timing, "brief_graph_time", clock)
    yield
    run._memory.cache_clear()


def timed(cell, over_floor):
    return Timing(cell, 4 * math.prod(cell.shape), 10, "warp", 10 * over_floor)


def two_cells():
    grid = [timed(Cell((8192, 1000), 6), 1.1), timed(Cell((1000, 65536), 125, axis=0), 12)]
    random = [timed(Cell((3, 99, 5), k, axis=1), k) for k in (1, 2, 6)]
    return Sweep("A card", "any", grid, random, whole=True)


def test_the_grid_spans_each_type_and_axis_with_k_up_to_an_eighth():
    grid = cells.grid()
    assert len(set(grid)) == len(grid)
    assert all(1 <= cell.k <= cell.length // 8 for cell in grid)
    for name in ("f32", "bf16", "i8", "f64"):
        for axis in (-1, 0):
            corners = {(c.length, c.k) for c in grid if (c.type, c.axis) == (name, axis)}
            assert corners >= {(8, 1), (1 << 24, 1), (1 << 24, 1 << 21)}


def test_random_cells_repeat_and_stay_within_their_bounds():
    drawn = cells.random_cells()
    assert len(set(drawn)) == 200
    assert drawn[:5] == cells.random_cells(5)
    assert all(32 * MIB <= 4 * math.prod(cell.shape) <= 512 * MIB for cell in drawn)
    assert all(1 <= cell.k <= cell.length // 8 for cell in drawn)
    assert {(len(cell.shape), cell.axis) for cell in drawn} == {(2, -1), (2, 0), (3, 1)}


@pytest.mark.parametrize(
    ("values", "indices", "orders_accepted"),
    [
        ([5.0, -0.0, 0.0], [3, 0, 1], {"any", "value"}),
        ([-0.0, 0.0, 5.0], [0, 1, 3], {"any", "index"}),
        ([5.0, 0.0, -0.0], [3, 1, 0], {"any"}),  # a tie out of order
        ([5.0, -0.0, 0.0], [3, 0, 2], set()),  # the later of a tie
        ([5.0, 0.0, 0.0], [3, 0, 1], set()),  # the wrong zero
        ([-0.0, 0.0, 0.0], [0, 1, 2], set()),  # the best is missing
        ([5.0, -0.0, -0.0], [3, 0, 0], set()),
        ([5.0, -0.0, 0.0], [3, 0, 4], set()),
        ([5.0, -0.0, 0.0], [3, 0, -2], set()),
    ],
)
@pytest.mark.parametrize("order", ["any", "value", "index"])
def test_the_check_by_threshold_is_exact(values, indices, orders_accepted, order):
    x = torch.tensor([-0.0, 0.0, 0.0, 5.0])[:, None]
    result = torch.tensor(values)[:, None], torch.tensor(indices, dtype=torch.int32)[:, None]
    if order in orders_accepted:
        check_by_threshold(x, 0, result, order)
    else:
        with pytest.raises(WrongResultError):
            check_by_threshold(x, 0, result, order)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("name", [*cells.FINE_TYPES, *cells.COARSE_TYPES])
@pytest.mark.parametrize(("shape", "axis"), [((9, 300), -1), ((300, 9), 0), ((2, 300, 3, 50), 1)])
def test_each_type_and_axis_passes_its_check(name, shape, axis):
    found = run.measure(Cell(shape, 7, name, axis), order="value")
    assert (found.error, found.microseconds) == (None, 1)


@pytest.mark.usefixtures("small")
def test_a_wrong_result_is_not_timed_and_is_listed_first(monkeypatch):
    cell = Cell((9, 300), 7)
    monkeypatch.setattr(rowfold, "topk", partial(rowfold.topk, largest=False))
    wrong = run.measure(cell)
    assert wrong.microseconds is None
    assert wrong.error.startswith("WrongResultError")
    assert worst_first([timed(cell, 1), wrong, timed(cell, 9)])[:2] == [wrong, timed(cell, 9)]


@pytest.mark.parametrize(
    ("ratios", "word"), [((1, 1.5, 4), ": met"), ((1, 1.6, 2), "NOT MET"), ((1, 1, 4.1), "NOT MET")]
)
def test_random_shapes_are_judged_by_their_median_and_their_worst(ratios, word):
    assert cli.verdict([timed(Cell((1, 8), 1), ratio) for ratio in ratios]).endswith(word)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize(("only", "ks"), [([], [1, 2]), (["--only", "k=2"], [2])])
def test_the_command_saves_the_cells_that_it_ran(only, ks, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(cells, "grid", lambda: [Cell((9, 300), 1), Cell((9, 300), 2)])
    monkeypatch.setattr(cells, "random_cells", lambda: [Cell((300, 9), 2, axis=0)])
    assert cli.main([*only, "--json", str(tmp_path / "sweep.json")]) == 0
    assert "300x9 k=2 f32 axis=0" in capsys.readouterr().out
    saved = Sweep.load(tmp_path / "sweep.json")
    assert [found.cell for found in saved.grid] == [Cell((9, 300), k) for k in ks]
    assert saved.whole == (not only)


def test_the_heat_map_gives_each_cell_its_number_and_shade():
    band = ElementTree.fromstring("".join(heat_map.svg(two_cells().grid))).findall(f"{SVG}g")[-1]
    parts = list(band)
    boxes = [(box, parts[n + 1]) for n, box in enumerate(parts) if box.tag == f"{SVG}rect"]
    shown = [(label.text, box.get("fill")) for box, label in boxes]
    assert shown == [("1.1", heat_map.SHADES[0]), ("12", heat_map.SHADES[-1])]


def test_publishing_a_sweep_keeps_it_and_fills_the_page(tmp_path):
    for name in (publish.FIGURES, *publish.PAGES):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(publish.ROOT / name, tmp_path / name)
    two_cells().save(tmp_path / "sweep.json")
    publish.main(["--sweep", str(tmp_path / "sweep.json")], tmp_path)
    assert Published.load(tmp_path / publish.FIGURES).sweep == two_cells()
    page = (tmp_path / "docs/performance.md").read_text()
    assert "| Random | 3 | 2.00 | 6.00 | 3x99x5 k=6 f32 axis=1 | `warp` |" in page
    assert "(topk_sweep.svg)" in page
    assert "f32, axis=0, 256 MiB" in (tmp_path / "docs/topk_sweep.svg").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"whole": False}, "without --only"),
        ({"random": [Timing(Cell((1, 8), 1), 32, error="wrong")]}, "1x8 k=1 f32: wrong"),
    ],
)
def test_a_sweep_with_gaps_is_not_published(change, message):
    with pytest.raises(ValueError, match=message):
        Published().replace_sweep(replace(two_cells(), **change))
