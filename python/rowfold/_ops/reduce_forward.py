"""`reduce` without a gradient, which both the public function and its derivatives call."""

from .._arrays import Array, Shaped, segment_count
from .._fold import Op
from .._frameworks.base import Framework
from .arguments import run_into
from .fold import fold_arrays


def reduced_shape(x: Shaped, offsets: Shaped | None) -> list[int]:
    return [*x.shape][:-1] if offsets is None else [segment_count(offsets)]


def reduce_forward(
    x: Array, op: Op, offsets: Array | None, starts: Array | None, lengths: Array | None,
    mask: Array | None, empty: float | None, return_indices: bool, dtype: object,
    index_dtype: object, out: object, arrays: Framework,
) -> tuple[Array, Array]:  # fmt: skip
    """Fold along the last axis, and return the values and the indices or None."""
    if offsets is not None:
        arrays.require_array("reduce", "offsets", offsets)
    values, indices = fold_arrays(
        "reduce", x, op, reduced_shape(x, offsets), return_indices, dtype, index_dtype, out, arrays
    )
    fields = (
        "x", x, "op", op, "out", values, "indices", indices, "empty", empty, "offsets", offsets,
        "starts", starts, "lengths", lengths, "mask", mask,
    )  # fmt: skip
    run_into("reduce", fields, out, arrays)
    return values, indices
