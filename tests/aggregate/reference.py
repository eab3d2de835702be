"""What aggregate must return, worked out with NumPy.

Bad index data gives what a GPU must: an empty segment, or a skipped edge."""

import numpy as np

from tests.reduce.reference import expand, fold, result_type


def aggregate(row_ptr, col_idx, x, op, *, weights=None, empty=None, dtype=None):
    col_idx = np.arange(len(x)) if col_idx is None else col_idx
    owners, positions = expand(row_ptr[:-1], row_ptr[1:], len(col_idx))
    edges = row_ptr[owners] + positions
    in_range = (col_idx[edges] >= 0) & (col_idx[edges] < len(x))
    owners, edges = owners[in_range], edges[in_range]
    counts = np.bincount(owners, minlength=len(row_ptr) - 1)
    elements = x[col_idx[edges]].reshape(len(edges), int(np.prod(x.shape[1:])))
    weights = None if weights is None else weights[edges]
    expected = fold(elements, edges, counts, op, result_type(x, op, dtype), empty, weights)
    return expected.reshape((len(counts), *x.shape[1:]))
