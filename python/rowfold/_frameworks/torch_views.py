"""Writing into views under torch.compile.

The compiler takes a view that an operator writes apart into its base and its place, and rebuilds it
later. PyTorch 2.11 rebuilds it in the wrong place if the base does not start its storage, and
Inductor does if the place depends on a dynamic size. So the compiler is shown only the bases, and
the operator rebuilds the views itself, from numbers that it is given.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch import Tensor

from .torch_internals import get_base

_WHOLE = -1  # in place of a number of dimensions


def write_through_bases(
    mode: Any, operator: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """The operator's rule for the mode in which the compiler removes mutation from a graph."""
    operation, inputs, outputs, *others = args
    if kwargs.get("views") is not None or all(get_base(output) is None for output in outputs):
        mode.__torch_dispatch__(operator, types, args, kwargs)
        return

    bases, views, stand_ins = [], [], []
    with mode:
        for output in outputs:
            base = get_base(output)
            if base is None:
                base = output
                views.append(_WHOLE)
            elif base.dtype != output.dtype:  # a part of complex numbers
                base = output.clone()
                stand_ins.append((output, base))
                views.append(_WHOLE)
            else:
                start = output.storage_offset() - base.storage_offset()
                views += [output.ndim, *output.shape, *output.stride(), start]
            bases.append(base)
        operator(operation, inputs, bases, *others, views=views)
        for output, stand_in in stand_ins:
            output.copy_(stand_in)


def rebuilt(bases: list[Tensor], views: list[int]) -> Iterator[Tensor]:
    numbers = iter(views)
    for base in bases:
        ndim = next(numbers)
        if ndim == _WHOLE:
            yield base
        else:
            shape, strides = [*islice(numbers, ndim)], [*islice(numbers, ndim)]
            yield base.as_strided(shape, strides, base.storage_offset() + next(numbers))
