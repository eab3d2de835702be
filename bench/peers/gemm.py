"""The matrix products as they are usually written in PyTorch, which calls cuBLAS or CUTLASS."""

from collections.abc import Sequence

import torch
from torch.nn import functional


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """PyTorch multiplies one type only, so a weight stored in another is converted in each call."""
    return functional.linear(x, weight.to(x.dtype))


def linear_argmax(x: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, indices = linear(x, weight).max(-1)
    return values, indices


def grouped_gemm(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return torch._grouped_mm(a, b.mT, offs=offsets[1:])


def each_product(a: Sequence[torch.Tensor], b: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [linear(x, weight) for x, weight in zip(a, b, strict=True)]
