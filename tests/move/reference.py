"""What a cache must hold after a write, worked out with NumPy."""

import numpy as np

from tests.support.bounds import rounded, working_type
from tests.support.data import raw


def per_token(numbers, tokens):
    """Positions or slots, whichever way they are given."""
    return np.int64(numbers) + (np.arange(tokens) if np.ndim(numbers) == 0 else 0)


def is_copied(heads, cache, scale):
    return heads.dtype == cache.dtype and scale == 1


@np.errstate(invalid="ignore", over="ignore")
def cache_after(cache, heads, slots, scale):
    """A new array. A bad slot gives what a GPU must: its token, or its whole run, is skipped."""
    if not is_copied(heads, cache, scale):
        working = working_type(heads.dtype, cache.dtype)
        product = heads.astype(working) * working(np.float32(1) / np.float32(scale))
        heads = rounded(product.astype(np.float64), cache.dtype).astype(cache.dtype)
    pages, page_size = cache.shape[:2]
    named = per_token(slots, len(heads))
    is_kept = (named >= 0) & (named < pages * page_size)
    if np.ndim(slots) == 0:
        is_kept &= is_kept.all()
    after = raw(cache).copy()
    after[np.divmod(named[is_kept], page_size)] = raw(heads)[is_kept]
    return after.view(cache.dtype)
