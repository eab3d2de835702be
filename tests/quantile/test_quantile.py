"""What quantile returns, on every back end and forced strategy."""

import numpy as np
import pytest

from tests.quantile.checks import DECILES, QUANTILE_BACKENDS, assert_same_bits, check, run
from tests.quantile.reference import METHODS, reference, result_type
from tests.support.backends import fixture_over
from tests.support.data import (
    FLOATS,
    INTEGERS,
    KINDS,
    TYPES,
    VIEWS,
    floats,
    limits,
    make,
    power_law_offsets,
    surrounded,
)

backend = fixture_over(QUANTILE_BACKENDS)

inf, nan = np.inf, np.nan
SPREAD = [0.75, 0, 0.5, 1, 0.013, 0.5, 0.501]


def without_nans(x):
    return np.where(np.isnan(x), x.dtype.type(1), x) if x.dtype in FLOATS else x


def of_every_kind(length, dtype, rng):
    return without_nans(np.stack([make(kind, length, dtype, rng) for kind in KINDS]))


def test_the_worked_cases(backend):
    x = np.arange(129, dtype=np.float32)
    x[:6] = -nan
    assert run(backend, x, 0.5, mask=~np.isnan(x)) == 67
    assert np.isnan(run(backend, x, 0.5))
    assert run(backend, floats(inf, 5, 4), 0.5) == 5
    assert run(backend, floats(0, inf), [0.4, 0.6]).tolist() == [inf, inf]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_finite_data_gives_what_numpy_does(unforced_backend, dtype):
    rng = np.random.default_rng(1)
    for length in (1, 2, 6, 101, 1500):
        x = make("normal", (3, length), dtype, rng)
        for method in METHODS:
            found = run(unforced_backend, x, SPREAD, method=method)
            wide = x.astype(np.float64) if result_type(dtype, method) in FLOATS else x
            expected = np.quantile(wide, SPREAD, axis=-1, method=method)
            np.testing.assert_array_equal(found, expected.astype(result_type(dtype, method)))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_and_kind_of_data(backend, dtype):
    rng = np.random.default_rng(2)
    for length, method in ((30, "nearest"), (1100, "midpoint"), (9001, "linear")):
        x = of_every_kind(length, dtype, rng)
        check(backend, x, 0.5, method=method)
        check(backend, x, SPREAD, method=method)


