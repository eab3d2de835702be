"""Folding each row or segment to one value, to its winner's position, or to a count of bits."""

from typing import Literal

from .._arrays import Array, Outputs, Shaped
from .._fold import SELECTING, Op, Reduced
from .._frameworks.base import Framework
from .._frameworks.lookup import framework_of
from .._frameworks.postponed import SEGMENTS, postponable
from .arguments import (
    along_last,
    as_flag,
    axis_of,
    index_type,
    output_like,
    refuse_out,
    require_type,
    run_into,
)
from .fold import FOLD_SETTINGS, fold_later
from .reduce_forward import reduce_forward, reduced_shape
from .selected import with_gradient


def reduce(
    x: Array,
    op: Op,
    *,
    axis: int = -1,
    offsets: Array | None = None,
    starts: Array | None = None,
    lengths: Array | None = None,
    mask: Array | None = None,
    empty: float | None = None,
    return_indices: bool = False,
    dtype: object = None,
    index_dtype: object = None,
    out: Array | tuple[Array, Array] | None = None,
) -> Array:
    """Fold each segment of x to one value.

    NaN wins both "max" and "min". Otherwise the first of equal elements wins, and it takes the
    whole gradient. A "mean" counts the elements present.

    x: any float or integer type. Each row along `axis` is a segment, unless `offsets` is given.
    op: "max", "min", "sum" or "mean", or for integers also "and", "or" or "xor".
    offsets: S + 1 entries that cut a 1-D x into S segments.
    starts, lengths: a window of each row; either may be left out.
    mask: booleans that broadcast to x. An element is absent where it is false.
    empty: what a segment without elements gives: by default the identity, and 0 for "mean".
    return_indices: for "max" and "min", returns Reduced(values, indices). An index counts from
        the segment's start, and is -1 for an empty one.
    dtype: by default x's, but int64 for an integer sum and float64 for an integer mean.
    index_dtype: "int64", the default, or "int32".
    out: an array for the values, or with `return_indices` a pair.
    """
    arrays = framework_of("reduce", "x", x)
    if type(return_indices) is not bool:
        return_indices = as_flag("reduce", "return_indices", return_indices)
    if axis != -1:
        x, mask = _axis_last("reduce", x, mask, axis, arrays)
    records_gradient = arrays.records_gradient(x)
    if records_gradient and out is not None:
        refuse_out("reduce", out, arrays, x=x)
        records_gradient = False
    elif records_gradient and arrays.is_postponed():
        given = (x, op, offsets, starts, lengths, mask)
        return fold_later("reduce", given, empty, return_indices, dtype, index_dtype, arrays)
    elif records_gradient and op not in SELECTING and not return_indices:
        import rowfold._ops.reduce_gradient

        return rowfold._ops.reduce_gradient.total(
            x, op, empty, dtype, index_dtype, offsets, starts, lengths, mask
        )

    values, indices = reduce_forward(
        x, op, offsets, starts, lengths, mask, empty, return_indices or records_gradient,
        dtype, index_dtype, out, arrays,
    )  # fmt: skip
    if records_gradient:
        values = with_gradient(values[..., None], x, indices[..., None], offsets, starts)[..., 0]
    return Reduced(values, indices) if return_indices else values


@postponable("reduce", f"Tensor x, str op, {SEGMENTS}, {FOLD_SETTINGS}")
def _postponed(
    x: Array, op: Op, offsets: Array, starts: Array, lengths: Array, mask: Array,
    empty: float | None, return_indices: bool, dtype: object, index_dtype: object,
) -> Array:  # fmt: skip
    return reduce(
        x, op, offsets=offsets, starts=starts, lengths=lengths, mask=mask, empty=empty,
        return_indices=return_indices, dtype=dtype, index_dtype=index_dtype,
    )  # fmt: skip


def argmax_outputs(x: Shaped, offsets: Shaped | None, index_dtype: object) -> Outputs:
    """This is `argmin`'s rule too."""
    return ((reduced_shape(x, offsets), index_dtype),)


def argmax(
    x: Array,
    *,
    axis: int = -1,
    offsets: Array | None = None,
    starts: Array | None = None,
    lengths: Array | None = None,
    mask: Array | None = None,
    index_dtype: object = None,
    out: Array | None = None,
) -> Array:
    """Return the position in each segment of its first NaN, or else its first greatest element.

    -0 equals +0, and an empty segment gives -1. The arguments are those of `reduce`.
    """
    return _winners("argmax", x, axis, offsets, starts, lengths, mask, index_dtype, out)


def argmin(
    x: Array,
    *,
    axis: int = -1,
    offsets: Array | None = None,
    starts: Array | None = None,
    lengths: Array | None = None,
    mask: Array | None = None,
    index_dtype: object = None,
    out: Array | None = None,
) -> Array:
    """Return the position in each segment of its first NaN, or else its first least element.

    -0 equals +0, and an empty segment gives -1. The arguments are those of `reduce`.
    """
    return _winners("argmin", x, axis, offsets, starts, lengths, mask, index_dtype, out)


def _winners(
    function: str,
    x: Array,
    axis: int,
    offsets: Array | None,
    starts: Array | None,
    lengths: Array | None,
    mask: Array | None,
    index_dtype: object,
    out: Array | None,
) -> Array:
    arrays = framework_of(function, "x", x)
    if axis != -1:
        x, mask = _axis_last(function, x, mask, axis, arrays)
    dtype = index_type(function, index_dtype, arrays)
    if out is None:
        if offsets is not None:
            arrays.require_array(function, "offsets", offsets)
        (indices,) = arrays.empty(x, argmax_outputs(x, offsets, dtype))
    else:
        arrays.require_output(function, "out", out)
        if index_dtype is not None:
            require_type(function, "out", out, "index_dtype", dtype, arrays)
        indices = out
    fields = (
        "x", x, "out", indices, "offsets", offsets, "starts", starts, "lengths", lengths,
        "mask", mask,
    )  # fmt: skip
    run_into(function, fields, out, arrays)
    return indices


def _axis_last(
    function: str, x: Array, mask: Array | None, axis: int, arrays: Framework
) -> tuple[Array, Array | None]:
    axis = axis_of(function, x, axis)
    return arrays.move_last(x, axis), along_last(function, "mask", mask, x.ndim, axis, arrays)


def popcount_outputs(bitmaps: Shaped, total: bool) -> Outputs:
    shape = [*bitmaps.shape]
    return ((shape[:-2] if total else shape[:-2] + shape[-1:], "int64"),)


def popcount(
    bitmaps: Array,
    op: Literal["or", "and", "xor"] = "or",
    *,
    total: bool = False,
    dtype: object = None,
    out: Array | None = None,
) -> Array:
    """Fold the R rows of bitmaps, [..., R, B], and count each word's set bits, giving [..., B].

    bitmaps: any integer type. The sign bit is a bit like any other.
    total: adds up the B counts, giving [...].
    dtype: an integer type or float32; by default int64.
    out: an array for the counts.
    """
    arrays = framework_of("popcount", "bitmaps", bitmaps)
    if type(total) is not bool:
        total = as_flag("popcount", "total", total)
    counts = output_like("popcount", bitmaps, dtype, out, arrays, popcount_outputs(bitmaps, total))
    run_into("popcount", ("bitmaps", bitmaps, "op", op, "total", total, "out", counts), out, arrays)
    return counts
