"""mixture_of_experts against float64, and its invariance."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch

import rowfold
from tests.support import data
from tests.support.backends import OLDER_GPUS, UNFORCED, Backend, fixture_over, forced, guarded
from tests.support.checks import assert_refused, run

SCHEDULES = forced("stream", "tiles", "bulk", "bulk,rows=256,cluster=2", "bulk,rows=48,columns=64")
backend = fixture_over([*UNFORCED, *SCHEDULES, *OLDER_GPUS])
BFLOAT16 = ml_dtypes.bfloat16


class Layer(NamedTuple):
    x: np.ndarray
    experts: np.ndarray
    weights: np.ndarray
    gate_up: np.ndarray
    down: np.ndarray

    def tokens(self, which):
        return Layer(
            self.x[which], self.experts[which], self.weights[which], self.gate_up, self.down
        )


def make_layer(tokens, k, count, width, inner, dtype=BFLOAT16, weight_dtype=None):
    """Experts may repeat within a token, and some are -1."""
    rng = np.random.default_rng(tokens + width)

    def matrices(rows, columns):
        return (rng.standard_normal((count, rows, columns)) / max(columns, 1) ** 0.5).astype(
            weight_dtype or dtype
        )

    x, experts = (
        rng.standard_normal((tokens, width)).astype(dtype),
        rng.integers(-1, count, (tokens, k)),
    )
    weights = rng.random((tokens, k), np.float32)
    return Layer(x, experts, weights, matrices(2 * inner, width), matrices(width, inner))


def reference(layer):
    """The result, and the sum of its terms' magnitudes."""
    x, gate_up, down = (each.astype(np.float64) for each in (layer.x, layer.gate_up, layer.down))
    result, size = np.zeros((2, *x.shape))
    for expert in range(len(gate_up)):
        tokens, slots = np.nonzero(layer.experts == expert)
        gate, up = np.split(x[tokens] @ gate_up[expert].T, 2, axis=1)
        hidden = (
            gate / (1 + np.exp(-gate)) * up * layer.weights[tokens, slots, None].astype(np.float64)
        )
        np.add.at(result, tokens, hidden @ down[expert].T)
        np.add.at(size, tokens, abs(hidden) @ abs(down[expert].T))
    return result, size


def mixed(backend, layer, out=None, fault=None):
    out = guarded(layer.x.shape, layer.x.dtype) if out is None else out
    run(backend, rowfold.mixture_of_experts, *layer, out=out, fault=fault)
    return out


def assert_right(found, layer):
    """Each of three roundings loses half a unit at most, and the sums far less."""
    expected, size = reference(layer)
    info = ml_dtypes.finfo(found.dtype)
    unit = max(float(info.eps), 1e-5 if found.itemsize < 8 else 1e-14)
    error = abs(found.astype(np.float64) - expected)
    assert (error <= unit * (size + abs(expected) / 2) + float(info.smallest_subnormal) * 4).all()


@pytest.mark.parametrize(
    "shape",
    [
        (1, 8, 16, 256, 96),
        (5, 2, 3, 72, 40),
        (37, 3, 7, 136, 200),
        (700, 2, 3, 64, 24),
        (9, 11, 40, 8, 8),
    ],
    ids=str,
)
def test_matches_float64(backend, shape):
    layer = make_layer(*shape)
    assert_right(mixed(backend, layer), layer)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1, 1), (3, 2, 4, 37, 13), (90, 2, 2, 1100, 101)], ids=str
)
def test_odd_sizes(unforced_backend, shape):
    layer = make_layer(*shape, np.float16)
    assert_right(mixed(unforced_backend, layer), layer)


@pytest.mark.parametrize("tokens", [2, 50])
@pytest.mark.parametrize(
    "types",
    [
        *((dtype, dtype) for dtype in data.FLOATS),
        (BFLOAT16, ml_dtypes.float8_e4m3fn),
        (np.float32, BFLOAT16),
        (np.float16, np.float64),
    ],
    ids=lambda types: "-".join(np.dtype(each).name for each in types),
)
def test_any_float_types(unforced_backend, tokens, types):
    layer = make_layer(tokens, 2, 4, 48, 32, *types)
    assert_right(
        mixed(unforced_backend, layer._replace(weights=layer.weights.astype(np.float64))), layer
    )


@pytest.mark.parametrize("tokens", [3, 60])
def test_any_views(backend, tokens):
    wide = make_layer(2 * tokens, 4, 5, 128, 32)
    gate_up, down = wide.gate_up[:, :, :64], wide.down[:, :64]
    layer = Layer(wide.x[::2, 64:], wide.experts[::2, ::2], wide.weights[::2, 1:3], gate_up, down)
    out = guarded((64, tokens), BFLOAT16).T
    assert_right(mixed(backend, layer, out), layer)
    turned = layer._replace(
        x=np.asfortranarray(layer.x),
        gate_up=np.asfortranarray(gate_up),
        down=np.asfortranarray(down),
    )
    if "bulk" not in str(backend):
        assert mixed(backend, turned).tobytes() == out.tobytes()


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
def test_a_token_has_the_same_bits_in_any_batch(unforced_backend, dtype):
    layer = make_layer(600, 3, 6, 264, 136, dtype)
    whole = mixed(unforced_backend, layer)
    for which in (slice(7, 8), slice(2), slice(3, 11), slice(40), slice(1, None, 3)):
        assert mixed(unforced_backend, layer.tokens(which)).tobytes() == whole[which].tobytes()


