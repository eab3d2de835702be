"""Quantiles by a sort, interpolated in float64."""

from collections.abc import Sequence

import torch


def quantiles(x: torch.Tensor, q: Sequence[float], offsets: torch.Tensor | None) -> torch.Tensor:
    """Return [len(q), segments], with 0 for an empty segment. x has finite elements."""
    if offsets is None:
        ordered = x.sort().values.flatten()
        offsets = torch.arange(len(x) + 1, device=x.device) * x.shape[-1]
    else:
        values, order = x.sort()
        owners = torch.searchsorted(offsets, order, right=True)
        ordered = values[owners.sort(stable=True).indices]
    lengths = offsets.diff()
    ranks = torch.tensor(q, dtype=torch.float64, device=x.device)[:, None] * (lengths - 1)
    low, high = (
        ordered[(offsets[:-1] + side.long()).clamp(0, len(ordered) - 1)].double()
        for side in (ranks.floor(), ranks.ceil())
    )
    weight, gap = ranks % 1, high - low
    between = torch.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    return between.where(lengths > 0, 0).to(x.dtype)
