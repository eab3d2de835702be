"""Folding each row or segment to one value, or to the position of its winner."""

from ._arguments import (
    along_last,
    as_flag,
    axis_of,
    index_type,
    refuse_out,
    require_type,
    run_into,
    segment_count,
)
from ._fold import SELECTING, Op, Reduced, fold_later, fold_outputs
from ._framework import Array, Framework, framework_of
from ._selected import with_gradient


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
    mask: booleans shaped like x. An element is absent where it is false.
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
        import rowfold._reduce_gradient

        return rowfold._reduce_gradient.total(
            x, op, empty, dtype, index_dtype, offsets, starts, lengths, mask
        )

    shape = _segments_shape("reduce", x, offsets, arrays)
    values, indices = fold_outputs(
        "reduce", x, op, shape, return_indices or records_gradient, dtype, index_dtype, out, arrays
    )
    run_into("reduce", (x, op, values, indices, empty, offsets, starts, lengths, mask), out, arrays)
    if records_gradient:
        values = with_gradient(values[..., None], x, indices[..., None], offsets, starts)[..., 0]
    return Reduced(values, indices) if return_indices else values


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
        indices = arrays.empty(x, _segments_shape(function, x, offsets, arrays), dtype)[0]
    else:
        arrays.require_output(function, "out", out)
        if index_dtype is not None:
            require_type(function, "out", out, "index_dtype", dtype, arrays)
        indices = out
    run_into(function, (x, indices, offsets, starts, lengths, mask), out, arrays)
    return indices


def _axis_last(
    function: str, x: Array, mask: Array | None, axis: int, arrays: Framework
) -> tuple[Array, Array | None]:
    axis = axis_of(function, x, axis)
    return arrays.move_last(x, axis), along_last(function, "mask", mask, x.ndim, axis, arrays)


def _segments_shape(function: str, x: Array, offsets: Array | None, arrays: Framework) -> list[int]:
    if offsets is None:
        return [*x.shape][:-1]
    return [segment_count(function, "offsets", offsets, arrays)]
