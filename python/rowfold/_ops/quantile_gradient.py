"""Quantiles as a PyTorch function of their source.

A quantile is a weighted sum of at most two elements. This file finds where they lie, and
selected.py looks them up with PyTorch's own operations, so every mode of differentiation works.
"""

from typing import Any

import torch
from torch import Tensor

from .._faults import deferring_faults
from .._frameworks.torch import TORCH
from .reduce import argmax, reduce
from .selected import look_up


def with_gradient(
    result: Tensor, x: Tensor, q: tuple[float, ...], method: str, offsets: Tensor | None,
    starts: Tensor | None, lengths: Tensor | None, mask: Tensor | None,
) -> Tensor:  # fmt: skip
    """The result, bit for bit, as a function of x. Of equal elements, the first is taken."""
    if result.numel() == 0:
        return x.flatten()[:0].reshape(result.shape)
    data = x.detach()
    window: dict[str, Any] = {"offsets": offsets, "starts": starts, "lengths": lengths}
    interpolates = method in ("linear", "midpoint")
    sides = []
    with deferring_faults():
        for side in ("lower", "higher") if interpolates else (method,):
            elements = torch.empty_like(result)
            fields = (
                "x", data, "q", q, "method", side, "out", elements, "offsets", offsets,
                "starts", starts, "lengths", lengths, "mask", mask,
            )  # fmt: skip
            TORCH.run("quantile", fields)
            rows = elements.reshape(len(q), *(x.shape[:-1] if offsets is None else [-1]))
            sides.append(_first_places(data, rows, window, mask))
        last_rank = _count(data, window, mask) - 1 if method == "linear" else None

    # With one look-up for each q no element is taken more than twice, so the gradient's sums have
    # one order.
    source = x.float() if x.element_size() == 1 else x  # PyTorch cannot gather fp8
    sums = []
    for number, *places in zip(q, *sides, strict=True):
        taken = look_up(source, torch.stack(places, -1), offsets, starts).double()
        weight = 0.5 if last_rank is None else (number * last_rank).frac()
        sums.append(taken[..., 0] * (1 - weight) + taken[..., -1] * weight)
    joined = torch.stack(sums).reshape(result.shape).to(result.dtype).clone()
    joined.detach().copy_(result)
    return joined


def _first_places(
    x: Tensor, elements: Tensor, window: dict[str, Any], mask: Tensor | None
) -> list[Tensor]:
    """For each row of elements, where each segment has its first NaN, or else that element."""
    offsets = window["offsets"]
    if x.element_size() == 1:
        x, elements = x.float(), elements.float()
    owners = None
    if offsets is not None:  # An element outside every segment may get any, or the spare one.
        positions = torch.arange(x.shape[0], device=x.device)
        owners = torch.searchsorted(offsets[1:].long().contiguous(), positions, right=True)
        elements = torch.nn.functional.pad(elements, (0, 1))
    is_nan, places = x.isnan(), []
    for row in elements.unbind():
        matches = (x == (row[..., None] if owners is None else row[owners])) | is_nan
        places.append(argmax(x, mask=matches if mask is None else matches & mask, **window))
    return places


def _count(x: Tensor, window: dict[str, Any], mask: Tensor | None) -> Any:
    """How many elements each segment has."""
    if mask is None and all(each is None for each in window.values()):
        return x.new_full((), x.shape[-1], dtype=torch.float64)
    ones = torch.ones((), dtype=torch.uint8, device=x.device).expand(x.shape)
    return reduce(ones, "sum", mask=mask, **window).double()
