"""The gradients of `aggregate` in PyTorch, which the C operation aggregate_backward computes."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._aggregate import aggregate
from ._fold import Op
from ._torch import TORCH
from ._torch_recording import Unbatched
from ._transpose import transposed


def recorded(*arguments: object) -> Any:
    """Takes the arguments of _Aggregate.forward. torch.compile refuses a function with a jvp."""
    return (_Aggregate if is_dynamo_compiling() else _RefusingTangents).apply(*arguments)


class _Aggregate(Unbatched):
    """Returns the values, and the winners or None. The transpose may be left out."""

    @staticmethod
    def forward(
        x: Tensor,
        weights: Tensor | None,
        row_ptr: Tensor,
        col_idx: Tensor | None,
        source_ptr: Tensor | None,
        destinations: Tensor | None,
        edges: Tensor | None,
        op: Op,
        empty: float | None,
        return_indices: bool,
        dtype: object,
        index_dtype: object,
    ) -> tuple[Tensor, Tensor | None]:
        result = aggregate(
            row_ptr,
            col_idx,
            x.detach(),
            op,
            weights=None if weights is None else weights.detach(),
            empty=empty,
            return_indices=return_indices,
            dtype=dtype,
            index_dtype=index_dtype,
        )
        return (result.values, result.indices) if return_indices else (result, None)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
        x, weights, *graph, ctx.op = inputs[:8]
        ctx.x_shape, ctx.x_dtype = x.shape, x.dtype
        ctx.set_materialize_grads(False)  # or the winners would get a gradient, of zeros
        weights_learn = weights is not None and weights.requires_grad
        ctx.save_for_backward(x if weights_learn else None, weights, output[1], *graph)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
        if grad_out is None:
            return (None,) * 12
        x, weights, winners, *graph = ctx.saved_tensors
        x_shape = [*ctx.x_shape] if ctx.needs_input_grad[0] else None
        inputs: Any = (grad_out, x, weights, winners, *graph, ctx.op, x_shape, ctx.x_dtype)
        # Only `apply` leaves the node that refuses a second derivative, and it is the slower.
        recording = torch.is_grad_enabled() or TORCH.records_gradient(grad_out)
        gradients = _Backward.apply(*inputs) if recording else _Backward.forward(*inputs)
        return *gradients, *(None,) * 10


class _RefusingTangents(_Aggregate):
    @staticmethod
    def forward(*inputs: Any) -> Any:
        """PyTorch inspects this signature in every call, which is slow for a long one."""
        return _Aggregate.forward(*inputs)

    @staticmethod
    def jvp(ctx: Any, *tangents: object) -> None:
        raise NotImplementedError("aggregate: forward-mode derivatives are not supported")


class _Backward(Unbatched):
    """Gives the gradient of x if x_shape is given, and that of the weights if x is."""

    @staticmethod
    def forward(
        grad_out: Tensor,
        x: Tensor | None,
        weights: Tensor | None,
        winners: Tensor | None,
        row_ptr: Tensor,
        col_idx: Tensor | None,
        source_ptr: Tensor | None,
        destinations: Tensor | None,
        edges: Tensor | None,
        op: Op,
        x_shape: list[int] | None,
        x_dtype: torch.dtype,
    ) -> tuple[Tensor | None, Tensor | None]:
        grad_x = grad_weights = None
        if x_shape is not None:
            (grad_x,) = TORCH.empty(grad_out, x_shape, x_dtype)
            if col_idx is not None and edges is None:
                source_ptr, destinations, edges = transposed(
                    "aggregate", "col_idx", row_ptr, col_idx, x_shape[0], TORCH
                )
        if x is not None and weights is not None:
            (grad_weights,) = TORCH.empty(grad_out, [*weights.shape], weights.dtype)
        fields = (row_ptr, col_idx, x, op, winners, weights, grad_out,
                  source_ptr, destinations, edges, grad_x, grad_weights)  # fmt: skip
        TORCH.run("aggregate_backward", fields)
        return grad_x, grad_weights

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
        """Nothing is needed to refuse."""

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise NotImplementedError("aggregate: second derivatives are not supported")

    jvp = backward
