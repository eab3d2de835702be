"""What rope and qkv_prepare must give, worked out with NumPy in a wider type.

A result is right if it is the one rounding of a value that is near the exact one."""

import numpy as np

from tests.move.reference import per_token
from tests.norm.reference import normalised
from tests.support.bounds import Near, exactly, unit_of, working_type

#: Of |x| + |y| for a pair (x, y), so a sine near a half turn needs only absolute accuracy.
TURN_ROUNDINGS = 8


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
