"""The PyTorch operators of an exported module. Import this before `torch.export.load`.

A trace keeps no autograd function, and cannot know which tensors will record a gradient when it is
run. So it holds each differentiable call as one operator, which calls the Python function again
with the real tensors, and each refusal of a gradient as another.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._aggregate import fold_neighbours
from ._reduce import reduce
from ._topk import topk
from ._torch import TORCH
from ._torch_recording import in_operator
from ._transpose import Transpose

__all__: list[str] = []

_library = torch.library.Library("rowfold", "FRAGMENT")


def _define(schema: str, function: Callable[..., Any]) -> Any:
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.rowfold, name).default

    def call(*arguments: Any) -> Any:
        token = in_operator.set(True)
        try:
            return function(*arguments)
        finally:
            in_operator.reset(token)

    def call_under_autograd(*arguments: Any) -> Any:
        """With nothing to record, the operator stays whole in any graph that is being traced."""
        token = in_operator.set(True)
        try:
            recording = any(TORCH.records_gradient(a) for a in arguments if isinstance(a, Tensor))
        finally:
            in_operator.reset(token)
        if recording:
            return call(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments)

    _library.impl(name, call, "CompositeExplicitAutograd")
    _library.impl(name, call_under_autograd, "Autograd")
    # An autograd function must be applied before torch.func has taken a call apart into levels.
    _library.impl(name, call, "FuncTorchDynamicLayerFrontMode")
    torch.library.register_fake(operator, call, lib=_library)
    return operator


def _dense(result: Any) -> list[Tensor]:
    """A graph takes the strides that it was traced with for granted."""
    return [tensor.contiguous() for tensor in (result if isinstance(result, tuple) else [result])]


def _topk(
    x: Tensor, k: int, axis: int, largest: bool, order: Any, ties: Any,
    offsets: Tensor | None, starts: Tensor | None, lengths: Tensor | None, mask: Tensor | None,
    row_k: Tensor | None, ids: Tensor | None, index_dtype: torch.dtype,
) -> list[Tensor]:  # fmt: skip
    result = topk(
        x, k, axis=axis, largest=largest, order=order, ties=ties, offsets=offsets, starts=starts,
        lengths=lengths, mask=mask, row_k=row_k, ids=ids, index_dtype=index_dtype,
    )  # fmt: skip
    return _dense(result)


def _reduce(
    x: Tensor, op: Any,
    offsets: Tensor | None, starts: Tensor | None, lengths: Tensor | None, mask: Tensor | None,
    empty: float | None, return_indices: bool, dtype: object, index_dtype: object,
) -> list[Tensor]:  # fmt: skip
    result = reduce(
        x, op, offsets=offsets, starts=starts, lengths=lengths, mask=mask, empty=empty,
        return_indices=return_indices, dtype=dtype, index_dtype=index_dtype,
    )  # fmt: skip
    return _dense(result)


def _aggregate(
    row_ptr: Tensor, col_idx: Tensor | None, transpose: list[Tensor], *others: Any
) -> list[Tensor]:
    at_hand = Transpose(*transpose) if transpose else None
    return _dense(fold_neighbours(row_ptr, col_idx, at_hand, *others, out=None))  # type: ignore[misc]


def _refuse_gradient(tensor: Tensor, message: str) -> None:
    if TORCH.records_gradient(tensor):
        raise ValueError(message)


_SEGMENTS = "Tensor? offsets, Tensor? starts, Tensor? lengths, Tensor? mask"
_FOLD = "Scalar? empty, bool return_indices, ScalarType? dtype, ScalarType? index_dtype"

_define(
    f"topk(Tensor x, SymInt k, int axis, bool largest, str order, str ties, {_SEGMENTS}, "
    "Tensor? row_k, Tensor? ids, ScalarType index_dtype) -> Tensor[]",
    _topk,
)
_define(f"reduce(Tensor x, str op, {_SEGMENTS}, {_FOLD}) -> Tensor[]", _reduce)
_define(
    "aggregate(Tensor row_ptr, Tensor? col_idx, Tensor[] transpose, Tensor x, str op, "
    f"Tensor? weights, {_FOLD}) -> Tensor[]",
    _aggregate,
)

# These return nothing, so a graph would otherwise drop them.
torch.fx.has_side_effect(
    _define("refuse_gradient(Tensor tensor, str message) -> ()", _refuse_gradient)
)
_library.define("mark_written(Tensor[] tensors) -> ()", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("mark_written", torch.autograd.graph.increment_version, "CompositeImplicitAutograd")
torch.fx.has_side_effect(torch.ops.rowfold.mark_written.default)
