"""The softmax, the logsumexp and the variance, of rows, windows, segments and groups."""

import numpy as np
import pytest

import rowfold
from tests.groups.checks import (
    FORMS,
    LAYOUTS,
    SUMMARY_BACKENDS,
    check_reduce,
    check_softmax,
    random_groups,
    random_segments,
)
from tests.support.backends import fixture_over, guarded
from tests.support.checks import assert_call_repeats, assert_refused
from tests.support.data import BFLOAT16, FLOATS, VIEWS, floats, make

backend = fixture_over(SUMMARY_BACKENDS)
INF, NAN, F32 = np.inf, np.nan, np.float32
KINDS = ["softmax", "log", "logsumexp", "std"]


def check(backend, x, kind, **options):
    if kind in ("softmax", "log"):
        return check_softmax(backend, x, log=kind == "log", **options)
    return check_reduce(backend, x, kind, **options)


def logits(shape, dtype, rng):
    return (4 * rng.standard_normal(shape)).astype(dtype)


def test_the_softmax_of_groups(backend):
    groups = np.array([0, 0, 1, 1])
    found = check_softmax(backend, floats(1, -1, -INF, 50), groups=groups, num_groups=2)
    np.testing.assert_allclose(found, [0.8808, 0.1192, 0, 1], atol=1e-4)


def test_the_logsumexp_of_infinities_and_of_nothing(backend):
    x, offsets = floats(-INF, -INF, INF, 3, INF, NAN, 3e38, 3e38), np.array([0, 2, 2, 5, 6, 8])
    found = check_reduce(backend, x, "logsumexp", offsets=offsets)
    np.testing.assert_array_equal(found, floats(-INF, -INF, INF, NAN, 3e38))
    assert check_reduce(backend, x, "logsumexp", offsets=offsets, empty=2)[:2].tolist() == [-INF, 2]


