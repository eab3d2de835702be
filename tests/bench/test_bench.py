"""The benchmark's arithmetic and its refusals, on the CPU. Nothing here asserts a time."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

pytest.importorskip("torch")

import torch

import rowfold
from bench import cli, report, timing
from bench.capture import CaptureError
from bench.compile_ahead import compile_ahead
from bench.measure import measure
from bench.peers.cub_topk import parts_of_each_round
from bench.references.topk import Problem
from bench.results import Cell, Results, Row, judge
from bench.selection import parse_sweeps, select, strategies_for
from bench.targets import faster_than, times_workload
from bench.workload import Call, Settings, Trial, Workload, WrongResultError
from bench.workloads.topk import workloads
from rowfold._options import current_options


def rows_at(*ratios: float) -> list[Row]:
    return [
        Row(f"op/{number}", "cpu", "", Cell("", 10 * ratio), target_us=10, target_rule="fixed")
        for number, ratio in enumerate(ratios)
    ]


def test_the_verdict_is_the_geometric_mean_and_the_worst_row() -> None:
    verdict = judge(rows_at(0.25, 4, 1))
    assert verdict.mean == pytest.approx(1)
    assert verdict.worst is not None
    assert verdict.worst.name == "op/1"


@pytest.mark.parametrize(
    ("ratios", "met"),
    [((0.9, 1.29), True), ((0.5, 1.31), False), ((1.11, 1.11), False), ((), False)],
)
def test_a_table_is_met_only_within_both_limits(ratios: tuple[float, ...], met: bool) -> None:
    assert judge(rows_at(*ratios)).met == met


@pytest.mark.parametrize(
    ("fixed", "ratio", "met"),
    [((), 1, True), ((), 1.01, False), ((0.5,), 1.01, False), ((1.2,), 0.1, False)],
)
def test_a_ratio_gets_no_slack_and_gives_none(
    fixed: tuple[float, ...], ratio: float, met: bool
) -> None:
    rows = [*rows_at(*fixed), replace(*rows_at(ratio), has_slack=False)]
    assert report.verdict("op", rows).startswith("op: met" if met else "op: NOT MET")


def test_an_error_or_an_oversized_workspace_fails_the_table() -> None:
    wrong = Row("op/wrong", "cuda", "", Cell("", error="wrong"))
    greedy = Row("op/greedy", "cuda", "", Cell("", 1), workspace_bytes=11, workspace_limit=10)
    assert not judge([*rows_at(1), wrong]).met
    assert not judge([*rows_at(1), greedy]).met


def test_relative_targets_follow_the_same_run() -> None:
    peers = [Cell("a", 80), Cell("b", 40), Cell("c", 1), Cell("d", error="failed")]
    row = Row("op/row", "cpu", "", Cell("", 10), peers)
    assert faster_than(8, "a", "b", "d").microseconds(row, {}) == 5
    assert faster_than(8, "d").microseconds(row, {}) is None
    assert times_workload(1.5, "op/row").microseconds(row, {"op/row": row}) == 15


def test_a_replay_holds_whole_rotations_unless_the_call_is_slow() -> None:
    assert timing.calls_per_replay(10, copies=32) == 192
    assert timing.calls_per_replay(700, copies=8) == 8
    assert timing.calls_per_replay(50_000, copies=8) == 1


def test_a_wrong_result_is_never_timed_and_a_failure_costs_only_its_cell() -> None:
    problem = Problem(torch.tensor([[1.0, 3.0, 2.0]]), 2)
    right = Call(lambda x: x[:, 1:], problem.check_values)
    wrong = Call(lambda x: x[:, :2], problem.check_values)
    timed = []

    def clock(run: Any, copies: Any) -> float:
        timed.append(run)
        return 1

    def unavailable() -> Call:
        raise MemoryError("no room")

    trial = Trial(
        inputs=(problem.x,),
        rowfold=lambda: wrong,
        plan=lambda: rowfold.plan(rowfold.topk, problem.x, 2),
        peers={"unavailable": unavailable, "wrong": lambda: wrong, "right": lambda: right},
    )
    row = measure(Workload("op/row", "cpu", "", None, clock, lambda: trial), Settings(), [], {})
    assert timed == [right.run]
    assert str(row.rowfold.error).startswith("WrongResultError")
    assert [cell.microseconds for cell in row.peers] == [None, None, 1]
    assert row.peers[0].error == "MemoryError: no room"


def test_only_a_peer_falls_back_from_a_graph_to_events(monkeypatch: pytest.MonkeyPatch) -> None:
    captures = []

    def refuse(work: Any) -> None:
        captures.append(work)
        raise CaptureError("waits for the GPU")

    monkeypatch.setattr(timing, "capture", refuse)
    monkeypatch.setattr(timing, "_batch_time", lambda enqueue, repeats: 50_000)
    call = Call(lambda x: x, lambda found: None)
    peers = {"surprising": lambda: call, "known": lambda: replace(call, capturable=False)}
    trial = Trial((torch.ones(1),), lambda: call, None, peers)
    workload = Workload("op/row", "cpu", "", None, timing.graph_time, lambda: trial)
    row = measure(workload, Settings(), [], {})
    assert row.rowfold.error == "CaptureError: waits for the GPU"
    assert len(captures) == 2
    assert report.cells(row)[-1] == "surprising 50000*, known 50000*"


def test_compiling_ahead_goes_on_past_failures_under_its_options() -> None:
    seen = []

    def failing_plan() -> None:
        seen.append(getattr(current_options.get(), "strategy", None))
        raise MemoryError

    count = timing.usable_cores() + 2
    compile_ahead([failing_plan] * count, strategy="warp")
    assert seen == ["warp"] * count


def test_peak_memory_is_reported_for_each_side() -> None:
    ours, theirs = Cell("-", 1, peak_bytes=3 << 20), Cell("pyg", 5, peak_bytes=9 << 20)
    row = Row("op/row", "cuda", "", ours, [theirs])
    assert list(report.notes(row)) == ["peak memory: rowfold 3 MiB, pyg 9 MiB"]


@pytest.mark.parametrize(
    ("values", "indices", "orders_accepted"),
    [
        ([5.0, -0.0], [2, 0], {"any", "value"}),
        ([-0.0, 5.0], [0, 2], {"any"}),
        ([5.0, 0.0], [2, 1], set()),  # the later of a tie
        ([5.0, 0.0], [2, 0], set()),  # the wrong zero
    ],
)
@pytest.mark.parametrize("order", ["any", "value"])
def test_the_check_is_exact(
    values: list[float], indices: list[int], orders_accepted: set[str], order: str
) -> None:
    problem = Problem(torch.tensor([[-0.0, 0.0, 5.0]]), 2)
    result = torch.tensor([values]), torch.tensor([indices])
    if order in orders_accepted:
        problem.check_exactly(result, order)
    else:
        with pytest.raises(WrongResultError):
            problem.check_exactly(result, order)


def test_the_reference_pads_short_segments() -> None:
    x = torch.tensor([5.0, 1.0, 7.0, 2.0])
    by_offsets = Problem(x, 2, offsets=torch.tensor([0, 1, 1, 4]))
    by_lengths = Problem(x.view(2, 2), 3, lengths=torch.tensor([2, 1]))
    assert by_offsets.expected[1].tolist() == [[0, -1], [-1, -1], [1, 2]]
    assert by_lengths.expected[1].tolist() == [[0, 1, -1], [0, -1, -1]]


def test_cub_takes_rounds_only_while_they_shrink_the_row() -> None:
    assert parts_of_each_round(256, 8) == [1]
    assert parts_of_each_round(131072, 2048) == [16, 4, 1]
    assert parts_of_each_round(1 << 20, 50000) is None


def test_a_sweep_reaches_its_own_rows_and_their_baselines_run_first() -> None:
    sweeps = parse_sweeps("equal.any a b,c=1  # comment\n\nequal.any a d\n")
    baseline, swept = select(list(workloads(Settings())), [sweep.names for sweep in sweeps])
    assert (baseline.name, swept.name) == ("topk/sparse-64.any", "topk/data-equal.any")
    assert strategies_for(baseline, sweeps) == []
    assert strategies_for(swept, sweeps) == ["a", "b,c=1", "d"]


def test_a_cpu_workload_runs_to_json_and_markdown(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    name, path = "topk/cpu-logits-1.value", tmp_path / "results.json"
    threads = str(torch.get_num_threads())
    arguments = ["--device", "cpu", "--threads", threads, "--only", re.escape(name)]
    assert cli.main([*arguments, "--json", str(path)]) == 0
    assert "topk on cpu: " in capsys.readouterr().out
    assert json.loads(path.read_text())["machine"]["cpu"]["name"]

    results = Results.load(path)
    (row,) = results.rows
    assert row.over_target is not None
    assert [(cell.name, cell.error) for cell in row.peers] == [("torch", None), ("numpy", None)]
    assert any(line.startswith(f"| {name} |") for line in report.markdown(results))
