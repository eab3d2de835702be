"""What convert returns, for every bit pattern of the narrow floats and at every rounding tie."""

import numpy as np
import pytest

import rowfold
from tests.elementwise.checks import check_convert
from tests.support import data
from tests.support.backends import OLDER_GPUS, fixture_over, guarded, guarded_copy
from tests.support.checks import assert_refused
from tests.support.data import (
    BFLOAT16,
    E4M3,
    E5M2,
    FLOATS,
    NARROW_FLOATS,
    every_pattern,
    floats,
    hard_to_round,
)

older_gpu = fixture_over(OLDER_GPUS)

INF = np.inf
WIDE_FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]


def check_both_forms(backend, x, dtype):
    """A GPU converts aligned elements in vectors and pairs, and others one by one."""
    check_convert(backend, x, dtype)
    check_convert(backend, data.surrounded(x, np.nan), dtype)


@pytest.mark.parametrize("output", FLOATS, ids=str)
@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_every_bit_pattern_converts_to_every_type(unforced_backend, dtype, output):
    check_both_forms(unforced_backend, every_pattern(dtype), output)


@pytest.mark.parametrize("wide", WIDE_FLOATS, ids=str)
@pytest.mark.parametrize("output", NARROW_FLOATS, ids=str)
def test_values_at_and_beside_every_tie_round_to_nearest_even(unforced_backend, wide, output):
    check_both_forms(unforced_backend, hard_to_round(output, wide), output)


@pytest.mark.parametrize("output", FLOATS, ids=str)
@pytest.mark.parametrize("wide", WIDE_FLOATS, ids=str)
def test_wide_values_of_any_magnitude_convert(unforced_backend, wide, output):
    facts = np.finfo(wide)
    edges = np.array([0, facts.smallest_subnormal, facts.tiny, facts.max, INF, np.nan], wide)
    # Cut short, this NaN's payload would leave an infinity.
    least_nan = (data.bits_of(np.array([INF], wide)) + 1).view(wide)
    random = data.random_bits(np.random.default_rng(1), 5000, wide)
    check_both_forms(unforced_backend, np.concatenate([edges, -edges, least_nan, random]), output)


def test_float64_rounds_to_the_nearest_even_float32(unforced_backend):
    bits = np.random.default_rng(2).integers(0, 0x7F800000, 5000, np.uint32)
    bits[:4] = 0, 1, 0x007FFFFF, 0x7F7FFFFF
    below, above = (np.float64(step.view(np.float32)) for step in (bits, bits + 1))
    ties = (below + np.minimum(above, 2.0**128)) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, INF)])
    check_both_forms(unforced_backend, np.concatenate([x, -x]), np.float32)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_a_gpu_without_the_instructions_widens_every_bit_pattern(older_gpu, dtype):
    check_both_forms(older_gpu, every_pattern(dtype), np.float32)


@pytest.mark.parametrize("output", NARROW_FLOATS, ids=str)
def test_a_gpu_without_the_instructions_rounds_every_tie(older_gpu, output):
    check_both_forms(older_gpu, hard_to_round(output, np.float32), output)
    check_convert(older_gpu, hard_to_round(output, np.float64), output)


@pytest.mark.parametrize(
    ("output", "values", "results"),
    [
        (E4M3, [448, 464, 465, 1e30, INF], [448] * 5),
        (E5M2, [57344, 61439, 61440, 1e30, INF], [57344] * 5),
        (np.float16, [65504, 65519, 65520, INF], [65504, 65504, INF, INF]),
        (BFLOAT16, [257, 259, 3.4e38, INF], [256, 260, INF, INF]),
    ],
    ids=["e4m3fn", "e5m2", "float16", "bfloat16"],
)
def test_only_fp8_saturates_and_nan_stays(unforced_backend, output, values, results):
    for sign in (1, -1):
        found = check_convert(unforced_backend, sign * floats(*values, np.nan), output)
        np.testing.assert_array_equal(np.float64(found), sign * np.array([*results, np.nan]))


def test_an_fp8_infinity_saturates_even_in_its_own_type(unforced_backend):
    x = np.array([INF, -INF], E5M2)
    assert check_convert(unforced_backend, x, E5M2).tolist() == [57344, -57344]
    assert check_convert(unforced_backend, x, np.float16).tolist() == [INF, -INF]


@pytest.mark.parametrize("scale", [0.1, 3, -1, 0, -0.0, 2.0**-140, 1e60, INF, np.nan, 2**63])
def test_the_product_with_the_scale_is_taken_in_the_working_type(unforced_backend, scale):
    rng = np.random.default_rng(3)
    for dtype, output in [
        (BFLOAT16, E4M3),
        (E5M2, np.float16),
        (np.float32, np.float32),
        (np.float32, np.float64),
        (np.float64, BFLOAT16),
    ]:
        x = np.concatenate([data.make(kind, 1000, dtype, rng) for kind in ("normal", "bits")])
        check_convert(unforced_backend, x, output, scale=scale)


def test_scaling_comes_before_saturating(unforced_backend):
    found = check_convert(unforced_backend, floats(4096, 8192, -1e4), E4M3, scale=1 / 16)
    assert found.tolist() == [256, 448, -448]


@pytest.mark.parametrize(
    ("dtype", "output"),
    [(np.float32, np.float32), (np.float16, BFLOAT16), (E5M2, E4M3), (np.float64, np.float64)],
)
def test_in_place_between_types_of_one_size(unforced_backend, dtype, output):
    x = guarded_copy(data.make("normal", 40003, dtype, np.random.default_rng(4)))
    check_convert(unforced_backend, x, scale=1.5, out=x.view(output))


def test_in_place_into_another_size_is_refused(default_backend):
    x = guarded((8,), np.float32)
    message = "out must have its own memory or the input's very layout, got an overlap with x"
    for out in (x.view(np.float16)[:8], x.view(np.float16)[::2]):
        assert_refused(default_backend, ValueError, message, rowfold.convert, x, None, out=out)


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "x must .*float.* got int32", {"x": np.ones(4, np.int32)}),
        (TypeError, "x must .*float.* got bool", {"x": np.ones(4, bool)}),
        (TypeError, "x must .* got complex64", {"x": np.ones(4, np.complex64)}),
        (TypeError, "out must .*float.* got int8", {"out": guarded((4,), np.int8)}),
        (TypeError, "out must be float32, as dtype says, got float16", {"dtype": "float32"}),
        (TypeError, "scale must be a number, got", {"scale": floats(2)}),
        (ValueError, r"out must have shape \[2, 2\], got \[4\]", {"x": np.ones((2, 2))}),
    ],
)
def test_bad_arguments_are_refused_by_name(default_backend, error, message, changes):
    given = {"x": floats(1, 2, 3, 4), "dtype": None, "out": guarded((4,), np.float16)} | changes
    assert_refused(default_backend, error, message, rowfold.convert, **given)


@pytest.mark.parametrize(
    ("values", "scale", "results"),
    [
        ([0, -1e-30, 1], 1e50, [0, -1e20, INF]),
        ([0, -1e30, INF], 1e-50, [0, -1e-20, INF]),
        ([3e38], 1.234567e-44, [3.703701e-6]),
    ],
)
def test_a_scale_may_lie_beyond_float32(unforced_backend, values, scale, results):
    x, out = np.float32(values), guarded((len(values),), np.float32)
    unforced_backend.call(rowfold.convert, x, "float32", scale=scale, out=out)
    np.testing.assert_allclose(out, results, rtol=2e-7)
