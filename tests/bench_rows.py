"""Running a row of the benchmark for its checks alone."""

from dataclasses import replace

from bench.measure import measure
from bench.workload import Settings


def run_once(workload):
    def clock(run, copies):
        run(*copies[-1])
        return 1

    row = measure(replace(workload, clock=clock), Settings(), [], {})
    assert [cell for cell in (row.rowfold, *row.peers) if cell.microseconds is None] == []
    return row
