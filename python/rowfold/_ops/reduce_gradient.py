"""The derivatives of `reduce`'s sums and means in PyTorch. selected.py has max's and min's."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._fold import Op
from .._frameworks.torch import TORCH
from .._frameworks.torch_recording import Unbatched
from .reduce_forward import reduce_forward


def total(*arguments: object) -> Any:
    """Apply _Total to these arguments. torch.compile refuses a function that has a jvp."""
    return (_Total if is_dynamo_compiling() else _TotalWithTangent).apply(*arguments)


class _Total(Unbatched):
    @staticmethod
    def forward(
        x: Tensor,
        op: Op,
        empty: float | None,
        dtype: object,
        index_dtype: object,
        offsets: Tensor | None,
        starts: Tensor | None,
        lengths: Tensor | None,
        mask: Tensor | None,
    ) -> Any:
        return reduce_forward(
            x.detach(), op, offsets, starts, lengths, mask, empty, False, dtype, index_dtype,
            None, TORCH,
        )[0]  # fmt: skip

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, ctx.op = inputs[:2]
        ctx.length, ctx.x_dtype = x.shape[-1], x.dtype
        ctx.save_for_backward(*inputs[5:])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        offsets, starts, lengths, present = ctx.saved_tensors
        if starts is not None or lengths is not None:
            window = _window(starts, lengths, ctx.length, grad_out.device)
            present = window if present is None else window & present

        share = (
            grad_out.double()
            if torch.float64 in (grad_out.dtype, ctx.x_dtype)
            else grad_out.float()
        )
        if ctx.op == "mean":
            share = share / _counts(offsets, present, ctx.length)
        if ctx.x_dtype.itemsize > 1:  # PyTorch has few operations for fp8
            share = share.to(ctx.x_dtype)

        if offsets is None:
            grad_x = share[..., None].expand(*share.shape, ctx.length)
        else:
            spread = _Spread if is_dynamo_compiling() else _SpreadWithTangent
            grad_x = spread.apply(share, offsets, ctx.length)
        if present is not None:
            grad_x = grad_x.where(present, 0)
        return grad_x.to(ctx.x_dtype), *(None,) * 8


class _TotalWithTangent(_Total):
    @staticmethod
    def forward(*inputs: Any) -> Any:
        """PyTorch inspects this signature in every call, which is slow for a long one."""
        return _Total.forward(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Total.setup_context(ctx, inputs, output)
        ctx.dtype = output.dtype
        ctx.save_for_forward(*inputs[5:])

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: object) -> Any:
        return total(tangent, ctx.op, 0, ctx.dtype, None, *ctx.saved_tensors)


class _Spread(Unbatched):
    """This gives each element its segment's value, and 0 to those outside every segment.

    That is the gradient of a graph's sum in which edge e comes from source e.
    """

    @staticmethod
    def forward(shares: Tensor, offsets: Tensor, length: int) -> Any:
        (spread,) = TORCH.empty(shares, (([length], shares.dtype),))
        fields = ("row_ptr", offsets, "op", "sum", "grad_out", shares, "grad_x", spread)
        TORCH.run("aggregate_backward", fields)
        return spread

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, None, None]:
        return _sum(grad_out, ctx.saved_tensors[0]), None, None


class _SpreadWithTangent(_Spread):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Spread.setup_context(ctx, inputs, output)
        ctx.length = inputs[2]
        ctx.save_for_forward(inputs[1])

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: object) -> Any:
        return _SpreadWithTangent.apply(tangent, *ctx.saved_tensors, ctx.length)


def _sum(x: Tensor, offsets: Tensor | None) -> Any:
    """Sum each segment, differentiably if x records a gradient."""
    run = total if TORCH.records_gradient(x) else _Total.forward
    return run(x, "sum", None, None, None, offsets, None, None, None)


def _window(starts: Any, lengths: Any, length: int, device: torch.device) -> Any:
    """Which elements of each row are in its window. A GPU treats a bad window as empty."""
    first = 0 if starts is None else starts.long()[..., None]
    end = length if lengths is None else first + lengths.long()[..., None]
    positions = torch.arange(length, device=device)
    return (positions >= first) & (positions < end) & ((first >= 0) & (end <= length))


def _counts(offsets: Tensor | None, present: Tensor | None, length: int) -> Any:
    """How many elements each segment has, but 1 for none, so that dividing is safe."""
    if present is not None:
        ones = present.to(torch.uint8).expand(*present.shape[:-1], length)
        return _sum(ones, offsets).clamp(min=1)
    return max(length, 1) if offsets is None else offsets.diff().clamp(min=1)
