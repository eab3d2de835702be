"""Data for a decoder's layers, and checked calls that may write in place or to a cache."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import rowfold
from tests.support import data
from tests.support.backends import OLDER_GPUS, UNFORCED, Mirror, each_of, owner_of
from tests.support.data import raw
from tests.support.libraries import converted

F32, BF16, F16, F64, E4M3, E5M2 = data.FLOATS


#: Older GPUs narrow to bfloat16 and fp8 without the instructions for it.
EVERY_CHIP = [*UNFORCED, *OLDER_GPUS]


#: Each gives an equal array with other strides, among NaNs where it has gaps.
LAYOUTS = {
    "padded": lambda a: data.surrounded(a, np.nan, lead=8),
    "misaligned": lambda a: data.surrounded(a, np.nan, lead=1, trail=15),
    "odd pitch": lambda a: data.surrounded(a, np.nan, lead=0, trail=3),
    "stepped": lambda a: data.surrounded(a[..., None], np.nan, lead=0, trail=1)[..., 0],
    "column-major": lambda a: a.T.copy().T,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
}


def normal(shape, dtype, rng):
    return data.make("normal", shape, dtype, rng)


def every_magnitude(shape, dtype):
    """A stack of such arrays: zeros, and then from the least subnormal to the greatest number."""
    facts, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    exponents = np.linspace(facts.minexp - facts.nmant, facts.maxexp - 1, 140).astype(int)
    signs = rng.choice([-1, 1], (len(exponents), *shape))
    x = np.ldexp((signs * rng.uniform(1, 1.99, signs.shape)).T, exponents).T
    return np.concatenate([np.zeros((1, *shape)), x]).astype(dtype)


def arrays_among(args, options):
    values = [item for value in (*args, *options.values()) for item in each_of(value)]
    return [value for value in values if isinstance(value, np.ndarray)]


def call_on_gpu(function, args, options):
    """Views of one array stay views of one, unless a negative stride calls for CuPy."""
    with_cupy = any(stride < 0 for a in arrays_among(args, options) for stride in a.strides)
    mirrors = {}

    def moved(array):
        own = Mirror(array, with_cupy)
        first, view = mirrors.setdefault(id(owner_of(array)), own), own.view
        if first is own or array.size == 0:
            return view
        elements = first.memory.view(view.dtype)
        return elements.as_strided(view.shape, view.stride(), view.storage_offset())

    try:
        function(*converted(args, moved), **{n: converted(v, moved) for n, v in options.items()})
        rowfold.check()
    finally:
        for mirror in mirrors.values():
            mirror.copy_back()


@contextlib.contextmanager
def writing_only(written, arrays):
    """Of the allocations under `arrays`, no byte outside the `written` views may change."""
    before = [owner_of(array).tobytes() for array in arrays]
    old = [raw(view).copy() for view in written]
    yield
    new = [raw(view).copy() for view in written]
    for view, elements in zip(written, old, strict=True):
        raw(view)[...] = elements
    is_kept = before == [owner_of(array).tobytes() for array in arrays]
    assert is_kept, "bytes outside the outputs were written"
    for view, elements in zip(written, new, strict=True):
        raw(view)[...] = elements


def call(backend, function, args, options):
    with rowfold.options(instruction_set=backend.instruction_set, strategy=backend.strategy):
        if backend.device == "cpu":
            function(*args, **options)
        else:
            call_on_gpu(function, args, options)


def assert_refused(backend, error, message, function, *args, **options):
    """Nothing may be written, to an output or to a cache."""
    with (
        writing_only([], arrays_among(args, options)),
        pytest.raises(error, match=f"^{function.__name__}: {message}"),
    ):
        call(backend, function, args, options)


def run(backend, function, *args, written, fault=None, **options):
    """Returns whether `written` holds results. `fault` must match the report of bad index data."""
    if fault is not None and backend.device == "cpu":
        assert_refused(backend, ValueError, fault, function, *args, **options)
        return False
    reported = contextlib.nullcontext()
    if fault is not None:
        reported = pytest.raises(ValueError, match=f"^{function.__name__}: {fault}")
    with writing_only(written, arrays_among(args, options)), reported:
        call(backend, function, args, options)
    return True


def assert_same_bits(found, expected, case="", *, but_for_nans=False):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case
    same = raw(found) == raw(expected)
    if but_for_nans:
        with np.errstate(invalid="ignore"):
            same |= np.isnan(found) & np.isnan(expected)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        pytest.fail(
            f"{np.sum(~same)} of {same.size} elements differ. The first, at {at}, is "
            f"{found[at]} {raw(found)[at]}, not {expected[at]} {raw(expected)[at]}: {case}"
        )
