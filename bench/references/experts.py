"""Routing as DeepSeek-V3 does it, and a mixture of experts one expert at a time."""

from typing import NamedTuple

import torch
from torch.nn import functional

from bench.references.compare import require_close, require_each, require_near

NEAR_TIE = 1e-6  # Scores this close may rank either way in float32.
BFLOAT16_SHARE = 1e-2


class Router(NamedTuple):
    """These are rowfold.route's settings for sigmoid scores."""

    k: int
    bias: torch.Tensor
    expert_groups: int
    top_groups: int
    scale: float


def check_route(
    logits: torch.Tensor, router: Router, found: tuple[torch.Tensor, torch.Tensor]
) -> None:
    weights, experts = found[0], found[1].long()
    scores = logits.double().sigmoid()
    runs = (scores + router.bias).unflatten(1, (router.expert_groups, -1))
    worth = runs.topk(2).values.sum(-1)
    last = worth.topk(router.top_groups).values[:, -1:]
    is_doubtful = ((worth - last).abs() < NEAR_TIE).sum(1) > 1
    values = runs.masked_fill((worth < last)[..., None], -torch.inf).flatten(1)
    is_best = (values.gather(1, experts) - values.topk(router.k).values).abs().amax(1) < NEAR_TIE
    require_each("experts", is_best | is_doubtful, experts[:, 0], "the first of the best")
    chosen = scores.gather(1, experts)
    require_close("weights", weights, router.scale * chosen / chosen.sum(1, True), 1e-5, 0)


class Layer(NamedTuple):
    router: torch.Tensor
    gate_up: torch.Tensor
    down: torch.Tensor
    k: int


class Mixed(NamedTuple):
    """A layer's input, its choices, and its result."""

    x: torch.Tensor
    experts: torch.Tensor
    result: torch.Tensor


def check_layer(layer: Layer, found: Mixed) -> None:
    """A router's rounded logits may tie, so any experts that are nearly the best will do."""
    x, experts = found.x.float(), found.experts.long()
    logits = x @ layer.router.float().T
    chosen = logits.gather(1, experts)
    require_close("logits", chosen, logits.topk(layer.k).values, 0, 1e-3)
    weights, expected = chosen.softmax(1), torch.zeros_like(x)
    for expert in experts.unique().tolist():
        tokens, slots = (experts == expert).nonzero(as_tuple=True)
        gate, up = (x[tokens] @ layer.gate_up[expert].float().T).chunk(2, 1)
        results = (functional.silu(gate) * up) @ layer.down[expert].float().T
        expected.index_add_(0, tokens, results * weights[tokens, slots, None])
    require_near("the result", found.result, expected, BFLOAT16_SHARE)
