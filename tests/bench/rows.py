"""Running rows of the benchmark, small, for their checks alone."""

from dataclasses import replace

import pytest

from bench.measure import measure
from bench.workload import Settings, WrongResultError


def rows_of(module):
    """A workloads module's rows, by their names without the operation's."""
    return {row.name.partition("/")[2]: row for row in module.workloads(Settings())}


def shrunk_rows(module, shrink, monkeypatch):
    """The rows without targets, each made from what `shrink` returns for its case."""
    full_size = module.workload
    monkeypatch.setattr(
        module, "workload", lambda name, case, _: full_size(name, shrink(case), None)
    )
    return rows_of(module)


def run_once(workload):
    def clock(run, copies):
        run(*copies[-1])
        return 1

    row = measure(replace(workload, clock=clock), Settings(), [], {})
    assert [cell for cell in (row.rowfold, *row.peers) if cell.microseconds is None] == []
    return row


def assert_last_answer_is_spoiled(workload):
    trial = workload.prepare()
    trial.rowfold().run(*trial.inputs)
    with pytest.raises(WrongResultError):
        trial.rowfold().check(None)
