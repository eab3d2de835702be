"""Runs sort on a back end, into guarded outputs, and compares it with the reference."""

import numpy as np

import rowfold
from tests.sort.reference import reference
from tests.support.backends import guarded
from tests.support.checks import describe, run
from tests.support.data import bits_of


def check(backend, x, *, index_dtype=np.int64, out=None, note="", **options):
    """Asserts that the back end gives the reference's bits. Without `index_dtype`, no indices."""
    if out is None:
        values = guarded(x.shape, x.dtype)
        out = values if index_dtype is None else (values, guarded(x.shape, index_dtype))
    has_indices = isinstance(out, tuple)
    run(backend, rowfold.sort, x, out=out, return_indices=has_indices, **options)
    bits, indices = reference(x, **options)
    case = f"{note} {describe(x, **options)}"
    if has_indices:
        np.testing.assert_array_equal(out[1], indices, err_msg=case)
    np.testing.assert_array_equal(bits_of(out[0] if has_indices else out), bits, err_msg=case)
    return out
