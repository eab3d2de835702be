"""route against float64, the portable CPU's bits, and Transformers' routers."""

import numpy as np
import pytest
import torch

import rowfold
from tests.support import data
from tests.support.backends import OLDER_GPUS, UNFORCED, Backend, fixture_over, guarded
from tests.support.checks import assert_refused, run

backend = fixture_over([*UNFORCED, OLDER_GPUS[1]])
PORTABLE = Backend("cpu", "portable")


def outputs(logits, k, index_dtype=np.int64):
    shape = (*logits.shape[:-1], k)
    return guarded(shape, np.float32), guarded(shape, index_dtype)


def routed(backend, logits, k, **options):
    """The weights and experts, which must have the portable CPU's bits."""
    logits = np.float32(logits) if isinstance(logits, list) else logits
    found, expected = outputs(logits, k), outputs(logits, k, np.int32)
    run(backend, rowfold.route, logits, k, out=found, **options)
    run(PORTABLE, rowfold.route, logits, k, out=expected, **options)
    np.testing.assert_array_equal(found[1], expected[1])
    assert found[0].tobytes() == expected[0].tobytes()
    return found


def best_first(values):
    return np.argsort(-values, axis=-1, kind="stable")


def reference(
    logits, k, score="softmax", bias=None, expert_groups=1, top_groups=1, renormalize=True, scale=1
):
    logits = logits.astype(np.float32).astype(np.float64)
    terms = np.exp(logits - logits.max(-1, keepdims=True))
    scores = (
        terms / terms.sum(-1, keepdims=True) if score == "softmax" else 1 / (1 + np.exp(-logits))
    )
    values = logits if bias is None else scores + bias.astype(np.float32)
    runs = values.reshape(*values.shape[:-1], expert_groups, -1).copy()
    worth = np.sort(runs)[..., -1 if bias is None else -2 :].sum(-1)
    runs[np.argsort(best_first(worth)) >= top_groups] = -np.inf
    experts = best_first(runs.reshape(values.shape))[..., :k]
    weights = np.take_along_axis(scores, experts, -1)
    return weights / (weights.sum(-1, keepdims=True) if renormalize else 1) * scale, experts


def check(backend, logits, k, **options):
    weights, experts = routed(backend, logits, k, **options)
    expected_weights, expected_experts = reference(logits, k, **options)
    np.testing.assert_array_equal(experts, expected_experts)
    np.testing.assert_allclose(weights, expected_weights, rtol=3e-6)


def test_a_bias_chooses_the_group_and_leaves_the_weights(backend):
    bias = np.float32([-0.6, -0.7, -2, -3])
    weights, experts = routed(backend, [0] * 4, 2, score="sigmoid", bias=bias, expert_groups=2)
    assert (weights.tolist(), experts.tolist()) == ([0.5, 0.5], [0, 1])


def test_a_large_bias_does_not_round_the_weights_away(backend):
    weights, _ = routed(backend, [-17, -18], 2, score="sigmoid", bias=np.float32([12, 12]))
    np.testing.assert_allclose(weights, [0.7310586, 0.2689414], rtol=1e-6)


def test_scores_of_zero_give_equal_weights(backend):
    weights, experts = routed(backend, [-201, -200], 2, score="sigmoid", scale=3)
    assert (weights.tolist(), experts.tolist()) == ([1.5, 1.5], [1, 0])


def test_infinite_logits_give_finite_weights(backend):
    rows = [[np.inf, 0, np.inf], [-np.inf, 5, -np.inf], [-np.inf] * 3]
    weights, experts = routed(backend, rows, 2)
    assert weights.tolist() == [[0.5, 0.5], [1, 0], [0.5, 0.5]]
    assert experts.tolist() == [[0, 2], [1, 0], [0, 1]]


@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
def test_a_nan_fails_its_row_alone(backend, score):
    logits, bias = np.float32([[1, 2, 3, 4], [4, 3, 2, -np.nan]]), np.zeros(4, np.float32)
    weights, experts = routed(backend, logits, 1, score=score, bias=bias, expert_groups=2)
    np.testing.assert_array_equal(weights, [[1], [np.nan]])
    assert experts.tolist() == [[3], [-1]]
    bias[0] = np.nan
    assert (routed(backend, logits, 1, score=score, bias=bias, expert_groups=2)[1] == -1).all()


