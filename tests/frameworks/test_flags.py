"""A flag is a Python or NumPy bool, and no other value is taken for its truth."""

import inspect

import numpy as np
import pytest
import torch

import rowfold
from tests.frameworks.test_torch import compiles_numpy_scalars
from tests.frameworks.test_torch_compile import without_traces


def calls(to):
    """Each function that has a flag, and arguments for it."""
    x = to(np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4) % 7)
    heads, inv_freq, ids = x[0], x[0, 0, 0, :2], to(np.arange(3))
    return {
        "topk": (rowfold.topk, x, 1),
        "reduce": (rowfold.reduce, x, "max"),
        "aggregate": (rowfold.aggregate, ids, None, heads),
        "Graph.aggregate": (rowfold.Graph(ids, ids, 3).aggregate, heads),
        "popcount": (rowfold.popcount, ids[None]),
        "sample": (rowfold.sample, x, 0.5),
        "rope": (rowfold.rope, heads, 1, inv_freq),
        "qkv_prepare": (rowfold.qkv_prepare, heads, heads, None, 1, inv_freq),
        "attention": (rowfold.attention, x, x, x),
    }


PUBLIC = {name: getattr(rowfold, name) for name in rowfold.__all__} | {
    f"Graph.{name}": getattr(rowfold.Graph, name) for name in vars(rowfold.Graph)
}
FLAGS = [
    (name, parameter.name)
    for name, function in PUBLIC.items()
    if inspect.isroutine(function)
    for parameter in inspect.signature(function).parameters.values()
    if parameter.annotation is bool
]


@pytest.mark.parametrize(("name", "flag"), FLAGS)
@pytest.mark.parametrize("to", [np.array, torch.tensor], ids=["numpy", "torch"])
def test_a_flag_is_a_python_or_numpy_bool(to, name, flag):
    function, *given = calls(to)[name]
    for value in (False, True):
        found, expected = (function(*given, **{flag: v}) for v in (np.bool_(value), value))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    for value in (None, "false", 0, 1, 1.0, [], np.int8(1), np.array([True]), torch.tensor(True)):
        with pytest.raises(TypeError, match=f"^{name.split('.')[-1]}: {flag} must be a bool, got"):
            function(*given, **{flag: value})


@pytest.mark.parametrize(("name", "flag"), [("topk", "largest"), ("attention", "causal")])
@compiles_numpy_scalars
@without_traces
def test_compiled_code_takes_the_same_flags(name, flag):
    function, *given = calls(torch.tensor)[name]

    def step(value):
        return function(*given, **{flag: value})

    torch.compiler.reset()
    compiled = torch.compile(step, backend="eager")
    for value in (np.True_, np.False_):
        torch.testing.assert_close(compiled(value), step(bool(value)), rtol=0, atol=0)
    with pytest.raises(TypeError, match=f"{flag} must be a bool, got None"):
        compiled(None)
