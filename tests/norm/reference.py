"""What rms_norm must give, worked out with NumPy in a wider type.

A result is right if it is the one rounding of a value that is near the exact one."""

import numpy as np

from tests.support.bounds import MOST_ROUNDINGS, Near, exactly, unit_of, working_type

#: The root halves the error of the blocked sum. The mean, the root and two products add the rest.
NORM_ROUNDINGS = MOST_ROUNDINGS // 2 + 8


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
