"""What the functions that fold share: the operators, and the arrays that take the result."""

from typing import Literal, NamedTuple, TypeAlias

from ._arguments import element_type, index_type, require_type, values_and_indices
from ._framework import Array, Framework

Op: TypeAlias = Literal["max", "min", "sum", "mean", "and", "or", "xor"]

SELECTING = ("max", "min")  # the operators that have a winner


class Reduced(NamedTuple):
    values: Array
    indices: Array


def fold_outputs(
    function: str,
    x: Array,
    op: str,
    shape: list[int],
    return_indices: bool,
    dtype: object,
    index_dtype: object,
    out: object,
    arrays: Framework,
) -> tuple[Array, Array]:
    """The values, and the indices or None: `out`'s arrays, or new ones."""
    if return_indices and op not in SELECTING:
        raise ValueError(
            f"{function}: return_indices must be False unless op is 'max' or 'min', got op {op!r}"
        )
    if dtype is not None:
        dtype = element_type(function, dtype, arrays)
    if return_indices or index_dtype is not None:
        indices_type = index_type(function, index_dtype, arrays)

    if out is not None:
        if return_indices:
            values, indices = values_and_indices(function, out, index_dtype, arrays)
        else:
            arrays.require_output(function, "out", out)
            values, indices = out, None
        if dtype is not None:
            name = "out's values" if return_indices else "out"
            require_type(function, name, values, "dtype", dtype, arrays)
        return values, indices

    if dtype is None:
        dtype = x.dtype
        if op in ("sum", "mean") and arrays.is_integer(dtype):
            dtype = arrays.dtype_from("int64" if op == "sum" else "float64")
    if not return_indices:
        return arrays.empty(x, shape, dtype)[0], None
    values, indices = arrays.empty(x, shape, dtype, indices_type)
    return values, indices


def fold_later(
    function: str,
    given: tuple[object, ...],
    empty: float | None,
    return_indices: bool,
    dtype: object,
    index_dtype: object,
    arrays: Framework,
) -> Array:
    """A fold that is postponed. `given` are its operator's arguments before `empty`."""
    results = arrays.call_later(
        function,
        *given,
        None if empty is None else arrays.number(function, "empty", empty),
        return_indices,
        None if dtype is None else element_type(function, dtype, arrays),
        None if index_dtype is None else index_type(function, index_dtype, arrays),
    )
    return Reduced(*results) if return_indices else results[0]
