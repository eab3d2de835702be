"""Counting the set bits of folded bitmaps."""

from typing import Literal

from ._arguments import as_flag, run_into
from ._fold import fold_outputs
from ._framework import Array, framework_of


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
    shape = [*bitmaps.shape]
    shape = shape[:-2] if total else shape[:-2] + shape[-1:]
    if dtype is None and out is None:
        dtype = "int64"
    counts, _ = fold_outputs("popcount", bitmaps, op, shape, False, dtype, None, out, arrays)
    run_into("popcount", (bitmaps, op, total, counts), out, arrays)
    return counts
