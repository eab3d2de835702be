"""Run one workload: check each contender, then time it. A failure costs only its own cell."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch

import rowfold
from bench.results import Cell, Row
from bench.targets import floor_us
from bench.timing import Clock, Inputs, copies_of
from bench.workload import Contender, Settings, Workload


def measure(
    workload: Workload, settings: Settings, strategies: Sequence[str], earlier: Mapping[str, Row]
) -> Row:
    row = Row(workload.name, workload.device, workload.shape, skipped=workload.skipped)
    row.target_rule = workload.target.rule if workload.target else None
    if not workload.skipped:
        with _recording_failure(row.rowfold):
            _run_contenders(row, workload, settings, strategies)
            if workload.target:
                row.target_us = workload.target.microseconds(row, earlier)
            torch.cuda.empty_cache()  # only this frees the memory of the graphs
    return row


def _run_contenders(
    row: Row, workload: Workload, settings: Settings, strategies: Sequence[str]
) -> None:
    trial = workload.prepare()
    copies = copies_of(trial.inputs)
    row.bytes_moved = trial.bytes_moved
    if workload.device == "cuda":
        row.floor_us = floor_us(trial.bytes_moved) if trial.bytes_moved else None
        row.workspace_limit = trial.workspace_limit

    with _recording_failure(row.rowfold), rowfold.options(**settings.options):
        plan = trial.plan()
        row.rowfold.name = plan.strategy
        row.workspace_bytes, row.launches = plan.workspace_bytes, plan.launches
        row.rowfold.microseconds = _check_and_time(trial.rowfold, workload.clock, copies)

    row.forced = [Cell(strategy) for strategy in strategies]
    for cell in row.forced:
        with _recording_failure(cell), rowfold.options(strategy=cell.name, **settings.options):
            cell.microseconds = _check_and_time(trial.rowfold, workload.clock, copies)

    row.peers = [Cell(name) for name in trial.peers if settings.peers]
    for cell in row.peers:
        with _recording_failure(cell):
            cell.microseconds = _check_and_time(trial.peers[cell.name], workload.clock, copies)


def _check_and_time(contender: Contender, clock: Clock, copies: Sequence[Inputs]) -> float:
    call = contender()
    result = call.run(*copies[0])
    call.check(result)
    microseconds = clock(call.run, copies)
    call.check(result)  # where the outputs are reused, they now hold the last timed call's
    return microseconds


@contextmanager
def _recording_failure(cell: Cell) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        cell.error = cell.error or f"{type(error).__name__}: {first_line}"
