"""Writing into views under torch.compile.

The compiler takes a view that an operator writes apart into its base and its place, and rebuilds it
later. PyTorch 2.11 rebuilds it in the wrong place if the base does not start its storage, and
Inductor does if the place depends on a dynamic size. So the compiler is shown only the bases, and
the operator rebuilds the views itself, from numbers that it is given.

A graph's input is a base, and so is what `detach` or a view as another type returns. The compiler
stores a base whole, which undoes what was written through another base of that storage. Inductor
may also copy one, and reads the wrong memory if it does not start its storage. An output in such a
base has a stand-in, which is copied into it afterwards.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from .torch_internals import get_base

_WHOLE = -1  # in place of a number of dimensions


@torch.library.custom_op("rowfold::stand_in", mutates_args=())
def _stand_in(output: Tensor) -> Tensor:
    """A copy that Inductor cannot drop, as it drops a `clone`."""
    return output.clone(memory_format=torch.contiguous_format)


_stand_in.register_fake(lambda output: output.new_empty(output.shape))


def _is_safe(base: Tensor, bases: list[Tensor]) -> bool:
    storage = base.untyped_storage()
    is_shared = any(other is not base and other.untyped_storage() is storage for other in bases)
    return not is_shared and base.storage_offset() == 0


def write_through_bases(
    mode: Any, operator: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """The operator's rule for the mode in which the compiler removes mutation from a graph."""
    operation, inputs, outputs, *others = args
    if kwargs.get("views") is not None:
        mode.__torch_dispatch__(operator, types, args, kwargs)
        return

    bases = [output if get_base(output) is None else get_base(output) for output in outputs]
    written, views, stand_ins = [], [], []
    with mode:
        for output, base in zip(outputs, bases, strict=True):
            # The types differ for a part of complex numbers.
            if base.dtype != output.dtype or not _is_safe(base, bases):
                base = _stand_in(output)
                stand_ins.append((output, base))
                views.append(_WHOLE)
            elif base is output:
                views.append(_WHOLE)
            else:  # Inductor takes a dynamic offset for 0, unless it is part of an expression.
                start = output.storage_offset() - base.storage_offset()
                views += [output.ndim, *output.shape, *output.stride(), start]
            written.append(base)
        operator(operation, inputs, written, *others, views=views)
        for output, stand_in in stand_ins:
            output.copy_(stand_in)


def rebuilt(bases: list[Tensor], views: list[int]) -> Iterator[Tensor]:
    """A graph traced at the start of a storage may be run on a base that lies further in."""
    numbers = iter(views)
    for base in bases:
        ndim = next(numbers)
        if ndim == _WHOLE:
            yield base
        else:
            shape, strides = [*islice(numbers, ndim)], [*islice(numbers, ndim)]
            yield base.as_strided(shape, strides, base.storage_offset() + next(numbers))
