"""The benchmark's top-k rows."""

import math
from dataclasses import replace

import pytest
import torch

from bench.measure import measure
from bench.workload import Call, Settings, Trial
from bench.workloads import topk
from rowfold._options import current_options
from tests.bench.rows import assert_last_answer_is_spoiled, rows_of, run_once

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("order", topk.ORDERS)
@pytest.mark.parametrize(("shape", "axis"), [((9, 40), -1), ((40, 9), 0), ((2, 40, 3, 5), 1)])
def test_every_contender_agrees_with_the_reference_on_each_axis(shape, axis, order):
    case = topk.Case(shape, 6, axis=axis, device=DEVICE)
    workload = topk._workload(Settings(), "small", case, order, None)
    assert run_once(workload).bytes_moved == math.prod(shape) // 40 * (40 * 4 + 6 * 8)
    assert_last_answer_is_spoiled(workload)


def test_a_rows_instruction_set_joins_the_command_lines_options():
    seen = []
    call = Call(lambda x: seen.append(current_options.get()), lambda found: None)
    trial = Trial((torch.ones(1),), lambda: call, None, {})
    row = rows_of(topk)["cpu-row-avx2.value"]
    workload = replace(row, prepare=lambda: trial, clock=lambda run, copies: 1, skipped=None)
    measure(workload, Settings({"threads": 1}), [], {})
    assert [(options.instruction_set, options.threads) for options in seen] == [("avx2", 1)]
