"""The checks that cannot be left to C, because Python needs the values to allocate outputs."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, cast

from .._arrays import Array, Outputs, outputs_like
from .._faults import BadIndexData
from .._frameworks.base import Fields, Framework
from .._frameworks.inputs import as_array


def as_integer(function: str, name: str, value: Any) -> int:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.SymInt):  # reading it would fix it in a trace
        return cast(int, value)
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{function}: {name} must be an integer, got {value!r}") from None
    if not -(2**63) <= integer < 2**63:
        raise ValueError(f"{function}: {name} must fit in 64 bits, got {integer}")
    return integer


def as_count(function: str, name: str, value: Any) -> int:
    count = value if type(value) is int and value < 2**63 else as_integer(function, name, value)
    if count < 0:
        raise ValueError(f"{function}: {name} must be at least 0, got {count}")
    return count


def as_flag(function: str, name: str, value: Any) -> bool:
    """Convert a value that is not Python's own bool, which callers rule out first to save time."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    # torch.compile turns a NumPy scalar into an array without dimensions.
    if numpy is not None and isinstance(value, (numpy.bool_, numpy.ndarray)) and value.ndim == 0:
        item = value.item()
        if isinstance(item, bool):
            return item
    if torch is not None and isinstance(value, torch.SymBool):  # from sizes, under torch.export
        return bool(value)
    raise TypeError(f"{function}: {name} must be a bool, got {value!r}")


def axis_of(function: str, x: Array, axis: object) -> int:
    """The axis counted from the end, so that -1 needs no view."""
    number = as_integer(function, "axis", axis)
    ndim: int = x.ndim
    if not -ndim <= number < ndim:
        raise ValueError(f"{function}: axis must name one of x's {ndim} dimensions, got {number}")
    return number if number < 0 else number - ndim


def along_last(
    function: str, name: str, array: Array | None, x: Array, axis: int, arrays: Framework
) -> Array | None:
    """A view of an optional argument with `axis`, as `axis_of` gives it, last, as C takes it.

    It has x's dimensions, unless it is `mask` or `ids`, which C broadcasts.
    """
    if array is None:
        return None
    array = as_array(function, name, array, x, arrays)
    if name in ("mask", "ids"):
        return array[..., None] if array.ndim < -axis else arrays.move_last(array, axis)
    if array.ndim != x.ndim:
        raise ValueError(f"{function}: {name} must have {x.ndim} dimensions, got {array.ndim}")
    return arrays.move_last(array, axis)


def index_type(function: str, index_dtype: object, arrays: Framework) -> object:
    try:
        return arrays.index_types["int64" if index_dtype is None else index_dtype]
    except (KeyError, TypeError):
        raise TypeError(
            f"{function}: index_dtype must be 'int64' or 'int32', got {index_dtype!r}"
        ) from None


def element_type(function: str, dtype: object, arrays: Framework) -> object:
    found = arrays.dtype_from(dtype)
    if found is None:
        raise TypeError(
            f"{function}: dtype must be a {arrays.array_name}'s type or its name, got {dtype!r}"
        )
    return found


def require_type(
    function: str, name: str, array: Array, keyword: str, dtype: object, arrays: Framework
) -> None:
    """Check an array in `out=` whose type another argument, `keyword`, has also chosen."""
    if array.dtype != dtype:
        raise TypeError(
            f"{function}: {name} must be {arrays.dtype_name(dtype)}, as {keyword} says, "
            f"got {arrays.dtype_name(array.dtype)}"
        )


def require_shape(
    function: str, name: str, array: Array, shape: Sequence[int], why: str = ""
) -> None:
    """Check an array that C would not see as it was given, such as one whose axes are moved."""
    if [*array.shape] != [*shape]:
        wanted = f"{[*shape]}, {why}" if why else [*shape]
        raise ValueError(f"{function}: {name} must have shape {wanted}, got {[*array.shape]}")


def refuse_out(function: str, out: object, arrays: Framework, **inputs: Array | None) -> None:
    """Refuse `out` in a differentiable call if an input records a gradient."""
    for name, array in inputs.items():
        if array is not None and arrays.records_gradient(array):
            rule = f"out must be None when {name} records a gradient"
            arrays.refuse(array, f"{function}: {rule}, got {type(out).__name__}")


def reworded(error: Exception, function: str, field: str, name: str) -> Exception:
    """C's refusal in the caller's words: from `function`, whose `name` became C's `field`."""
    if isinstance(error, BadIndexData):
        return error
    reason = str(error).partition(": ")[2]
    if reason.startswith(f"{field} must"):
        return type(error)(f"{function}: {name}{reason.removeprefix(field)}")
    return type(error)(f"{function}: {reason}") if " must " in reason else error


def output_tuple(
    function: str, out: object, names: tuple[str, ...], arrays: Framework
) -> tuple[Array, ...]:
    """The arrays of an `out=` argument, one for each name."""
    if not isinstance(out, (tuple, list)) or len(out) != len(names):
        got = f"{len(out)} items" if isinstance(out, (tuple, list)) else type(out).__name__
        wanted = f"{', '.join(names[:-1])} and {names[-1]}"
        raise TypeError(f"{function}: out must be a tuple of {wanted}, got {got}")
    for name, array in zip(names, out, strict=True):
        arrays.require_output(function, f"out's {name}", array)
    return tuple(out)


def values_and_indices(
    function: str, out: object, index_dtype: object, arrays: Framework
) -> tuple[Array, Array]:
    values, indices = output_tuple(function, out, ("values", "indices"), arrays)
    if index_dtype is not None:
        wanted = index_type(function, index_dtype, arrays)
        require_type(function, "out's indices", indices, "index_dtype", wanted, arrays)
    return values, indices


def output_like(
    function: str,
    like: Array,
    dtype: object,
    out: Array,
    arrays: Framework,
    outputs: Outputs | None = None,
) -> Array:
    """Return `out`, or else a new array for the one output, which by default resembles `like`.

    `dtype` is the caller's argument, and overrides the output's type.
    """
    if dtype is not None:
        dtype = element_type(function, dtype, arrays)
    if out is None:
        if outputs is None:
            outputs = outputs_like(like)
        return arrays.empty(like, outputs if dtype is None else ((outputs[0][0], dtype),))[0]
    arrays.require_output(function, "out", out)
    if dtype is not None:
        require_type(function, "out", out, "dtype", dtype, arrays)
    return out


def run_into(operation: str, fields: Fields, out: Array, arrays: Framework) -> None:
    """`out` is the caller's argument. Without one, C's `out` has the type that `dtype` chose."""
    if out is not None:
        arrays.run(operation, fields)
        arrays.mark_written(tuple(out) if isinstance(out, (tuple, list)) else (out,))
        return
    try:
        arrays.run(operation, fields)
    except TypeError as error:
        raise reworded(error, operation, "out", "dtype") from None
