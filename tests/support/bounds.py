"""The range in which a rounded result may lie, for the families' references."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

#: Adding n terms in any order errs by at most n - 1 roundings of the sum of their magnitudes. A
#: blocked sum must stay within this many, however long it is.
MOST_ROUNDINGS = 32


class Expected(NamedTuple):
    """A value is right if it lies from `low` to `high`, or if it and they are NaN."""

    low: np.ndarray
    high: np.ndarray
    indices: np.ndarray

    def reshape(self, shape):
        return Expected(*(array.reshape(shape) for array in self))


def rounded(values, dtype):
    """Stored in a float type and read back as float64. NumPy's own casts may round twice."""
    facts = ml_dtypes.finfo(dtype)
    largest = float(facts.max)
    last_place = np.maximum(np.frexp(values)[1] - 1, facts.minexp) - facts.nmant
    values = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place)
    if dtype.itemsize == 1:
        return np.clip(values, -largest, largest).astype(np.float64)
    return np.where(abs(values) > largest, np.copysign(np.inf, values), values).astype(np.float64)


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
