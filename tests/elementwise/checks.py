"""Runs element-wise arithmetic on a back end, into guarded outputs, and compares it with what NumPy
makes of the same rules."""

import numpy as np
import pytest

import rowfold
from tests.support.backends import UNFORCED, forced
from tests.support.bounds import Expected, rounded
from tests.support.checks import assert_within, describe, output_for, run
from tests.support.data import INTEGERS, bits_of

# Unforced, a thread takes one pack of a small input, and several only of a large one.
MAP_BACKENDS = [*UNFORCED, *forced("rows,turns=4", "rows,turns=2,threads=32")]


#: In units of the working type's epsilon: 2 each for an exponential and a quotient that are not
#: correctly rounded, and a half each for a sum and two products.
SILU_ERROR = 5.5


def needs_float64(operand):
    if isinstance(operand, np.ndarray):
        return operand.dtype == np.float64
    return 0 < abs(operand) < 2.0**-126 or float(np.finfo(np.float32).max) < abs(operand) < np.inf


def working_type(*operands):
    return np.dtype(np.float64 if any(map(needs_float64, operands)) else np.float32)


def stored(values, dtype):
    return rounded(np.asarray(values, np.float64), dtype).astype(dtype)


def assert_same(found, expected, case):
    """Bit for bit, but for a NaN's sign and payload."""
    expected = np.asarray(expected)
    wrong = bits_of(found) != bits_of(expected)
    with np.errstate(invalid="ignore"):
        wrong &= (found == found) | (expected == expected)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        pytest.fail(
            f"{wrong.sum()} of {wrong.size} values are wrong. The first, at {at}, is "
            f"{found[at]!r}, not {expected[at]!r}: {case}"
        )


def check_convert(backend, x, dtype=None, *, out=None, **options):
    """Asserts that the back end agrees with the reference, and returns what it wrote."""
    out = output_for(x, dtype, out)
    work = working_type(x, out, options.get("scale", 1))
    with np.errstate(all="ignore"):
        expected = stored(x.astype(work) * work.type(options.get("scale", 1)), out.dtype)
    run(backend, rowfold.convert, x, out.dtype.name, out=out, **options)
    assert_same(out, expected, f"convert({describe(x, out=out, **options)})")
    return out


def check_add(backend, a, b, dtype=None, *, out=None):
    out = output_for(a, dtype, out)
    with np.errstate(all="ignore"):
        if a.dtype in INTEGERS:
            term = b.astype(np.uint64) if isinstance(b, np.ndarray) else np.uint64(int(b) % 2**64)
            expected = (a.astype(np.uint64) + term).astype(out.dtype)
        else:
            work = working_type(a, b, out)
            expected = stored(a.astype(work) + np.asarray(b).astype(work), out.dtype)
    run(backend, rowfold.add, a, b, out=out)
    assert_same(out, expected, f"add({describe(a, b, out=out)})")
    return out


def silu_mul_bounds(gate, up, out):
    """The least and greatest that may be stored, for a finite `up`."""
    work = working_type(gate, up, out)
    facts = np.finfo(work)
    gate, up = (x.astype(np.longdouble if work == np.float64 else np.float64) for x in (gate, up))
    gate = np.maximum(gate, -20000)  # where the result is 0 in any type
    exact = gate / (1 + np.exp(-gate)) * up
    depth = np.clip(-gate, 0, 1000)
    error = abs(exact) * facts.eps * SILU_ERROR
    # An exponential or a quotient that is subnormal has lost bits before it is multiplied.
    error += 2 * (1 + depth) * abs(up) * facts.smallest_subnormal
    error = np.where(np.isfinite(exact), error, 0)
    low, high = (rounded(rounded(exact + e, work), out.dtype) for e in (-error, error))
    return Expected(low, high, None)


def check_silu_mul(backend, gate, up, dtype=None, *, out=None):
    out = output_for(gate, dtype, out)
    with np.errstate(all="ignore"):
        expected = silu_mul_bounds(gate, up, out)
    run(backend, rowfold.silu_mul, gate, up, out=out)
    assert_within(out, expected, f"silu_mul({describe(gate, up, out=out)})")
    return out
