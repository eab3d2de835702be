"""Routing and a mixture of experts as they are usually written in PyTorch, with no wait."""

import torch
from torch.nn import functional

from bench.references.experts import Layer, Mixed, Router


def route(logits: torch.Tensor, router: Router) -> tuple[torch.Tensor, torch.Tensor]:
    scores = logits.float().sigmoid()
    runs = (scores + router.bias).unflatten(1, (router.expert_groups, -1))
    groups = runs.topk(2).values.sum(-1).topk(router.top_groups).indices
    dropped = torch.ones_like(runs[..., 0], dtype=torch.bool).scatter_(1, groups, False)
    experts = runs.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(router.k).indices
    weights = scores.gather(1, experts)
    return router.scale * weights / weights.sum(1, True), experts


def layer(x: torch.Tensor, of: Layer) -> Mixed:
    logits, experts = (x.float() @ of.router.float().T).topk(of.k)
    ids, order = experts.flatten().sort()
    every = torch.arange(len(of.router), device=x.device)
    ends = torch.searchsorted(ids, every, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // of.k], of.gate_up.mT, offs=ends).chunk(2, 1)
    results = torch._grouped_mm(functional.silu(gate) * up, of.down.mT, offs=ends)
    by_pair = torch.empty_like(results).index_copy_(0, order, results).unflatten(0, (-1, of.k))
    return Mixed(x, experts, (logits.softmax(1).to(x.dtype)[:, None] @ by_pair)[:, 0])
