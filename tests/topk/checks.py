"""Runs top-k on a back end, into guarded outputs, and compares it with the reference."""

import numpy as np

import rowfold
from tests.support.backends import OLDER_GPUS, UNFORCED, assert_untouched_around, forced, guarded
from tests.support.data import bits_of
from tests.topk.reference import reference

TOPK_BACKENDS = [
    *UNFORCED,
    *forced("lane", "warp", "block", "cluster", "grid", "ragged", "sieve"),
    *forced("copy", "pairs", "radix"),
    *forced("block", "grid", chip="sm_80"),
    *OLDER_GPUS,
]

ORDERS = ["value", "index", "any"]

#: Every order, direction and tie rule, in a cycle in which neighbours differ.
RULES = [
    {"order": ORDERS[i % 3], "largest": i % 4 < 2, "ties": ["first", "last"][i % 2]}
    for i in range(12)
]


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
