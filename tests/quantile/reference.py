"""What quantile must give, by a sort."""

import math

import numpy as np

from tests.support.data import FLOATS, bits_of
from tests.topk.reference import windows

METHODS = ["linear", "lower", "higher", "nearest", "midpoint"]


def result_type(dtype, method):
    widens = dtype not in FLOATS and method in ("linear", "midpoint")
    return np.dtype(np.float64) if widens else dtype


def rounded(value, dtype):
    """ml_dtypes rounds a float64 by way of float32, so that step must round to odd."""
    if dtype.itemsize >= 4 or not math.isfinite(value):
        return dtype.type(value)
    single = np.float32(value)
    if float(single) != value and not bits_of(single) & 1:
        single = np.nextafter(single, np.float32(math.copysign(math.inf, value - float(single))))
    return dtype.type(single)


def between(low, high, weight):
    if math.isinf(low) or math.isinf(high):
        return low + high
    gap = float(high - low)  # of Python integers it is exact until here
    if math.isinf(gap):
        return low * (1 - weight) + high * weight
    return low + gap * weight if weight < 0.5 else high - gap * (1 - weight)


def of_sorted(elements, q, method):
    dtype, rank = result_type(elements.dtype, method), q * (len(elements) - 1)
    picks = {"lower": math.floor, "higher": math.ceil, "nearest": round}
    if method in picks:
        return elements[picks[method](rank)]
    low, high = elements[math.floor(rank)], elements[math.ceil(rank)]
    if low.tobytes() == high.tobytes():
        return dtype.type(low)
    number = float if elements.dtype in FLOATS else int
    return rounded(
        between(number(low), number(high), rank % 1 if method == "linear" else 0.5), dtype
    )


def ascending(elements):
    """-0 goes before +0. The result is None if there is a NaN."""
    if elements.dtype not in FLOATS:
        return np.sort(elements)
    with np.errstate(invalid="ignore"):
        wide = np.sort(elements.astype(np.promote_types(elements.dtype, np.float32)))
    if np.isnan(wide[-1]):
        return None
    zeros = np.flatnonzero(wide == 0)
    wide[zeros] = 0
    wide[zeros[: np.count_nonzero(np.signbit(elements[elements == 0]))]] = -0.0
    return wide.astype(elements.dtype)


def reference(
    x, q, *, method="linear", offsets=None, starts=None, lengths=None, mask=None, empty=None
):
    shape, parts = windows(x, offsets, starts, lengths)
    dtype, numbers = result_type(x.dtype, method), np.atleast_1d(q).tolist()
    if empty is None:
        empty = np.nan if dtype in FLOATS else 0
    result = np.full((*shape, len(numbers)), empty, dtype)
    for row, part in parts:
        elements = x[part] if mask is None else x[part][np.broadcast_to(mask, x.shape)[part]]
        if len(elements) > 0:
            elements = ascending(elements)
            for index, number in enumerate(numbers):
                found = np.nan if elements is None else of_sorted(elements, number, method)
                result[(*row, index)] = found
    return np.moveaxis(result, -1, 0) if np.ndim(q) else result[..., 0]
