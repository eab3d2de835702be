"""The layer kernels as they are usually written in PyTorch. Each works in its inputs' type."""

from collections.abc import Sequence

import torch
from torch.nn import functional

EPS = 1e-6

Pair = tuple[torch.Tensor, torch.Tensor]


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPS)


def add_and_norm(x: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor) -> Pair:
    total = x + residual
    return rms_norm(total, weight), total


def silu_mul(gate_and_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_and_up.chunk(2, -1)
    return functional.silu(gate) * up


def rope(x: torch.Tensor, positions: torch.Tensor, inv_freq: torch.Tensor) -> torch.Tensor:
    return _turn(x, *_cos_and_sin(positions, inv_freq, x.dtype))


def norm_and_rope(
    q: torch.Tensor,
    k: torch.Tensor,
    positions: torch.Tensor,
    inv_freq: torch.Tensor,
    q_weight: torch.Tensor,
    k_weight: torch.Tensor,
) -> Pair:
    cos, sin = _cos_and_sin(positions, inv_freq, q.dtype)
    return _turn(rms_norm(q, q_weight), cos, sin), _turn(rms_norm(k, k_weight), cos, sin)


def stack_by_head(*chunks: torch.Tensor) -> torch.Tensor:
    """Turn each layer's k and v, [tokens, heads, dim], into [heads, layers, 2, tokens, dim]."""
    block = torch.stack([chunk.transpose(0, 1) for chunk in chunks], 1)
    return block.view(len(block), -1, 2, *block.shape[2:])


def chunks_of(block: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return views that undo stack_by_head."""
    return block.flatten(1, 2).permute(1, 2, 0, 3).unbind()


def write_caches(
    caches: Sequence[torch.Tensor], slots: torch.Tensor | slice, values: Sequence[torch.Tensor]
) -> None:
    """The caches' pages must be evenly spaced rows. fp8 goes as bytes, which any device indexes."""
    for cache, rows in zip(caches, values, strict=True):
        if cache.itemsize == 1:
            cache, rows = cache.view(torch.uint8), rows.to(cache.dtype).view(torch.uint8)
        cache.view(-1, *cache.shape[2:])[slots] = rows


def _cos_and_sin(positions: torch.Tensor, inv_freq: torch.Tensor, dtype: torch.dtype) -> Pair:
    angles = positions[:, None, None] * inv_freq
    return angles.cos().to(dtype), angles.sin().to(dtype)


def _turn(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)