SHAPES = [
    (1, 1, 1, 1), (8, 2, 1, 1), (60, 4, 1, 1), (128, 8, 1, 1), (256, 8, 8, 4), (160, 6, 8, 3),
    (384, 8, 1, 1), (21, 5, 3, 2), (64, 3, 64, 5), (100, 20, 50, 10), (70, 70, 1, 1),
    (1000, 40, 5, 4), (2048, 9, 128, 3),
]  # fmt: skip


@pytest.mark.parametrize(("experts", "k", "groups", "top_groups"), SHAPES)
def test_any_shape_of_router(backend, experts, k, groups, top_groups):
    rng = np.random.default_rng(experts)
    logits = rng.standard_normal((3, 7, experts), np.float32) * 2
    options = {"expert_groups": groups, "top_groups": top_groups}
    bias = rng.standard_normal(experts, np.float32) / 10
    check(backend, logits, k, score="sigmoid", bias=bias, scale=2.5, **options)
    logits[0], logits[1] = logits[0].round(), 0  # The lower expert and the lower run win ties.
    check(backend, logits, k, renormalize=False, **options)


@pytest.mark.parametrize("dtype", data.FLOATS, ids=str)
def test_any_float_type_and_strides(backend, dtype):
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((40, 6, 9)).astype(dtype).T[:, :5]
    check(backend, logits, 4, bias=(rng.standard_normal(80) / 50).astype(dtype)[::2])


def test_a_sigmoid_is_accurate_and_exact_over_its_range(backend):
    logits = np.linspace(-87, 30, 200_001, dtype=np.float32)[:, None]
    weights, _ = routed(backend, logits, 1, score="sigmoid", renormalize=False)
    np.testing.assert_allclose(weights, 1 / (1 + np.exp(-np.float64(logits))), rtol=5e-7)


def test_no_rows_and_no_choices(backend):
    assert routed(backend, np.zeros((0, 8), np.float32), 2)[0].shape == (0, 2)
    assert routed(backend, np.zeros((3, 8), np.float32), 0)[1].shape == (3, 0)


@pytest.mark.parametrize(
    ("k", "options", "error", "message"),
    [
        (9, {}, ValueError, "k must be at most the 8 experts"),
        (3, {"expert_groups": 4}, ValueError, "k must be at most the 2 experts that take part"),
        (1, {"expert_groups": 3}, ValueError, "expert_groups must divide the 8 experts, got 3"),
        (1, {"expert_groups": 0}, ValueError, "expert_groups must be at least 1"),
        (1, {"top_groups": 2}, ValueError, "top_groups must be at most expert_groups"),
        (1, {"top_groups": 0}, ValueError, "top_groups must be at least 1"),
        (1, {"score": "tanh"}, ValueError, "score must be"),
        (1, {"scale": 1e39}, ValueError, "scale must be finite"),
        (1, {"bias": np.zeros(7)}, ValueError, r"bias must have shape \[8\]"),
        (1, {"bias": np.zeros(8, int)}, TypeError, "bias must be"),
    ],
)
def test_bad_arguments_are_refused_by_name(default_backend, k, options, error, message):
    logits = np.zeros((2, 8), np.float32)
    assert_refused(
        default_backend, error, message, rowfold.route, logits, k, out=outputs(logits, k), **options
    )


def assert_routes_as(router, device, k, **options):
    """Transformers' experts come in any order."""
    torch.manual_seed(0)
    torch.nn.init.normal_(router.weight, std=0.2)
    with torch.no_grad():
        logits, weights, experts = router.to(device)(torch.randn(300, 32).to(device))
    found = rowfold.route(logits, k, **options)
    spread = [torch.zeros_like(logits).scatter(1, e, w) for w, e in (found, (weights, experts))]
    torch.testing.assert_close(*spread, rtol=1e-5, atol=0)


@pytest.mark.parametrize("renormalize", [False, True])
def test_matches_qwen3_moe(device, renormalize):
    model = pytest.importorskip("transformers.models.qwen3_moe.modeling_qwen3_moe")
    config = model.Qwen3MoeConfig(hidden_size=32, num_experts=128, norm_topk_prob=renormalize)
    assert_routes_as(model.Qwen3MoeTopKRouter(config), device, 8, renormalize=renormalize)


def test_matches_deepseek_v3(device):
    model = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    router = model.DeepseekV3TopkRouter(model.DeepseekV3Config(hidden_size=32))
    bias = router.e_score_correction_bias.normal_(
        0, 0.1, generator=torch.Generator().manual_seed(1)
    )
    options = {"expert_groups": 8, "top_groups": 4, "scale": 2.5}
    assert_routes_as(router, device, 8, score="sigmoid", bias=bias.to(device), **options)
