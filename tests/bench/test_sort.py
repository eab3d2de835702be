"""The sort rows' reference accepts every contender, and no unstable result."""

import pytest
import torch

from bench.references.sort import Problem
from bench.workload import Settings, WrongResultError
from bench.workloads.sort import Case, workload


@pytest.mark.parametrize("power_law", [False, True])
def test_every_contender_agrees_with_the_reference(device, power_law):
    case = Case(30, 50, device=device, power_law=power_law)
    trial = workload(Settings(), "small", case, None).prepare()
    for contender in (trial.rowfold, *trial.peers.values()):
        call = contender()
        call.check(call.run(*trial.inputs))


def test_an_unstable_result_is_wrong():
    problem = Problem(torch.tensor([2.0, 1, 1, 0]), torch.tensor([0, 3, 4]))
    values = torch.tensor([1.0, 1, 2, 0])
    problem.check((values, torch.tensor([1, 2, 0, 0])))
    with pytest.raises(WrongResultError, match="indices"):
        problem.check((values, torch.tensor([2, 1, 0, 0])))
