"""What reduce and popcount must return, worked out with NumPy.

Bad index data gives what a GPU must: an empty segment."""

import numpy as np

from tests.support.bounds import MOST_ROUNDINGS, Expected, rounded
from tests.support.data import FLOATS, INTEGERS, bits_of, limits

UFUNCS = {
    "max": np.maximum,
    "min": np.minimum,
    "sum": np.add,
    "mean": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def result_type(x, op, dtype=None):
    if dtype is None and x.dtype in INTEGERS:
        dtype = {"sum": np.int64, "mean": np.float64}.get(op)
    return x.dtype if dtype is None else np.dtype(dtype)


def empty_value(op, x_dtype, dtype, empty):
    if empty is None and op in ("max", "min"):
        return limits(dtype)[op == "min"]
    if empty is None and op == "and":
        empty = int(~np.zeros((), dtype if dtype in INTEGERS else x_dtype))
    if empty is None or dtype in INTEGERS:
        return int(empty or 0)
    return limits(dtype)[empty > 0] if abs(empty) == np.inf else rounded(np.float64(empty), dtype)


def sum_bounds(terms, firsts, counts, working, inexact_terms, is_mean):
    """The least and greatest that adding in the working type may give, before the store."""
    unit = np.finfo(working).eps / 2
    terms = terms.astype(np.longdouble if working == np.float64 else np.float64)
    total, magnitude = np.add.reduceat(terms, firsts), np.add.reduceat(abs(terms), firsts)
    roundings = np.minimum(counts - 1, MOST_ROUNDINGS) + inexact_terms
    if (terms == np.rint(terms)).all():
        roundings = np.where(magnitude * unit <= 1, 0, roundings)  # every partial sum is exact
    slack = roundings * magnitude * unit
    if is_mean:  # the count, or its reciprocal, and the quotient are rounded
        total, slack = total / counts, (slack + 2 * (abs(total) + slack) * unit) / counts
    slack = np.where(np.isfinite(total), slack, 0)
    return total - slack, total + slack


def first_winners(terms, best, labels, firsts, counts):
    wins = (terms == best.repeat(counts, axis=0)) | (terms != terms)
    return np.minimum.reduceat(np.where(wins, labels[:, None], np.iinfo(np.int64).max), firsts)


@np.errstate(invalid="ignore", over="ignore")
def fold(elements, labels, counts, op, dtype, empty, weights=None):
    """Folds `elements`, [sum(counts), width], in runs of `counts`. An index is a winner's label."""
    working = np.float64 if np.float64 in (elements.dtype, dtype) else np.float32
    is_integer = elements.dtype in INTEGERS
    terms = elements.astype(f"{elements.dtype.kind}8" if is_integer else working)
    if weights is not None:
        terms *= weights.astype(terms.dtype)[:, None]

    shape, filled = (len(counts), terms.shape[1]), counts > 0
    firsts, counts = (np.cumsum(counts) - counts)[filled], counts[filled]
    nothing = empty_value(op, elements.dtype, dtype, empty)
    low, high = (np.full(shape, nothing, np.float64 if dtype in FLOATS else dtype) for _ in "lh")
    indices = np.full(shape, -1)

    if dtype in FLOATS and op in ("sum", "mean"):
        inexact_terms = is_integer or weights is not None
        bounds = sum_bounds(terms, firsts, counts[:, None], working, inexact_terms, op == "mean")
        low[filled], high[filled] = (rounded(bound, dtype) for bound in bounds)
        return Expected(low, high, indices)

    folded = UFUNCS[op].reduceat(terms, firsts)
    if op in ("max", "min"):
        indices[filled] = first_winners(terms, folded, labels, firsts, counts)
    is_selected = weights is None and dtype == elements.dtype
    if dtype in FLOATS and not is_selected:
        folded = rounded(folded.astype(np.longdouble), dtype)
    low[filled] = high[filled] = folded.astype(low.dtype)
    return Expected(low, high, indices)


def expand(starts, ends, limit):
    """For each element of each window, the window's number and the element's place in it."""
    starts, ends = starts.astype(np.int64).ravel(), ends.astype(np.int64).ravel()
    counts = np.where((starts >= 0) & (starts <= ends) & (ends <= limit), ends - starts, 0)
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def reduce(
    x, op, *, axis=-1, offsets=None, starts=None, lengths=None, mask=None, empty=None, dtype=None
):
    mask = None if mask is None else np.broadcast_to(mask, x.shape)
    x = np.moveaxis(x, axis, -1)
    length = x.shape[-1]
    if offsets is not None:
        starts, ends = offsets[:-1], offsets[1:]
    else:
        starts = np.zeros(x.shape[:-1], int) if starts is None else starts.astype(np.int64)
        ends = np.full(x.shape[:-1], length) if lengths is None else starts + lengths
    owners, positions = expand(starts, ends, length)
    places = starts.ravel()[owners] + positions + (owners * length if offsets is None else 0)
    if mask is not None:
        present = np.moveaxis(mask, axis, -1).ravel()[places]
        owners, positions, places = owners[present], positions[present], places[present]
    counts = np.bincount(owners, minlength=starts.size)
    expected = fold(
        x.ravel()[places, None], positions, counts, op, result_type(x, op, dtype), empty
    )
    return expected.reshape(starts.shape)


def popcount(bitmaps, op, *, total=False, dtype=np.int64):
    words = UFUNCS[op].reduce(bits_of(bitmaps), axis=-2, dtype=f"u{bitmaps.itemsize}")
    counts = sum((words >> bit & 1).astype(np.int64) for bit in range(8 * words.itemsize))
    return np.asarray(counts.sum(-1) if total else counts).astype(dtype)
