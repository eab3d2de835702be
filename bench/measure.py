"""Run one workload: check each contender, then time it. A failure costs only its own cell."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

import torch

import rowfold
from bench.capture import CaptureError
from bench.results import Cell, Row
from bench.targets import floor_us
from bench.timing import Inputs, copies_of, event_time, graph_time
from bench.workload import Call, Contender, Settings, Workload


class Fallible(Protocol):
    error: str | None


def measure(
    workload: Workload, settings: Settings, strategies: Sequence[str], earlier: Mapping[str, Row]
) -> Row:
    row = Row(workload.name, workload.device, workload.shape, skipped=workload.skipped)
    row.part = workload.part
    if workload.target:
        row.target_rule, row.has_slack = workload.target.rule, workload.target.has_slack
    if not workload.skipped:
        with recording_failure(row.rowfold):
            _run_contenders(row, workload, settings, strategies)
            if workload.target:
                row.target_us = workload.target.microseconds(row, earlier)
            torch.cuda.empty_cache()  # only this frees the memory of the graphs
    return row


def _run_contenders(
    row: Row, workload: Workload, settings: Settings, strategies: Sequence[str]
) -> None:
    trial = workload.prepare()
    options = {**settings.options, **workload.options}
    copies = copies_of(trial.inputs)
    row.bytes_moved = trial.bytes_moved
    if workload.device == "cuda":
        card = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
        row.floor_us = floor_us(trial.bytes_moved, trial.flops, card)
        row.workspace_limit = trial.workspace_limit

    def check_and_time(cell: Cell, contender: Contender, is_peer: bool = False) -> None:
        weighs = trial.reports_memory and workload.device == "cuda"
        held_before = _held_bytes() if weighs else 0
        call = contender()
        result = call.run(*copies[0])
        call.check(result)
        if is_peer and workload.clock is graph_time:
            microseconds, cell.by_events = _time_in_graph_or_by_events(call, copies)
        else:
            microseconds = workload.clock(call.run, copies)
        call.check(result)  # where the outputs are reused, they now hold the last timed call's
        cell.microseconds = microseconds
        if weighs:
            cell.peak_bytes = _peak_bytes(call, copies[0], held_before)

    with recording_failure(row.rowfold), rowfold.options(**options):
        if trial.plan:
            plan = trial.plan()
            row.rowfold.name = plan.strategy
            row.workspace_bytes, row.launches = plan.workspace_bytes, plan.launches
        check_and_time(row.rowfold, trial.rowfold)

    row.forced = [Cell(strategy) for strategy in strategies]
    for cell in row.forced:
        with recording_failure(cell), rowfold.options(strategy=cell.name, **options):
            check_and_time(cell, trial.rowfold)

    row.peers = [Cell(name) for name in trial.peers if settings.peers]
    for cell in row.peers:
        with recording_failure(cell):
            check_and_time(cell, trial.peers[cell.name], is_peer=True)


def _time_in_graph_or_by_events(call: Call, copies: Sequence[Inputs]) -> tuple[float, bool]:
    """Return the time, and whether it is by events."""
    if call.capturable:
        with suppress(CaptureError):
            return graph_time(call.run, copies), False
    return event_time(call.run, copies), True


def _held_bytes() -> int:
    gc.collect()  # the last contender's garbage would otherwise be credited to this one
    return torch.cuda.memory_allocated()


def _peak_bytes(call: Call, inputs: Inputs, held_before: int) -> int:
    """Count the inputs, what the contender keeps between calls, and the most that a call adds."""
    torch.cuda.reset_peak_memory_stats()
    call.run(*inputs)
    return torch.cuda.max_memory_allocated() - held_before + sum(tensor.nbytes for tensor in inputs)


@contextmanager
def recording_failure(cell: Fallible) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        cell.error = cell.error or f"{type(error).__name__}: {first_line}"