def test_every_length_around_a_power_of_two(backend):
    rng = np.random.default_rng(3)
    for length in sorted({2**bits + step for bits in range(15) for step in (-1, 0, 1)}):
        x = surrounded(make("normal", (5, length), np.float32, rng), nan)
        check(backend, x, 0.3)
        check(backend, x, [0, 0.5, 1])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_one_nan_of_either_sign_gives_nan_in_its_row_alone(backend, dtype):
    for length in (7, 700, 70_000):
        x = make("normal", (4, length), dtype, np.random.default_rng(4))
        x[0, 0], x[2, -1], x[3, length // 3] = nan, -nan, -nan
        found = run(backend, x, [0, 1], method="lower")
        assert np.isnan(found).tolist() == [[True, False, True, True]] * 2
        check(backend, x, 0.5, mask=~np.isnan(x))


def test_only_opposite_infinities_give_nan(backend):
    x = np.array([[-inf, 1], [1, inf], [inf, inf], [-inf, -inf], [-inf, inf]])
    for method in ("linear", "midpoint"):
        expected = [x[:, 0], [-inf, inf, inf, -inf, nan], x[:, 1]]
        assert_same_bits(run(backend, x, [0, 0.3, 1], method=method), np.array(expected))


def test_a_gap_that_overflows_still_interpolates(unforced_backend):
    most = np.finfo(np.float64).max
    assert run(unforced_backend, np.array([-most, most]), [0.5, 0.75]).tolist() == pytest.approx(
        [0, most / 2]
    )
    for dtype in INTEGERS:
        low, high = limits(dtype)
        x = np.array([high, low], dtype)
        assert run(unforced_backend, x, 0.5) == (low + high) / 2 or dtype == np.int64
        assert run(unforced_backend, x, [0, 1], method="nearest").tolist() == [low, high]


def test_a_negative_zero_comes_before_a_positive_one(backend):
    found = run(backend, floats(0.0, -0.0, 0.0, -0.0), [0, 1 / 3, 0.5, 1])
    assert np.signbit(found).tolist() == [True, True, False, False]


def test_the_gap_between_large_integers_is_exact(unforced_backend):
    assert run(unforced_backend, np.array([2**53 + 1, 2**53 + 2]), 0.5) == 2**53 + 2
    assert run(unforced_backend, np.array([-(2**63), 2**63 - 1]), 0.75) == 2**62


def test_the_result_is_rounded_once(unforced_backend):
    x = np.array([1, 1 + 2**-10], np.float16)
    assert run(unforced_backend, x, [0.5, 0.5 + 2**-30]).tolist() == x.tolist()


@pytest.mark.parametrize("length", [2, 40, 1000, 100_000])
def test_up_to_64_q_in_any_order_and_repeated(backend, length):
    rng = np.random.default_rng(5)
    q = rng.permutation([*rng.random(54), *[0.5] * 4, 0, 1, 0.50001, 0.50002, 1e-300, 1 - 1e-16])
    check(backend, make("normal", (3, length), np.float64, rng), q.tolist())
    check(backend, make("few", (3, length), np.int16, rng), q.tolist(), method="higher")


@pytest.mark.parametrize("length", [0, 50, 1000, 12_345])
def test_windows_and_masks(backend, length):
    rng = np.random.default_rng(6)
    x = make("normal", (2, 6, length), np.float32, rng)
    starts = rng.integers(0, length // 2 + 1, (2, 6)).astype(np.int32)
    lengths = rng.integers(0, length // 2 + 1, (2, 6)) * (rng.random((2, 6)) < 0.8)
    mask = rng.random(x.shape) < np.array([0, 0.001, 0.1, 0.5, 0.99, 1])[:, None]
    for q in (0.5, [0.1, 0.2, 0.9]):
        check(backend, x, q, starts=starts)
        check(backend, x, q, lengths=lengths, empty=-1.5)
        check(backend, np.where(mask, x, nan), q, mask=mask)
        check(backend, x, q, starts=starts, lengths=lengths, mask=mask)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float16, np.int64])
def test_offsets_of_any_mix_of_lengths(backend, dtype):
    rng = np.random.default_rng(7)
    offsets = power_law_offsets(rng, 100, [1024, 1025, 3001, 9001, 40_000], start=3)
    x = make("normal", offsets[-1] + 5, dtype, rng)
    check(backend, x, 0.5, offsets=offsets)
    mask = rng.random(len(x)) < 0.7
    check(backend, x, [0.1, 0.4, 1], offsets=offsets.astype(np.int32), mask=mask, method="lower")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_any_byte_but_zero_is_true_at_any_alignment(backend, dtype):
    rng = np.random.default_rng(13)
    x, flags = make("normal", 9001, dtype, rng), rng.choice(np.uint8([0, 1, 2, 128]), 9001)
    for start, mask_start in ((0, 0), (3, 3), (0, 1)):
        mask = flags[mask_start:][:8990]
        found = run(backend, x[start:][:8990], SPREAD, mask=mask.view(bool))
        assert_same_bits(found, reference(x[start:][:8990], SPREAD, mask=mask != 0))


def test_an_empty_segment_gives_empty(backend):
    x, offsets = np.array([4, 6], np.int32), np.array([0, 0, 2])
    assert_same_bits(run(backend, x, 0.5, offsets=offsets), np.array([nan, 5]))
    assert run(backend, x, 0.5, offsets=offsets, method="lower").tolist() == [0, 4]
    assert run(backend, x, 0.5, offsets=offsets, method="higher", empty=-7).tolist() == [-7, 6]
    assert run(backend, x, 0.5, offsets=offsets[:1]).shape == (0,)
    assert run(backend, x, []).shape == (0,)


def test_threads_share_a_giant_among_short_segments(cpu_backend):
    x = make("normal", 400_000, np.float32, np.random.default_rng(12))
    check(cpu_backend, x, [0.5, 0.51], offsets=np.array([0, 5, 100, 399_000, 400_000]))


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(backend, view):
    rng = np.random.default_rng(8)
    x = VIEWS[view](make("normal", (64, 1280), np.float32, rng))[:70]
    mask = VIEWS[view](rng.random((64, 1280)) < 0.9)[:70]
    check(backend, x, [0.5, 0.9], mask=mask)


def test_a_long_strided_row(backend):
    check(backend, make("normal", (70_001, 3), np.float16, np.random.default_rng(9)).T, 0.25)


def long_rows(dtype, rng):
    """Ties and crowds that no list holds, at the median and beside it."""
    normal = make("normal", 300_000, dtype, rng)
    yield "normal", normal
    yield "sorted", np.sort(normal)
    yield "half zeros", np.maximum(normal, 0)
    yield "sparse", np.where(rng.random(len(normal)) < 0.3, normal, 0)
    yield "two values", (normal > 0).astype(dtype)
    yield "narrow", make("narrow", len(normal), dtype, rng)
    yield "periodic", np.resize(normal[:64], len(normal))
    yield "bits", without_nans(make("bits", len(normal), dtype, rng))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_long_rows_that_overflow_the_lists(backend, dtype):
    for note, x in long_rows(dtype, np.random.default_rng(10)):
        check(backend, x, 0.5, note=note)
        check(backend, x, [0, *DECILES, 1], note=note)


def test_a_sample_that_misleads_changes_nothing(unforced_backend):
    """The mask leaves so few elements that a sample has none or a handful. On the CPU, the outliers
    also lie just where it draws."""
    rng, length = np.random.default_rng(11), 1 << 17
    x = make("normal", length, np.float32, rng)
    for share in (0.0001, 0.002):
        check(unforced_backend, x, 0.5, mask=rng.random(length) < share)
    draws = np.arange(length // 64)
    for outlier in (-100, 100):
        x[draws * 64 + (draws * 0x9E3779B9 % 2**32 >> 26)] = outlier + rng.random(len(draws))
        check(unforced_backend, x, 0.5)


def test_an_order_that_defeats_the_pivots(cpu_backend):
    rising = np.arange(4000, dtype=np.float32)
    for x in (np.concatenate([rising, rising[::-1]]), np.tile(2.0 ** -rising[:100], 4)):
        check(cpu_backend, x, SPREAD)
