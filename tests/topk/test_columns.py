"""Rows that are neighbouring columns in memory, as down any axis but the last."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.support import data
from tests.support.backends import UNFORCED, fixture_over, forced, guarded
from tests.topk.checks import RULES, check

backend = fixture_over(
    [*UNFORCED, *forced("lane", "warp", "sieve"), *forced("warp", "sieve", chip="sm_75")]
)


def columns(kind, shape, dtype, rng):
    """The last axis has the longer stride of the last two."""
    *outer, count, length = shape
    return data.make(kind, (*outer, length, count), dtype, rng).swapaxes(-1, -2)


def check_into_columns(backend, x, k, **options):
    shape = (*x.shape[:-2], k, x.shape[-2])
    out = tuple(guarded(shape, dtype).swapaxes(-1, -2) for dtype in (x.dtype, np.int32))
    check(backend, x, k, out=out, **options)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8, np.float64], ids=str)
def test_any_number_of_neighbours(backend, dtype):
    rng, rules = np.random.default_rng(0), itertools.cycle(RULES)
    shapes = [(2, 9001), (5, 3, 1500), (3, 13, 700), (75, 2100), (2, 300, 97)]
    for shape, kind, k in itertools.product(shapes, ("normal", "few"), (1, 4, 13)):
        check_into_columns(backend, columns(kind, shape, dtype, rng), k, **next(rules))


@pytest.mark.parametrize("k", [3, 40])
def test_each_column_has_its_own_window_mask_and_k(backend, k):
    rng = np.random.default_rng(1)
    x = columns("narrow", (37, 3000), np.float32, rng)
    starts = rng.integers(0, 900, 37)
    for rule in RULES[:4]:
        check_into_columns(
            backend,
            x,
            k,
            starts=starts,
            lengths=rng.integers(0, 3001 - starts),
            mask=rng.random(x.shape) < 0.6,
            row_k=rng.integers(0, k + 2, 37),
            **rule,
        )


@pytest.mark.parametrize("kind", ["normal", "equal", "ascending"])
@pytest.mark.parametrize(("shape", "k"), [((300, 4000), 500), ((13, 90000), 11000)])
def test_many_results_of_long_columns(backend, shape, k, kind):
    x = np.asfortranarray(data.make(kind, shape, np.float32, np.random.default_rng(2)))
    for rule in RULES[:3]:
        check_into_columns(backend, x, k, **rule)
