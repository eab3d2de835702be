"""The docs' figures are those of one file, into which runs are merged."""

import copy
import json
import re
import shutil

import pytest

from bench import publish, tables
from bench.published import Growth, Outside, Published, Spread
from bench.results import Cell, Results, Row

COMMITTED = Published.load(publish.ROOT / publish.FIGURES)


def row(name, time, device="cuda", **peers):
    cells = [Cell(peer.replace("_", "."), time) for peer, time in peers.items()]
    return Row(name, device, "2x3", Cell("", time), cells)


def run(*rows, processor="A"):
    chip = {"name": processor, "instruction_set": "avx2", "nvrtc_version": 12080}
    machine = {"cpu": chip, "cuda": chip, "threads": 2, "CPU read GB/s": 9, "copy GB/s": 99}
    machine |= {"rowfold": "1", "torch": "2", "numpy": "3", "date": "2000-01-01"}
    return Results(machine, [], list(rows))


def merged(*runs):
    published = Published()
    for number, results in enumerate(runs):
        published.merge(f"run {number}", results, Outside())
    return published


def test_the_docs_are_what_publish_writes():
    for path, text in publish.documents(COMMITTED, publish.ROOT).items():
        assert path.read_text() == text, "run python -m bench.publish"


def test_every_figure_is_in_one_table():
    page = (publish.ROOT / "docs/performance.md").read_text()
    patterns = re.findall(r"<!-- bench: table (\S+) -->", page)
    names = {figure.name for figure in COMMITTED.figures}
    assert [n for n in names if sum(bool(re.fullmatch(p, n)) for p in patterns) != 1] == []


def test_a_row_shows_its_strongest_peer_and_the_winner_in_bold():
    published = Published()
    results = run(
        row("op/won", 4, torch=9, cudnn=6), row("op/lost", 4, torch=9), row("op/alone", 4)
    )
    published.merge("card", results, Outside(["Other 1.0"], {"op/lost": {"Other": 3}}))
    assert list(tables.table(published, "op/(.*)"))[2:] == [
        "| `won` | 2x3 | **4** | 6 cuDNN |",
        "| `lost` | 2x3 | 4 | **3** Other |",
        "| `alone` | 2x3 | 4 | - |",
        "",
        "Machine: card.",
    ]
    assert published.runs["card"].software.endswith("NVRTC 12.8, Other 1.0")


def test_a_sorted_top_k_is_not_set_beside_an_unsorted_one():
    rows = (row(f"topk/a.{order}", 4, torch=9, cub_rounds=6) for order in ("any", "value"))
    line = list(tables.table(merged(run(*rows)), r"topk/(.*)\.(any|value)"))[2]
    assert line == "| `a` | 2x3 | **4** | 6 our rounds of CUB | **4** | 9 PyTorch |"


def test_a_later_run_replaces_only_the_rows_that_it_timed():
    first = run(row("op/a", 1), row("op/b", 2), row("op/c", 3))
    wrong = Row("op/c", "cuda", "", Cell("", error="wrong"))
    published = merged(first, run(row("op/a", 7)), run(row("op/a", 8), wrong, processor="B"))
    assert list(tables.table(published, "op/(.*)"))[2:] == [
        "| `a` | 2x3 | 8 | run 2 |",
        "| `b` | 2x3 | 2 | run 0 |",
        "| `c` | 2x3 | 3 | run 0 |",
    ]
    assert list(published.runs) == ["run 0", "run 2"]


def test_a_cpu_row_is_kept_for_each_model_of_processor():
    runs = (run(row("op/a", time, "cpu"), processor=name) for time, name in enumerate("ABA", 1))
    assert [(f.time, f.run) for f in merged(*runs).figures] == [(3, "run 2"), (2, "run 1")]


@pytest.mark.parametrize(
    ("name", "rows", "outside", "message"),
    [
        ("new", [row("op/a", 4, torch=9)], {}, r"strongest published peer of op/a \(cuDNN\)"),
        ("run 0", [row("op/b", 4)], {}, "already a run named"),
        ("new", [row("op/b", 4)], {"op/a": {"Other": 1}}, "rows not timed: op/a"),
        ("new", [row("op/b", 4), row("op/c", 4, "cpu")], {}, "one device"),
    ],
)
def test_a_run_that_would_mislead_is_refused(name, rows, outside, message):
    published = merged(run(row("op/a", 4, torch=9, cudnn=3)))
    before = copy.deepcopy(published)
    with pytest.raises(ValueError, match=message):
        published.merge(name, run(*rows), Outside(times=outside))
    assert published == before


def test_random_and_growing_shapes_are_kept_as_summaries():
    random = [row("random-topk/0", 1, torch=2), row("random-topk/1", 1, torch=8)]
    growing = [row("growth/a-1e+04", 1), row("growth/a-1e+05", 7), row("growth/b-1e+04", 700)]
    growing[0].workspace_bytes, growing[1].workspace_bytes = 10, 90
    published = merged(run(*random, *growing))
    assert published.figures == []
    assert published.spreads == {"topk": Spread("run 0", 2, 4, 2)}
    assert published.growth == Growth("run 0", 7, 9)


def test_the_command_merges_a_run_into_the_file_and_both_pages(tmp_path):
    for name in (publish.FIGURES, *publish.PAGES):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(publish.ROOT / name, tmp_path / name)
    old = next(figure for figure in COMMITTED.figures if figure.name == "decoder/qwen3-4b")
    results, outside = tmp_path / "results.json", tmp_path / "outside.json"
    run(row(old.name, 123456)).save(results)
    outside.write_text(json.dumps({"times": {old.name: {old.strongest: 7}}}))
    publish.main([str(results), "--machine", "new", "--outside", str(outside)], tmp_path)

    for page in publish.PAGES:
        assert f"| 123456 | **7** {old.strongest} |" in (tmp_path / page).read_text()
    assert "| new | A; copies 99 GB/s |" in (tmp_path / "docs/performance.md").read_text()
    saved = Published.load(tmp_path / publish.FIGURES)
    assert [figure for figure in COMMITTED.figures if figure not in saved.figures] == [old]
