"""What rms_norm returns, on every instruction set and forced strategy."""

import numpy as np
import pytest

import rowfold
from tests.norm.checks import NORM_BACKENDS, check_rms_norm
from tests.support import data
from tests.support.backends import fixture_over, guarded
from tests.support.checks import assert_repeats
from tests.support.layers import (
    BF16,
    E4M3,
    E5M2,
    EVERY_CHIP,
    F16,
    F32,
    F64,
    LAYOUTS,
    assert_refused,
    assert_same_bits,
    every_magnitude,
    normal,
    run,
)

backend = fixture_over(NORM_BACKENDS)
chip = fixture_over(EVERY_CHIP)


def inputs(shape, dtype, seed):
    """x, a weight and a residual. Each row has a scale of its own, so no other's norm will do."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape) * rng.uniform(0.25, 4, (*shape[:-1], 1))
    return x.astype(dtype), normal(shape[-1], dtype, rng), normal(shape, dtype, rng)


def test_a_row_is_divided_by_its_root_mean_square_and_weighed(backend):
    x, weight = np.float32([[1, -1, 1, -1], [0, 0, 0, 6]]), data.floats(1, 2, 3, 4)
    found = check_rms_norm(backend, x, weight, eps=0)
    np.testing.assert_allclose(found, [[1, -2, 3, -4], [0, 0, 0, 8]], rtol=1e-6)


@pytest.mark.parametrize("dtype", data.FLOATS, ids=str)
def test_every_float_type_with_and_without_a_weight_and_a_residual(unforced_backend, dtype):
    x, weight, residual = inputs((5, 328), dtype, 1)
    check_rms_norm(unforced_backend, x, weight)
    check_rms_norm(unforced_backend, x, weight, residual=residual)
    check_rms_norm(unforced_backend, x[:, 1:])


@pytest.mark.parametrize(
    ("x_type", "weight_type", "residual_type", "dtype"),
    [
        (BF16, F32, None, BF16),
        (BF16, BF16, BF16, E4M3),
        (BF16, BF16, F32, BF16),
        (F16, F64, None, F32),
        (F32, E4M3, F16, E5M2),
        (E5M2, F16, None, F64),
        (F32, F32, F64, BF16),
        (F64, BF16, None, F16),
    ],
    ids=str,
)
def test_each_array_has_its_own_type(unforced_backend, x_type, weight_type, residual_type, dtype):
    x, weight, residual = inputs((5, 328), F64, 2)
    residual = residual_type and residual.astype(residual_type)
    x, weight = x.astype(x_type), weight.astype(weight_type)
    check_rms_norm(unforced_backend, x, weight, residual=residual, dtype=dtype)


def test_every_chip_rounds_to_bfloat16_and_saturates_fp8(chip):
    x, weight, residual = inputs((5, 328), BF16, 3)
    check_rms_norm(chip, x, weight)
    weight[::2] *= 1000
    found, _ = check_rms_norm(chip, x, weight, residual=residual, dtype=E4M3)
    assert (found.min(), found.max()) == (-448, 448)


@pytest.mark.parametrize("eps", [0, 1e-12, 1e-5, 3])
def test_eps_is_added_under_the_root(backend, eps):
    x, weight, _ = inputs((4, 64), F32, 4)
    x *= np.float32([[1], [1e-3], [1e-6], [1e-9]])
    check_rms_norm(backend, x, weight, eps=eps)


def test_eps_is_a_millionth_by_default():
    np.testing.assert_allclose(rowfold.rms_norm(np.array([1e-3])), [0.5**0.5], rtol=1e-14)


def test_squares_may_pass_the_range_of_float16(unforced_backend):
    x = np.full((2, 328), 60000, F16)
    assert (check_rms_norm(unforced_backend, x, np.ones(328, F16)) == 1).all()


def test_squares_may_pass_the_range_of_float32(backend):
    found = check_rms_norm(backend, np.float32([3, -4, 0, 0]) * np.float32(2**66))
    np.testing.assert_allclose(found, [1.2, -1.6, 0, 0], rtol=1e-6)


@pytest.mark.parametrize("eps", [0, 1e-300, 1e-60, 1e-6, 3e38])
@pytest.mark.parametrize("dtype", [F32, BF16, F64], ids=str)
def test_rows_of_every_finite_magnitude(backend, dtype, eps):
    for width in (8, 328):
        check_rms_norm(backend, every_magnitude((width,), dtype), eps=eps)


def test_long_rows_of_huge_and_tiny_values(unforced_backend):
    x, weight, residual = inputs((2, 40000), F32, 9)
    x, residual = (a * np.float32([[1e36], [1e-30]]) for a in (x, residual))
    check_rms_norm(unforced_backend, x, weight, eps=0)
    check_rms_norm(unforced_backend, x, weight, residual=residual, eps=0)


def test_a_float64_weight_may_lie_beyond_float32(backend):
    x, weight = np.float32([[1, 0, 1e-20, 1]]), np.array([1, 1e50, 1e50, 1])
    out = guarded(x.shape, F32)
    run(backend, rowfold.rms_norm, x, weight, eps=0, out=out, written=[out])
    np.testing.assert_allclose(out, 2**0.5 * np.array([[1, 0, 1e30, 1]]), rtol=1e-6)


def test_a_sum_with_the_residual_may_overflow_or_cancel(backend):
    x = np.float32([[3e38, -3e38, 0, 0], [3e38, 3e-30, -4e-30, 0]])
    residual = np.float32([[3e38, 3e38, 0, 0], [-3e38, 0, 0, 0]])
    out = guarded(x.shape, F32), guarded(x.shape, F32)
    run(backend, rowfold.rms_norm, x, residual=residual, eps=0, out=out, written=out)
    np.testing.assert_allclose(out[0], [[2, 0, 0, 0], [0, 1.2, -1.6, 0]], rtol=1e-6)
    assert out[1][:, 0].tolist() == [np.inf, 0]


def test_a_huge_row_changes_no_bit_of_its_neighbours(backend):
    x, weight, _ = inputs((8, 32), F32, 10)
    expected = check_rms_norm(backend, x, weight)
    x[0] *= 1e30
    assert_same_bits(check_rms_norm(backend, x, weight)[1:], expected[1:])


@pytest.mark.parametrize("shape", [(37, 4096), (1, 4096), (4096,)], ids=["prefill", "decode", "1d"])
def test_a_residual_is_added_and_the_sum_returned(backend, shape):
    x, weight, residual = inputs(shape, BF16, 5)
    check_rms_norm(backend, x, weight, residual=residual)


@pytest.mark.parametrize("tokens", [1, 9])
def test_the_sum_is_normalised_before_it_is_rounded(backend, tokens):
    """The sums all round to 256, and so would all normalise to 1."""
    x = np.tile(np.array([0.96875, -0.46875], BF16), (tokens, 32))
    x[:, 2:] = -0.46875
    residual, weight = np.full(x.shape, 256, BF16), np.ones(64, BF16)
    found, total = check_rms_norm(backend, x, weight, residual=residual)
    assert (total == 256).all()
    assert (found[:, 0] > 1).all()


@pytest.mark.parametrize("dim", [64, 128, 81])
def test_heads_sliced_from_a_fused_buffer_are_normalised_in_place(backend, dim):
    fused, weight, _ = inputs((5, 8 + 2 + 2, dim), BF16, 6)
    for heads in (fused[:, :8], fused[:, 8:10]):
        from_a_copy = check_rms_norm(backend, heads.copy(), weight)
        assert_same_bits(check_rms_norm(backend, heads, weight, out=heads), from_a_copy)


@pytest.mark.parametrize(
    "widths",
    [
        [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33],
        [63, 64, 65, 120, 127, 128, 129, 136, 255, 256, 260, 504, 512, 513, 520, 1001],
        [2048, 2056, 4095, 4096, 4097, 8192, 8196, 12288],
        [16383, 16384, 16385, 16392, 32776],
    ],
    ids=["vector", "warp", "block", "several turns"],
)
def test_any_width(backend, widths):
    """The first row's last element is most of its norm."""
    for width in widths:
        x, weight, residual = inputs((35 if width < 64 else 2, width), F32, width)
        x[0, -1] = 4 * width**0.5
        check_rms_norm(backend, x, weight)
        x, weight, residual = (array.astype(BF16) for array in (x, weight, residual))
        check_rms_norm(backend, x, weight, residual=residual)


