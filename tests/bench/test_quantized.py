"""The benchmark's products with quantised weights, small and on the CPU."""

import pytest

pytest.importorskip("torch")

from bench.workload import WrongResultError
from bench.workloads import quantized


@pytest.mark.parametrize("format", ["int4", "int8", "fp8", "bf16"])
def test_the_check_passes_each_contender_and_no_spoiled_result(format):
    case = quantized.Case(format, (1, 128), 3, 40, 256, "cpu")
    trial = quantized.workload("small", case, None).prepare()
    for contender in (trial.rowfold, *trial.peers.values()):
        call = contender()
        found = call.run(*trial.inputs)
        call.check(found)
        found[0] = 0
        with pytest.raises(WrongResultError):
            call.check(found)
