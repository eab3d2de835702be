"""Every function under torch.compile, and the operator that carries it."""

import logging
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch._inductor.utils import run_and_get_code
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import rowfold
from tests.call_examples import CALLS
from tests.support.calls import SIZES, arguments

each_form = pytest.mark.parametrize(
    "step",
    [
        pytest.param(step, id=f"{name}-{form}")
        for name, calls in CALLS.items()
        for form, step in calls.forms.items()
    ],
)

#: PyTorch prints every graph for this logger if it has a handler, and pytest gives it one.
without_traces = mock.patch.object(logging.getLogger("torch.__trace"), "handlers", [])


class Recorder(TorchDispatchMode):
    """Keeps a copy of the arguments of each call of the operator, as the call leaves them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.namespace == "rowfold":
            self.calls.append((function, tree_map_only(torch.Tensor, torch.clone, args)))
        return result


def effects(step, given):
    """What a step returns, what its arguments then hold, and their gradients."""
    torch.manual_seed(0)
    results = step(*given)
    tensors = [value for value in given if torch.is_tensor(value)]
    recorded = [value for value in tree_leaves(results) if getattr(value, "requires_grad", False)]
    torch.autograd.backward(recorded, [value.detach().cos().nan_to_num() for value in recorded])
    return results, tensors, [tensor.grad for tensor in tensors]


@without_traces
@torch._dynamo.config.patch(error_on_recompile=True)
def assert_compiles_once(step, device, backend="aot_eager"):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=backend)
    for sizes in SIZES:
        found = effects(compiled, arguments(step, sizes, device))
        expected = effects(step, arguments(step, sizes, device))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@each_form
def test_compiles_whole_and_once_for_every_size(device, step):
    assert_compiles_once(step, device)


@each_form
@without_traces
def test_the_operator_calls_pass_opcheck(device, step):
    given = arguments(step, SIZES[0], device)
    with Recorder() as recorder:
        effects(step, given)
    assert recorder.calls
    for operator, call in recorder.calls:
        torch.library.opcheck(operator, call)


def test_distributed_topk_compiles_whole_and_once(device, monkeypatch):
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(variable, "lo0" if sys.platform == "darwin" else "lo")
    backend = "gloo" if device == "cpu" else "nccl"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert_compiles_once(lambda x, number: rowfold.distributed.topk(x, number), device)
    finally:
        dist.destroy_process_group()


def test_inductor_mixes_the_operator_with_its_own_kernels_and_gradients(device):
    def step(offsets, col_idx, x_leaf, words):
        doubled = words.T * 2
        rowfold.add(doubled[1:], 1, out=doubled[1:])
        return rowfold.aggregate(offsets, col_idx, x_leaf * 2, empty=0), doubled

    assert_compiles_once(step, device, "inductor")


@torch.inference_mode()
def test_inductor_writes_a_cache_in_place_and_copies_nothing(device):
    def step(qkv, slots, inv_freq, caches, k_cache, v_cache):
        q, k, v = qkv[:, :-4], qkv[:, -4:-2], qkv[:, -2:]
        rowfold.qkv_prepare(
            q, k, v, slots, inv_freq, k_cache=caches[0], v_cache=caches[1], slots=slots, out=(q, k)
        )
        rowfold.kv_cache_write(k, v, k_cache, v_cache, slots)

    _, (code,) = run_and_get_code(assert_compiles_once, step, device, "inductor")
    assert code.count("torch.ops.rowfold.run.default(") == 2
    assert "empty_strided" not in code.partition("def call(")[2]