@pytest.mark.parametrize("width", [2**20, 2**20 + 1])
def test_a_very_long_row_keeps_its_accuracy(default_backend, width):
    x, weight, _ = inputs((width,), F32, 7)
    x[-1] = 1000
    check_rms_norm(default_backend, x, weight)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 8), (2, 0, 8), (0, 0)], ids=str)
def test_sizes_of_zero(backend, shape):
    x, weight, residual = inputs(shape, F32, 8)
    assert check_rms_norm(backend, x, weight).shape == shape
    assert check_rms_norm(backend, x, weight, residual=residual)[1].shape == shape


@pytest.mark.parametrize("shape", [(1031, 8), (3, 5, 7, 40), (2, 1, 3, 1, 2, 2, 3, 24)], ids=str)
def test_leading_dimensions_are_a_batch(backend, shape):
    x, weight, residual = inputs(shape, F32, 9)
    check_rms_norm(backend, x, weight, residual=np.moveaxis(residual.swapaxes(0, 1).copy(), 0, 1))


@pytest.mark.parametrize("view", data.VIEWS.values(), ids=data.VIEWS)
def test_any_strides(backend, view):
    x = view(inputs((64, 1280), F32, 10)[0])
    weight = normal(x.shape[-1], F32, np.random.default_rng(10))
    check_rms_norm(backend, x, weight)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_one_array_may_have_a_layout_of_its_own(backend, layout):
    dtype = F32 if layout == "reversed" else BF16
    for odd_one in range(5):
        arrays = [*inputs((3, 136), dtype, 11), *(np.zeros((3, 136), dtype) for _ in "ot")]
        arrays[odd_one] = LAYOUTS[layout](arrays[odd_one])
        x, weight, residual, *out = arrays
        check_rms_norm(backend, x, weight, residual=residual, out=tuple(out))


