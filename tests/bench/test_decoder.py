"""The benchmark's decoder, at a small size."""

import dataclasses

import pytest

from bench.measure import measure
from bench.workload import Settings
from bench.workloads import decoder

pytest.importorskip("transformers")


@pytest.mark.parametrize("name", decoder.CASES)
def test_every_contender_is_checked_and_timed(name):
    small = dataclasses.replace(
        decoder.CASES[name], device="cpu", sizes=decoder.sizes(2, 64, 96, 4, 2, 16, 100)
    )
    row = measure(decoder.workload(name, small), Settings(), [], {})
    cells = [row.rowfold, *row.peers]
    assert [cell.error for cell in cells] == [None] * 3
    assert all(cell.microseconds > 0 for cell in cells)
