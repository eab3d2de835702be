"""What every family's checks share: guarded calls, refusals, error bounds and repeatability."""

import numpy as np
import pytest

import rowfold
from tests.support.backends import assert_untouched_around, assert_unwritten, each_of, guarded


def describe(*args, **options):
    def shown(value):
        if isinstance(value, np.ndarray):
            return f"{value.dtype}{list(value.shape)} by {value.strides}"
        return repr(value)

    return ", ".join([*map(shown, args), *(f"{name}={shown(v)}" for name, v in options.items())])


def assert_within(found, expected, case):
    with np.errstate(invalid="ignore"):
        found = found.astype(expected.low.dtype)
    right = (expected.low <= found) & (found <= expected.high)
    right |= (found != found) & (expected.low != expected.low)
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        pytest.fail(
            f"{np.sum(~right)} of {right.size} values are wrong. The first, at {at}, is "
            f"{found[at]}, not from {expected.low[at]} to {expected.high[at]}: {case}"
        )


def run(backend, function, *args, out, fault=None, **options):
    """Returns whether `out` holds a result. `fault` must match the report of bad index data."""
    if fault is None:
        backend.call(function, *args, out=out, **options)
    else:
        with pytest.raises(ValueError, match=f"^{function.__name__}: {fault}"):
            backend.call(function, *args, out=out, **options)
    is_refused = fault is not None and backend.device == "cpu"
    for array in each_of(out):
        (assert_unwritten if is_refused else assert_untouched_around)(array)
    return not is_refused


def assert_refused(backend, error, message, function, *args, out, **options):
    with pytest.raises(error, match=f"^{function.__name__}: {message}"):
        backend.call(function, *args, out=out, **options)
    for array in each_of(out):
        assert_unwritten(array)


def assert_repeats(backend, compute, case=""):
    """The arrays that `compute` returns have the same bits again, and at any thread count."""
    results = set()
    for threads in (0, 0, 1, 2, 3) if backend.device == "cpu" else (0, 0, 0):
        with rowfold.options(threads=threads):
            results.add(tuple(array.tobytes() for array in compute()))
    assert len(results) == 1, case


def assert_call_repeats(backend, function, *args, shape, dtype, **options):
    """For a function with one output, of that shape and type."""

    def compute():
        out = guarded(shape, dtype)
        run(backend, function, *args, out=out, **options)
        return [out]

    assert_repeats(backend, compute, describe(*args, **options))


def output_for(like, dtype, out):
    return guarded(like.shape, like.dtype if dtype is None else dtype) if out is None else out