@pytest.mark.parametrize("log", [False, True])
def test_a_nan_or_inf_spoils_its_own_segment_but_not_its_absent_elements(backend, log):
    x = floats(7, NAN, 1, 1, INF, 2, -INF, -INF, 3, 3, 7)
    mask = np.arange(len(x)) != 3
    found = check_softmax(backend, x, log=log, offsets=np.array([1, 4, 6, 8, 10]), mask=mask)
    wanted = [0, NAN, NAN, 0, NAN, NAN, 0, 0, 0.5, 0.5, 0]
    np.testing.assert_allclose(np.exp(found) if log else found, wanted, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_in_every_layout(backend, kind, form):
    rng = np.random.default_rng(0)
    for shape, axis in LAYOUTS.values():
        segments = random_segments(form, shape, axis, rng)
        check(backend, logits(shape, F32, rng), kind, axis=axis, **segments)


@pytest.mark.parametrize("kind", ["softmax", "logsumexp", "var"])
@pytest.mark.parametrize("form", ["rows", "groups"])
@pytest.mark.parametrize("layout", ["rows", "heads"])
def test_absent_elements_may_hold_anything(backend, kind, form, layout):
    rng = np.random.default_rng(1)
    shape, axis = LAYOUTS[layout]
    mask = rng.random(shape) < 0.3
    x = np.where(mask, logits(shape, F32, rng), rng.choice([NAN, INF, 1e30], shape)).astype(F32)
    check(backend, x, kind, axis=axis, mask=mask, **random_segments(form, shape, axis, rng))


@pytest.mark.parametrize("kind", ["softmax", "var"])
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_every_type(unforced_backend, kind, dtype):
    rng = np.random.default_rng(2)
    for shape, axis in (((3, 704), 1), ((3, 701), 1), ((70, 8), 0)):
        check(unforced_backend, logits(shape, dtype, rng), kind, axis=axis)
    check(unforced_backend, logits((3, 704), dtype, rng), kind, dtype=F32)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_extremes(backend, kind):
    rng = np.random.default_rng(3)
    for length in (1, 2, 40, 700):
        x = np.stack([make("extremes", length, F32, rng) for _ in range(12)])
        check(backend, x, kind)
        check(backend, x.T.copy(), kind, axis=0)


@pytest.mark.parametrize("kind", ["softmax", "var"])
@pytest.mark.parametrize("length", [3, 17, 1024, 4099, 16384, 70_001])
def test_rows_of_any_length(unforced_backend, kind, length):
    x = logits((3, length), F32, np.random.default_rng(length))
    x.sort(-1)  # The greatest so far then keeps changing.
    check(unforced_backend, x, kind)
    check(unforced_backend, x.T.copy(), kind, axis=0)


@pytest.mark.parametrize("kind", ["log", "std"])
def test_long_segments_beside_short_ones(unforced_backend, kind):
    rng = np.random.default_rng(4)
    offsets = np.cumsum([5, 0, 1, 40_000, 9, 300, 17_000, 0, 2])
    for shape in ((offsets[-1] + 3000,), (offsets[-1], 4)):
        check(unforced_backend, logits(shape, F32, rng), kind, axis=0, offsets=offsets)


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(cpu_backend, view):
    x = VIEWS[view](logits((64, 1280), F32, np.random.default_rng(5)))[..., :150]
    for kind in ("softmax", "std"):
        check(cpu_backend, x, kind)
    check_softmax(cpu_backend, x, axis=0, out=guarded(x.shape[::-1], F32).T)


@pytest.mark.parametrize("dtype", [F32, np.float64])
@pytest.mark.parametrize("centre", [1e3, 1e6])
def test_a_variance_does_not_cancel_far_from_zero(backend, dtype, centre):
    x = (centre + np.random.default_rng(6).standard_normal((2, 30_000))).astype(dtype)
    x[1, 0] = 0  # The first element is a poor guess at the mean.
    found = check_reduce(backend, x, "var")
    np.testing.assert_allclose(found, x.astype(np.float64).var(-1), rtol=1e-6)


@pytest.mark.parametrize("size", [F32(1e-30), F32(1e30), 5e-324, 1e-200, 1e200, 1.7e308])
def test_a_std_outlives_squares_that_its_type_cannot_hold(backend, size):
    assert check_reduce(backend, np.array([-size, size]), "std") == size


def test_a_variance_outlives_a_sum_of_squares_that_overflows(backend):
    x = np.array([-(2.0**511), 2.0**511] * 50)
    np.testing.assert_allclose(check_reduce(backend, x, "var"), 2.0**1022, rtol=1e-14)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_std_joins_parts_of_any_two_magnitudes(backend, axis, masked):
    rng = np.random.default_rng(7)
    sizes = [0, 1e-300, 2.0**-403, 2.0**-399, 1, 2.0**475, 2.0**481, 1e300]
    parts = np.array([(first, second) for first in sizes for second in sizes])
    x = parts.repeat(1100, axis=1) * rng.standard_normal((len(parts), 2200))
    x = np.ascontiguousarray(np.moveaxis(x, 1, axis))
    mask = rng.random(x.shape) < 0.5 if masked else None
    check_reduce(backend, np.where(mask, x, NAN) if masked else x, "std", axis=axis, mask=mask)


def test_equal_elements_have_no_variance_and_huge_ones_an_infinite_one(backend):
    x = np.array([[0.1] * 100, [1e200, -1e200] * 50])
    assert check_reduce(backend, x, "var").tolist() == [0, INF]


def test_no_more_elements_than_the_correction_give_empty(backend):
    x, offsets = floats(5, 1, 3), np.array([0, 0, 1, 3])
    assert check_reduce(backend, x, "var", offsets=offsets, correction=1).tolist() == [0, 0, 2]
    found = check_reduce(backend, x, "std", offsets=offsets, correction=1, empty=-1)
    assert found[:2].tolist() == [-1, -1]


@pytest.mark.parametrize("shape", [(0,), (0, 4), (4, 0)])
@pytest.mark.parametrize("kind", ["softmax", "logsumexp"])
def test_sizes_of_zero(backend, kind, shape):
    check(backend, np.ones(shape, F32), kind)
    check(backend, np.ones(shape, F32), kind, offsets=np.zeros(1, int))


def test_without_segments_every_element_is_blank(backend):
    x = np.ones((50, 8), BFLOAT16)
    assert not check_softmax(backend, x, axis=0, offsets=np.array([20])).any()
    assert not check_softmax(backend, x, axis=0, groups=np.full(50, -1), num_groups=0).any()


def test_results_over_groups_repeat_bit_for_bit(backend):
    rng = np.random.default_rng(7)
    x, groups = logits((30_000, 4), F32, rng), random_groups(rng, 30_000, 99)
    options = {"axis": 0, "groups": groups, "num_groups": 99, "dtype": F32}
    assert_call_repeats(backend, rowfold.softmax, x, shape=x.shape, **options)
    assert_call_repeats(backend, rowfold.reduce, x, "var", shape=(99, 4), **options)


def test_a_bad_offset_costs_only_its_own_segments(backend):
    x = logits(900, F32, np.random.default_rng(8))
    offsets = np.array([0, 400, -5, -5, -5, -5, 500, 900])
    fault = "offsets must lie between 0 and"
    check_reduce(backend, x, "logsumexp", offsets=offsets, fault=fault)
    offsets = np.array([0, 400, 999, 999, 999, 999, 900])
    check_softmax(backend, x, offsets=offsets, fault=fault)
    check_softmax(backend, x[None], lengths=np.array([901]), fault="lengths must")


@pytest.mark.parametrize(
    ("error", "message", "dtype", "op", "options"),
    [
        (TypeError, "x must be of a float type for op var", np.int32, "var", {}),
        (
            ValueError,
            "correction must be given only for var and std",
            F32,
            "sum",
            {"correction": 1},
        ),
        (ValueError, "correction must be at least 0", F32, "var", {"correction": -1}),
        (TypeError, "correction must be an integer", F32, "std", {"correction": 0.5}),
    ],
)
def test_bad_arguments_are_refused_by_name(default_backend, error, message, dtype, op, options):
    x, out = np.ones(4, dtype), guarded((), F32)
    assert_refused(default_backend, error, message, rowfold.reduce, x, op, out=out, **options)


def test_the_softmax_refuses_integers_and_an_output_of_another_shape(default_backend):
    x, out = np.ones((2, 3), F32), guarded((3, 2), F32)
    message = r"out must have shape \[2, 3\], got \[3, 2\]"
    for axis in (0, 1):
        assert_refused(default_backend, ValueError, message, rowfold.softmax, x, axis=axis, out=out)
    message = "x must be of a float type"
    assert_refused(default_backend, TypeError, message, rowfold.softmax, x.T.astype(int), out=out)
