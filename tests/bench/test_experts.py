"""The benchmark's routing and expert layer, small and on the CPU."""

import pytest

pytest.importorskip("torch")

from bench.workload import WrongResultError
from bench.workloads import experts

ROWS = [
    experts.routing("route", 50, 64, None, "cpu"),
    experts.mixing("layer", 9, experts.Model(8, 2, 64, 32), None, "cpu"),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_check_passes_each_contender_and_no_spoiled_result(row):
    trial = row.prepare()
    for contender in (trial.rowfold, *trial.peers.values()):
        call = contender()
        call.check(call.run(*trial.inputs))
        for spoiled in (-1, -2):
            found = call.run(*trial.inputs)
            found[spoiled][0] = 0
            with pytest.raises(WrongResultError):
                call.check(found)
