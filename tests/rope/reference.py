"""What norms, rotations and cache writes must give, worked out with NumPy in a wider type.

A result is right if it is the one rounding of a value that is near the exact one."""

from typing import NamedTuple

import numpy as np

from tests.reduce.reference import MOST_ROUNDINGS, Expected, rounded

#: The root halves the error of the blocked sum. The mean, the root and two products add the rest.
NORM_ROUNDINGS = MOST_ROUNDINGS // 2 + 8

#: Of |x| + |y| for a pair (x, y), so a sine near a half turn needs only absolute accuracy.
TURN_ROUNDINGS = 8


class Near(NamedTuple):
    """Exact values, and how far from them the working type may stray."""

    values: np.ndarray
    slack: np.ndarray

    @np.errstate(invalid="ignore")
    def stored_as(self, dtype):
        slack = np.where(np.isfinite(self.values), self.slack, 0)
        return Expected(*(rounded(self.values + way * slack, dtype) for way in (-1, 1)), None)


def working_type(*dtypes):
    return np.float64 if np.float64 in dtypes else np.float32


def unit_of(working):
    return np.finfo(working).eps / 2


@np.errstate(invalid="ignore")
def exactly(array, working):
    wide = array.astype(np.float64).astype(np.longdouble if working == np.float64 else np.float64)
    return Near(wide, np.zeros_like(wide))


@np.errstate(invalid="ignore", divide="ignore")
def normalised(x, weight, eps, working):
    values = exactly(x, working).values
    values /= np.sqrt((values**2).sum(-1, keepdims=True) / max(x.shape[-1], 1) + eps)
    if weight is not None:
        values *= weight.astype(np.float64)
    return Near(values, NORM_ROUNDINGS * unit_of(working) * abs(values))


@np.errstate(invalid="ignore")
def rms_norm(x, weight, residual, dtype, eps=1e-6):
    """One `Expected` for each output."""
    if residual is None:
        return (normalised(x, weight, eps, working_type(x.dtype, dtype)).stored_as(dtype),)
    working = working_type(x.dtype, residual.dtype, dtype)
    total = x.astype(working) + residual.astype(working)
    return (
        normalised(total, weight, eps, working).stored_as(dtype),
        exactly(total, working).stored_as(residual.dtype),
    )


def per_token(numbers, tokens):
    """Positions or slots, whichever way they are given."""
    return np.int64(numbers) + (np.arange(tokens) if np.ndim(numbers) == 0 else 0)


@np.errstate(invalid="ignore")
def turned(heads, positions, inv_freq, interleaved, working):
    values, slack = heads.values.copy(), heads.slack.copy()
    positions, pairs = per_token(positions, len(values)), np.arange(len(inv_freq))
    angles = positions.astype(np.float32)[:, None, None] * inv_freq.astype(np.float32)
    cosines, sines = np.cos(angles.astype(values.dtype)), np.sin(angles.astype(values.dtype))
    firsts, seconds = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    x, y = values[..., firsts], values[..., seconds]
    values[..., firsts], values[..., seconds] = x * cosines - y * sines, y * cosines + x * sines
    inherited = slack[..., firsts] + slack[..., seconds]
    own = TURN_ROUNDINGS * unit_of(working) * (abs(x) + abs(y))
    slack[..., firsts] = slack[..., seconds] = inherited + own
    return Near(values, slack)


def prepared(x, positions, inv_freq, weight=None, eps=1e-6, interleaved=False):
    """Heads, normalised if they have a weight and then turned if there are frequencies."""
    working = working_type(x.dtype)
    heads = exactly(x, working) if weight is None else normalised(x, weight, eps, working)
    if inv_freq is not None:
        heads = turned(heads, positions, inv_freq, interleaved, working)
    return heads.stored_as(x.dtype)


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


def raw(array):
    """A view whose elements, of any size, are copied and compared as bytes."""
    return array.view(f"V{array.itemsize}")
