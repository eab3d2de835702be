"""The quantile benchmark's rows, small and on the CPU."""

from bench.workloads import quantile
from tests.bench.rows import assert_last_answer_is_spoiled, run_once, shrunk_rows


def test_every_row_runs_and_checks_its_answer(monkeypatch):
    def shrink(case):
        return case._replace(rows=min(case.rows, 5), length=min(case.length, 100), device="cpu")

    for row in shrunk_rows(quantile, shrink, monkeypatch).values():
        run_once(row)
        assert_last_answer_is_spoiled(row)
