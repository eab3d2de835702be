"""rowfold.capture: a replay does what a new call would, or else the capture is refused."""

import pytest
import torch

import rowfold
from rowfold.capture import Captured
from tests.frameworks.test_torch_vmap import FORMS, Case, assert_exact, each

REFUSAL = "Captured: function must use only rowfold, views, empty tensors and in-place operators"

#: These steps use other operators of PyTorch's.
REFUSED = (
    *("search-windows", "reduce-gradient-axes", "Graph-from-edges", "gather_rows-tensor"),
    *("sample-tensors-out", "sample-generator", "sample-server", "Quantized-made"),
    *("attention-left-padded", "attention_merge-out"),
)


@each(FORMS)
@torch.no_grad()
def test_a_replay_reads_what_the_tensors_hold_now(form, device):
    case = Case(form, device)
    tensors = [first.clone() for first, *_ in case.examples]
    if form in REFUSED:
        with pytest.raises(RuntimeError, match=REFUSAL):
            Captured(lambda: case(*tensors))
        return
    captured = Captured(lambda: case(*tensors))
    assert_exact(tensors, [first for first, *_ in case.examples])
    for number in (1, 2):
        fresh = [examples[number].clone() for examples in case.examples]
        for tensor, values in zip(tensors, fresh, strict=True):
            tensor.copy_(values)
        captured.replay()
        assert_exact((captured.result, tensors), (case(*fresh), fresh))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_in_place_operators_run_in_their_turn_and_only_in_a_replay(mode):
    weight = torch.nn.Parameter(torch.tensor([[2.0]]))
    with mode():
        x = torch.ones(1, 1)
        captured = Captured(lambda: x.copy_(rowfold.linear(x.add_(1), weight).reshape(1)))
        assert x.item() == 1
        captured.replay()
        captured.replay()
    assert (x.item(), x.requires_grad) == (10, False)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "work",
    [
        lambda x: x + 1,
        lambda x: x.T.reshape(-1),
        lambda x: x.double(),
        lambda x: x[0, 0].item(),
        lambda x: x.t_(),
        lambda x: x.new_zeros(2),
        lambda x: torch.tensor([1]),
    ],
)
def test_work_that_a_replay_would_miss_is_refused(work, mode):
    with mode():
        x = torch.ones(2, 3)
        with pytest.raises(RuntimeError, match=f"{REFUSAL}, got aten"):
            Captured(lambda: work(x))


def test_a_bad_argument_is_named_at_capture_and_bad_index_data_at_replay():
    table, ids = torch.ones(2, 3), torch.tensor([2])
    with pytest.raises(ValueError, match="linear: weight must"):
        Captured(lambda: rowfold.linear(table, table.T))
    with pytest.raises(TypeError, match=f"gather_rows: ids must .*{REFUSAL}"):
        Captured(lambda: rowfold.gather_rows(table, [1]))
    captured = Captured(lambda: rowfold.gather_rows(table, ids))
    with pytest.raises(ValueError, match="gather_rows: ids must"):
        captured.replay()


def test_a_replay_can_itself_be_captured():
    x = torch.ones(1)
    inner = Captured(lambda: rowfold.add(x, x, out=x).sub_(0.5))
    outer = Captured(lambda: (inner.replay(), inner.replay()))
    assert x.item() == 1
    outer.replay()
    assert x.item() == 2.5


def test_autograd_notices_that_a_replay_has_overwritten_what_it_saved():
    x, factor = torch.ones(2), torch.ones(2, requires_grad=True)
    captured = Captured(lambda: rowfold.add(x, x))
    captured.replay()
    loss = (captured.result * factor).sum()
    captured.replay()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
