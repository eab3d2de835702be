"""Repeating a function's calls on PyTorch tensors without its Python, as a CUDA graph does."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ._frameworks.base import Fields
from ._frameworks.torch import current_framework, operator_fields
from ._options import plan

__all__ = ["Captured"]

Result = TypeVar("Result")

_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


class Captured(Generic[Result]):
    """The work of `function()`, checked but not yet run. It keeps every tensor that it uses.

    The function may call rowfold, take views, allocate empty tensors, and use PyTorch's in-place
    operators. Any other operator raises a RuntimeError. No gradient is recorded.

    result: what the function returned. Each replay writes those tensors again.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        watcher = _Watcher()
        with torch.no_grad(), watcher:
            self.result = function()
        self._steps, self._written = watcher.steps, watcher.written

    @torch.no_grad()
    def replay(self) -> None:
        """Do the work, on what the tensors hold now."""
        current_framework().mark_written(tuple(self._written))
        for step in self._steps:
            step()


def _run(operation: str, fields: Fields) -> None:
    current_framework().run(operation, fields)


def _is_view_of(base: Tensor, result: Any) -> bool:
    """An operator that may return a view, such as `reshape`, may also copy."""
    parts = result if isinstance(result, (list, tuple)) else [result]
    address = base.untyped_storage().data_ptr()
    return all(part.untyped_storage().data_ptr() == address for part in parts)


class _Watcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Callable[[], object]] = []
        self.written: list[Tensor] = []

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__
        if operator is torch.ops.rowfold.run.default:
            step = partial(_run, args[0], operator_fields(*args, **kwargs))
            plan(step)
            self.steps.append(step)
            self.written += args[2]
            return None
        if name in _ALLOCATIONS:
            return operator(*args, **kwargs)
        is_in_place = name.endswith("_") and torch.Tag.inplace_view not in operator.tags
        if is_in_place and isinstance(args[0], Tensor):
            self.steps.append(partial(operator, *args, **kwargs))
            return args[0]
        # `lift_fresh` is a view on paper, of a tensor that was just filled from a list.
        if operator.is_view and name != "lift_fresh":
            result = operator(*args, **kwargs)
            if _is_view_of(args[0], result):
                return result
        raise RuntimeError(
            "Captured: function must use only rowfold, views, empty tensors and in-place "
            f"operators, got {operator}"
        )