@pytest.mark.parametrize("backend", SCHEDULES, indirect=True, ids=str)
@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16])
def test_every_gpu_strategy_has_the_same_bits(backend, dtype):
    layer = make_layer(300, 3, 4, 264, 136, dtype)
    assert mixed(backend, layer).tobytes() == mixed(Backend("cuda"), layer).tobytes()


@pytest.mark.parametrize("tokens", [3, 60])
def test_what_a_token_does_not_use_cannot_reach_it(backend, tokens):
    layer = make_layer(tokens, 2, 5, 64, 32)
    layer.experts[layer.experts == 2] = layer.experts[0] = -1
    clean = mixed(backend, layer)
    layer.gate_up[2] = layer.down[2] = layer.weights[layer.experts < 0] = layer.x[:2] = np.nan
    found = mixed(backend, layer)
    assert not found[0].any()
    assert found[2:].tobytes() == clean[2:].tobytes()


def test_pairs_are_added_in_their_own_order(unforced_backend):
    layer = make_layer(1, 3, 3, 8, 8, np.float32)
    layer.gate_up[:], layer.down[:] = layer.gate_up[0], layer.down[0]
    for experts in ([0, 1, 2], [2, 0, 1], [1, 2, 0]):
        cancelling = layer._replace(
            experts=np.array([experts]), weights=np.float32([[2**40, -(2**40), 1]])
        )
        last = cancelling._replace(weights=np.float32([[0, 0, 1]]))
        assert_right(mixed(unforced_backend, cancelling), last)


@pytest.mark.parametrize(
    "shape",
    [
        (0, 2, 3, 8, 8),
        (4, 0, 3, 8, 8),
        (4, 2, 0, 8, 8),
        (4, 2, 3, 0, 8),
        (4, 2, 3, 8, 0),
        (50, 2, 3, 8, 0),
    ],
    ids=str,
)
def test_empty_sizes_give_zeros(unforced_backend, shape):
    assert not mixed(unforced_backend, make_layer(*shape)).any()


@pytest.mark.parametrize("tokens", [2, 60])
@pytest.mark.parametrize("bad", [4, -2, 2**32])
def test_an_expert_out_of_range_is_bad_index_data(unforced_backend, tokens, bad):
    layer = make_layer(tokens, 2, 4, 16, 8)
    layer.experts[1, 1] = bad
    found = mixed(unforced_backend, layer, fault=f"experts must be -1, .* got {bad} at position 3")
    if unforced_backend.device == "cuda":
        layer.experts[1, 1] = -1
        assert_right(found, layer)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("x", (2, 3, 8), "x must have 2 dimensions"),
        ("experts", (4, 2), r"experts must have shape \[3, 2\]"),
        ("weights", (3, 1), r"weights must have shape \[3, 2\]"),
        ("gate_up", (4, 11, 8), "gate_up must have an even number of rows"),
        ("gate_up", (4, 12, 9), r"gate_up must have shape \[4, 12, 8\]"),
        ("down", (4, 6, 8), r"down must have shape \[4, 8, 6\]"),
    ],
)
def test_bad_shapes_are_refused_by_name(default_backend, name, shape, message):
    layer = make_layer(3, 2, 4, 8, 6)
    layer = layer._replace(**{name: np.zeros(shape, getattr(layer, name).dtype)})
    assert_refused(
        default_backend,
        ValueError,
        message,
        rowfold.mixture_of_experts,
        *layer,
        out=guarded((3, 8), BFLOAT16),
    )


def test_matches_the_qwen3_moe_layer(device):
    model = pytest.importorskip("transformers.models.qwen3_moe.modeling_qwen3_moe")
    sizes = {"hidden_size": 64, "moe_intermediate_size": 48, "num_experts": 16}
    block = model.Qwen3MoeSparseMoeBlock(model.Qwen3MoeConfig(**sizes, norm_topk_prob=True))
    torch.manual_seed(0)
    for parameter in block.requires_grad_(False).parameters():
        parameter.normal_(0, 0.2)
    block, x = block.to(device), torch.randn(33, 64).to(device)
    weights, experts = rowfold.route(rowfold.linear(x, block.gate.weight), 8)
    found = rowfold.mixture_of_experts(
        x, experts, weights, block.experts.gate_up_proj, block.experts.down_proj
    )
    torch.testing.assert_close(found, block(x[None])[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tokens", [2, 200])
def test_a_captured_layer_follows_new_routing(gpu, tokens):
    x, logits, gate_up, down = (
        torch.randn(shape, device=gpu).bfloat16()
        for shape in ((tokens, 64), (tokens, 8), (8, 64, 64), (8, 64, 32))
    )

    def layer():
        weights, experts = rowfold.route(logits, 2)
        return rowfold.mixture_of_experts(x, experts, weights, gate_up, down)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = layer()
    for _ in range(2):
        logits.normal_()
        graph.replay()
        assert torch.equal(captured, layer())
