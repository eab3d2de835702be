"""Top-k by a stable sort, and a comparison of any back end with it."""

import numpy as np

import rowfold
from backends import assert_untouched_around, guarded
from data import FLOATS, bits_of, limits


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


def in_index_order(values, indices):
    """Padding must already be last, and ids must not be negative."""
    assert (np.diff((indices < 0).astype(int), axis=-1) >= 0).all(), "padding is not at the end"
    places = np.argsort(indices.astype(np.uint64), axis=-1, kind="stable")
    return np.take_along_axis(values, places, -1), np.take_along_axis(indices, places, -1)


def run(backend, x, k, *, index_dtype=np.int64, out=None, **options):
    shape = x.shape[:-1] if options.get("offsets") is None else (len(options["offsets"]) - 1,)
    out = out or (guarded((*shape, k), x.dtype), guarded((*shape, k), index_dtype))
    backend.call(rowfold.topk, x, k, out=out, **options)
    for array in out:
        assert_untouched_around(array)
    return out


def check(backend, x, k, *, index_dtype=np.int64, out=None, note="", **options):
    """Asserts that the back end gives the reference's bits."""
    found = run(backend, x, k, index_dtype=index_dtype, out=out, **options)
    expected = reference(x, k, **options)
    if options.get("order") == "any":
        found, expected = in_index_order(*found), in_index_order(*expected)
    shown = {name: getattr(value, "shape", value) for name, value in options.items()}
    case = f"{note} {x.dtype}{list(x.shape)} k={k} {shown}"
    np.testing.assert_array_equal(found[1], expected[1], err_msg=case)
    np.testing.assert_array_equal(bits_of(found[0]), bits_of(expected[0]), err_msg=case)
