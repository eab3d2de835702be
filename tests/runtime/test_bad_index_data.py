"""When a GPU's report of bad index data is raised."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import rowfold
from rowfold import _native
from tests.support.gpu_checks import replay_of

MESSAGE = r"^topk: lengths must .* got 10 at position 1"


@pytest.fixture
def fault(device):
    """A function that makes a fault arrive. Without a GPU it leaves the message that one would."""

    def arrive():
        if device == "cpu":
            _native.FAULTS.append("topk: lengths must be within the row, got 10 at position 1")
            return
        lengths = torch.tensor([3, 10], device=device)
        rowfold.topk(torch.ones(2, 9, device=device), 1, lengths=lengths)
        torch.cuda.synchronize()

    yield arrive
    rowfold.check()  # no fault is raised twice


def test_the_next_call_raises_and_writes_nothing(fault, device):
    x = torch.ones(3, device=device)
    fault()
    with pytest.raises(ValueError, match=MESSAGE):
        rowfold.add(x, 1, out=x)
    assert x.tolist() == [1, 1, 1]
    assert rowfold.add(x, 1, out=x).tolist() == [2, 2, 2]


def test_a_call_on_the_host_raises_too(fault):
    fault()
    with pytest.raises(ValueError, match=MESSAGE):
        rowfold.reduce(np.ones(3), "sum")


def test_a_call_that_raises_draws_no_random_numbers(fault, device):
    logits = torch.zeros(2, 9, device=device)
    torch.manual_seed(0)
    expected = torch.rand(2, device=device)
    torch.manual_seed(0)
    fault()
    with pytest.raises(ValueError, match=MESSAGE):
        rowfold.sample(logits)
    assert torch.equal(torch.rand(2, device=device), expected)


def test_functions_that_reword_refusals_leave_a_fault_alone(fault, device):
    ids, x = torch.tensor([0, 1], device=device), torch.ones(2, 2, device=device)
    for call in (
        lambda: rowfold.Graph.from_edges(ids, ids, 2),
        lambda: rowfold.Graph(torch.arange(3, device=device), ids, 2),
        lambda: rowfold.grouped_gemm([x], [x]),
    ):
        fault()
        with pytest.raises(ValueError, match=MESSAGE):
            call()


def test_a_compiled_call_raises(fault, device):
    double = torch.compile(lambda x: rowfold.add(x, x), fullgraph=True, backend="aot_eager")
    x = torch.ones(3, device=device)
    double(x)
    fault()
    with pytest.raises(ValueError, match=MESSAGE):
        double(x)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_no_call_raises_during_a_capture(fault):
    x = torch.ones(3, device="cuda")
    fault()
    replay, (doubled, _) = replay_of(lambda: (rowfold.add(x, x), rowfold.add(np.ones(1), 1)))
    replay()
    assert doubled.tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match=MESSAGE):
        rowfold.add(x, x)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_no_call_raises_during_cupys_capture(fault):
    cupy = pytest.importorskip("cupy")
    x = cupy.ones(3)
    fault()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        rowfold.add(x, x, out=x)
        stream.end_capture().launch()
    with pytest.raises(ValueError, match=MESSAGE):
        rowfold.check()
    assert x.tolist() == [2, 2, 2]


def test_a_fault_that_is_pending_at_exit_is_reported(device):
    code = {
        "cpu": "rowfold._native.FAULTS.append('gather_rows: ids must name a row, got 7')",
        "cuda": """import torch
table, ids = torch.ones(2, 2, device="cuda"), torch.tensor([7], device="cuda")
rowfold.plan(rowfold.gather_rows, table, ids)
torch.cuda._sleep(2_000_000_000)
rowfold.gather_rows(table, ids)""",
    }[device]
    command = [sys.executable, "-c", f"import rowfold\n{code}"]
    report = subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert "never raised: gather_rows: ids must" in report
    assert "got 7" in report
