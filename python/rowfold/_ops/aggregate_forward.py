"""`aggregate` without a gradient, which both the public function and its gradient call."""

from .._arrays import Array, Shaped, segment_count
from .._fold import Op
from .._frameworks.base import Framework
from .arguments import run_into
from .fold import fold_arrays


def aggregated_shape(row_ptr: Shaped, x: Shaped) -> list[int]:
    shape = [*x.shape] or [0]
    shape[0] = segment_count(row_ptr)
    return shape


def aggregate_forward(
    row_ptr: Array, col_idx: Array | None, x: Array, op: Op, weights: Array | None,
    empty: float | None, return_indices: bool, dtype: object, index_dtype: object, out: object,
    arrays: Framework,
) -> tuple[Array, Array]:  # fmt: skip
    """Return the values, and the indices or None."""
    shape = aggregated_shape(row_ptr, x)
    values, indices = fold_arrays(
        "aggregate", x, op, shape, return_indices, dtype, index_dtype, out, arrays
    )
    fields = (
        "row_ptr", row_ptr, "col_idx", col_idx, "x", x, "op", op, "out", values, "indices", indices,
        "weights", weights, "empty", empty,
    )  # fmt: skip
    run_into("aggregate", fields, out, arrays)
    return values, indices
