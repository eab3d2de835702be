"""What top-k must give, by a stable sort."""

import numpy as np

from tests.support.data import FLOATS, bits_of, limits


def best_positions(elements, largest, ties):
    """All positions, best first. np.unique puts NaN last as one value, and equates the zeros."""
    with np.errstate(invalid="ignore"):
        comparable = elements.astype(np.float64) if elements.dtype in FLOATS else elements
    levels = np.unique(comparable, return_inverse=True)[1]
    levels = -levels if largest else levels
    if ties == "first":
        return np.argsort(levels, kind="stable")
    return len(levels) - 1 - np.argsort(levels[::-1], kind="stable")


def windows(x, offsets, starts, lengths):
    """The shape of the segments, and for each its index and the part of x that it covers."""
    if offsets is not None:
        count = len(offsets) - 1
        return (count,), [((i,), slice(offsets[i], offsets[i + 1])) for i in range(count)]
    parts = []
    for row in np.ndindex(x.shape[:-1]):
        start = 0 if starts is None else int(starts[row])
        end = None if lengths is None else start + int(lengths[row])
        parts.append((row, (*row, slice(start, end))))
    return x.shape[:-1], parts


def reference(
    x, k, *, largest=True, order="value", ties="first", offsets=None, starts=None, lengths=None,
    mask=None, row_k=None, ids=None,
):  # fmt: skip
    mask, ids = (None if each is None else np.broadcast_to(each, x.shape) for each in (mask, ids))
    shape, parts = windows(x, offsets, starts, lengths)
    values = np.full((*shape, k), limits(x.dtype)[not largest], x.dtype)
    indices = np.full((*shape, k), -1, np.int64)
    for row, part in parts:
        elements = x[part]
        present = np.arange(len(elements)) if mask is None else np.flatnonzero(mask[part])
        wanted = k if row_k is None else min(k, row_k[row])
        positions = present[best_positions(elements[present], largest, ties)[:wanted]]
        positions = positions if order == "value" else np.sort(positions)
        bits_of(values)[row][: len(positions)] = bits_of(elements)[positions]
        indices[row][: len(positions)] = positions if ids is None else ids[part][positions]
    return values, indices
