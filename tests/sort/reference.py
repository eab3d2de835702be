"""What sort must give, by NumPy's stable sort."""

from itertools import pairwise

import numpy as np

from tests.support.data import FLOATS, bits_of


def stable_order(x, descending):
    """Along the last axis. NumPy puts NaN last, and equates the zeros."""
    with np.errstate(invalid="ignore"):
        comparable = x.astype(np.float64) if x.dtype in FLOATS else x
    if not descending:
        return np.argsort(comparable, kind="stable")
    return x.shape[-1] - 1 - np.argsort(comparable[..., ::-1], kind="stable")[..., ::-1]


def reference(x, *, axis=-1, descending=False, offsets=None):
    """The values' bits, and the indices."""
    if offsets is None:
        indices = np.moveaxis(stable_order(np.moveaxis(x, axis, -1), descending), -1, axis)
        return np.take_along_axis(bits_of(x), indices, axis), indices
    bits, indices = bits_of(x).copy(), np.full(x.shape, -1)
    for start, end in pairwise(offsets.tolist()):
        if start < end:
            indices[start:end] = stable_order(x[start:end], descending)
            bits[start:end] = bits[start:end][indices[start:end]]
    return bits, indices
