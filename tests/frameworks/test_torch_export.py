"""Modules from torch.export keep gradients, or refuse them, however they were traced."""

import contextlib
import io
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.export import Dim

import rowfold
from tests.call_examples import CALLS
from tests.frameworks.test_torch import normal
from tests.frameworks.test_torch_compile import effects, without_traces
from tests.frameworks.test_torch_transforms import (
    INNER,
    OUTER,
    by_backward,
    by_duals,
    folds,
    loss_of,
)
from tests.support.calls import SIZES, arguments

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *given):
        return self.function(*given)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue()))


@without_traces
def exported(function, *given, strict=False, mode=contextlib.nullcontext):
    torch.compiler.reset()
    with mode():
        return torch.export.export(Module(function), given, strict=strict)


@without_traces
def modules(program):
    """The program as it is, and after all that can be done to it."""
    return [program.module(), reloaded(program.run_decompositions({})).module()]


TRACES = {
    "plain": ({}, False),
    "recording": ({}, True),
    "no_grad": ({"mode": torch.no_grad}, True),
    "strict": ({"strict": True}, False),
    "strict-no_grad": ({"strict": True, "mode": torch.no_grad}, True),
}


@pytest.mark.parametrize("trace", TRACES)
def test_gradients_are_kept_however_the_module_was_traced(device, trace):
    options, recording = TRACES[trace]
    each, w = [*folds(device).values()], normal(5, device=device, dtype=torch.float64)
    loss = loss_of(lambda w: sum(fold(w).sum() for fold in each))
    for module in modules(exported(loss, w.clone().requires_grad_(recording), **options)):
        assert module(w) == loss(w)
        assert by_backward(module, w) == by_backward(loss, w)


def test_an_exported_module_works_in_every_mode_and_at_every_level(device):
    each, w = folds(device), normal(5, device=device, dtype=torch.float64)
    loss = loss_of(lambda w: each["topk"](w) + each["mean-offsets"](w))
    module, expected = exported(loss, w).run_decompositions().module(), by_backward(loss, w)
    for outer in OUTER.values():
        torch.testing.assert_close(outer(module, w), expected)
        torch.testing.assert_close(outer(lambda w: INNER["grad"](module, w), w), expected)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(without_traces(by_backward)(compiled, w), expected)
    with torch.inference_mode():
        assert module(w) == loss(w)


@pytest.mark.parametrize("strict", [False, True])
def test_a_missing_gradient_is_refused_when_the_module_runs(strict):
    def step(x, weight, scores, y, out):
        rowfold.reduce(y, "sum", out=out)
        return rowfold.linear(x, weight), rowfold.argmax(scores), rowfold.sample(scores, 0.5)

    def given(recording=None):
        shapes = [(2, 3), (4, 3), (5,), (2, 3), (2,)]
        return [normal(*shape).requires_grad_(i == recording) for i, shape in enumerate(shapes)]

    for module in modules(exported(step, *given(1), strict=strict, mode=torch.no_grad)):
        for recording, message in (
            (1, "linear: weight must not record a gradient"),
            (3, "reduce: out must be None when x records a gradient"),
            (4, "reduce: out must not record a gradient"),
        ):
            with pytest.raises(ValueError, match=message):
                module(*given(recording))
        x, weight, *others = given()
        with pytest.raises(ValueError, match="linear: x must not record"):
            by_duals(lambda x, f=module, rest=(weight, *others): f(x, *rest)[0], x)
        torch.testing.assert_close(module(*given(2)), step(*given()), rtol=0, atol=0)
        with torch.no_grad():
            torch.testing.assert_close(module(*given(1)), step(*given()), rtol=0, atol=0)


def test_writing_a_saved_tensor_is_noticed_by_autograd():
    for module in modules(exported(lambda x: rowfold.add(x, 1, out=x) * 2, normal(2))):
        x = normal(2)
        loss = (normal(2).requires_grad_() * x).sum()
        module(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("name", ["topk", "reduce", "aggregate"])
def test_every_argument_of_a_differentiable_call_is_kept(device, name):
    for step in CALLS[name].forms.values():
        module = exported(step, *arguments(step, SIZES[0], device)).module()
        found, expected = (effects(f, arguments(step, SIZES[0], device)) for f in (module, step))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("strict", [False, True])
def test_sizes_and_k_may_stay_dynamic(strict):
    class Step(torch.nn.Module):
        def forward(self, x):
            return rowfold.topk(x, x.shape[1], axis=0, largest=x.shape[0] > 1).values.flatten()

    step, sizes = Step(), [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]
    export = without_traces(torch.export.export)
    for module in modules(export(step, (normal(7, 3),), dynamic_shapes=sizes, strict=strict)):
        found, expected = (effects(f, [normal(9, 4).requires_grad_()]) for f in (module, step))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_sageconv_keeps_its_gradients_when_exported_or_within_a_transform(device):
    pytest.importorskip("torch_geometric")
    from rowfold.pyg import SAGEConv

    layer, x = SAGEConv(3, 2).to(device), normal(4, 3, device=device)
    edges = torch.tensor([[0, 1, 2, 3, 3], [1, 0, 0, 2, 1]], device=device)
    with torch.no_grad():
        program = torch.export.export(layer, (x, edges))
    expected = by_backward(loss_of(lambda x: layer(x, edges)), x)
    for module in (layer, program.module()):
        loss = loss_of(lambda x, module=module: module(x, edges))
        torch.testing.assert_close(by_backward(loss, x), expected)
        torch.testing.assert_close(by_backward(partial(INNER["grad"], loss), x), expected)


def test_a_new_process_loads_a_saved_module(tmp_path):
    program = exported(lambda x: rowfold.reduce(x, "max"), normal(3))
    torch.export.save(program, tmp_path / "max.pt2")
    code = """if True:
        import rowfold.operators, torch
        x = torch.tensor([1.0, 3, 2], requires_grad=True)
        torch.export.load("max.pt2").module()(x).backward()
        assert x.grad.tolist() == [0, 1, 0]
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)
