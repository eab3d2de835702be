"""PyTorch's products with int4 and fp8 weights."""

import torch


def pack_int4(codes: torch.Tensor, scales: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """An element is then (code - 8) * scale, plus an offset that is 0 here."""
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    return packed, torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()


def int4_linear(x: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return torch._weight_int4pack_mm(x, packed, x.shape[1] // len(scales), scales)


def fp8_linear(x: torch.Tensor, codes: torch.Tensor, one: torch.Tensor) -> torch.Tensor:
    """x is fp8 too, and each matrix has a single scale."""
    return torch._scaled_mm(x, codes.T, one, one, out_dtype=torch.bfloat16)