def test_a_weight_and_a_residual_may_repeat_by_zero_strides(backend):
    x, weight, residual = inputs((3, 136), F32, 12)
    weight, residual = np.broadcast_to(weight[:1], 136), np.broadcast_to(residual[:1], x.shape)
    check_rms_norm(backend, x, weight, residual=residual)


@pytest.mark.parametrize("width", [136, 1001, 16392])
def test_either_output_may_be_either_input(backend, width):
    x, weight, _ = inputs((2, width), BF16, 13)
    check_rms_norm(backend, x, weight, out=x)
    for names in ("xr", "rx", "xn", "rn", "nx", "nr"):
        x, weight, residual = inputs((2, width), BF16, 13)
        named = {"x": x, "r": residual, "n": guarded(x.shape, BF16)}
        check_rms_norm(backend, x, weight, residual=residual, out=tuple(map(named.get, names)))


def test_the_output_may_overwrite_x_with_another_type_of_its_size(unforced_backend):
    x, weight, _ = inputs((3, 328), BF16, 14)
    check_rms_norm(unforced_backend, x, weight, out=x.view(F16))


@pytest.mark.parametrize("width", [8, 37, 2048])
def test_nan_infinite_and_zero_rows_disturb_no_others(backend, width):
    x, weight, _ = inputs((7, width), F32, 15)
    x[1, -1], x[3], x[5, 0] = np.nan, 0, -np.inf
    found = check_rms_norm(backend, x, weight)
    assert np.isnan(found).sum(-1).tolist() == [0, width, 0, 0, 0, 1, 0]
    assert not found[3].any()
    assert np.isnan(check_rms_norm(backend, x, weight, eps=0)[3]).all()


@pytest.mark.parametrize("shape", [(300, 136), (3, 20001)], ids=str)
def test_the_same_bits_again_and_at_any_thread_count(backend, shape):
    x, weight, residual = inputs(shape, F32, 16)
    assert_repeats(backend, lambda: check_rms_norm(backend, x, weight, residual=residual))


X = np.ones((4, 4), F32)


def pair(residual_shape=(4, 4), residual_type=F32):
    return guarded((4, 4), F32), guarded(residual_shape, residual_type)


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "x must be of a float type, got int32", {"x": np.int32(X)}),
        (TypeError, "x must be of a float type, got bool", {"x": X > 0}),
        (TypeError, "weight must be of a float type, got int8", {"weight": np.int8(X[0])}),
        (TypeError, "out must be of a float type, got int32", {"out": guarded((4, 4), np.int32)}),
        (TypeError, "dtype must be of a float type, got int32", {"out": None, "dtype": "int32"}),
        (TypeError, "residual must .* got int64", {"residual": np.int64(X), "out": pair()}),
        (
            TypeError,
            "residual_out must be float32 like residual, got float16",
            {"residual": X, "out": pair(residual_type=F16)},
        ),
        (ValueError, "x must have at least 1 dimension, got 0", {"x": np.ones((), F32)}),
        (ValueError, r"weight must have shape \[4\], got \[1\]", {"weight": X[0, :1]}),
        (ValueError, r"weight must have shape \[4\], got \[4, 4\]", {"weight": X}),
        (ValueError, r"out must have shape \[3, 4\], got \[4, 4\]", {"x": X[1:]}),
        (ValueError, r"residual must .* got \[4\]", {"residual": X[0], "out": pair()}),
        (ValueError, r"residual_out must .* got \[16\]", {"residual": X, "out": pair((16,))}),
        (ValueError, "eps must be at least 0 and finite, got -1", {"eps": -1}),
        (ValueError, "eps must .* got nan", {"eps": np.nan}),
        (ValueError, "eps must .* got inf", {"eps": np.inf}),
        (ValueError, r"eps must .* got 1e\+39", {"eps": 1e39}),
        (ValueError, "out must .* very layout, got an overlap with x", {"out": X.T}),
        (ValueError, "out must .* overlap with weight", {"x": X + 1, "weight": X[0], "out": X}),
        (ValueError, "out must .* overlap with residual_out", {"residual": X + 1, "out": (X, X)}),
    ],
)
def test_bad_arguments_are_refused_by_name(default_backend, error, message, changes):
    arguments = {"x": X, "out": guarded((4, 4), F32)} | changes
    assert_refused(default_backend, error, message, rowfold.rms_norm, **arguments)
