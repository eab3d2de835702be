"""What linear and linear_argmax return, on every instruction set and forced strategy."""

import numpy as np
import pytest
import torch

import rowfold
from tests.gemm.checks import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    INPUT_LAYOUTS,
    LINEAR_BACKENDS,
    LINEAR_KERNELS,
    OUTPUT_LAYOUTS,
    aligned,
    check_linear,
    check_linear_argmax,
    normal,
    whole,
)
from tests.support import libraries
from tests.support.backends import fixture_over, guarded
from tests.support.checks import assert_refused, assert_repeats
from tests.support.data import every_pattern

arrays = libraries.arrays
backend = fixture_over(LINEAR_BACKENDS)
kernel = fixture_over(LINEAR_KERNELS)

AROUND_TILES = [0, 1, 7, 15, 16, 17, 63, 64, 65, 127, 128, 129, 255, 256, 257]

#: One for the kernels that stream the weight, and one for those that work in tiles.
FEW_AND_MANY = (3, 70)


def inputs(rows, columns, depth, dtype=BF16, make=whole):
    """x, a weight and a bias."""
    rng = np.random.default_rng([rows, columns, depth])
    return [make(shape, dtype, rng) for shape in ((rows, depth), (columns, depth), (columns,))]


def check_both(backend, x, weight, bias=None):
    check_linear(backend, x, weight, bias)
    check_linear_argmax(backend, x, weight)


def scores(rows, logits):
    """x and a weight for which each row of x @ weight.T is `logits`."""
    weight = np.zeros((len(logits), 64), BF16)
    weight[:, 37] = logits
    return np.ones((rows, 64), BF16), weight


def test_each_row_of_the_weight_gives_a_column(backend):
    x, weight = np.float32([[1, 2], [3, -4]]), np.float32([[1, 0], [0, 1], [10, 1]])
    found = check_linear(backend, x, weight, np.float32([0, 0.5, -1]))
    assert found.tolist() == [[1, 2.5, 11], [3, -3.5, 25]]
    values, indices = check_linear_argmax(backend, -x, weight)
    assert (values.tolist(), indices.tolist()) == ([-1, 4], [0, 1])


def test_any_number_of_rows(backend):
    for rows in (0, 1, 2, 3, 8, 9, 16, 17, 65, 257, 600):
        check_both(backend, *inputs(rows, 72, 136))


@pytest.mark.parametrize("rows", FEW_AND_MANY)
def test_any_number_of_columns(backend, rows):
    for columns in AROUND_TILES:
        check_both(backend, *inputs(rows, columns, 72))


@pytest.mark.parametrize("rows", FEW_AND_MANY)
def test_any_depth_and_nothing_past_it_is_read(backend, rows):
    for depth in AROUND_TILES:
        x, weight, bias = inputs(rows, 24, depth)
        check_both(backend, aligned(x), aligned(weight), bias)


@pytest.mark.parametrize(("rows", "depth"), [(1, 4096), (9, 3001), (33, 2568)])
def test_long_sums_lose_no_term(backend, rows, depth):
    x, weight, bias = inputs(rows, 40, depth)
    check_linear(backend, aligned(x), aligned(weight), bias, dtype=F32)
    check_linear_argmax(backend, aligned(x), aligned(weight))


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
def test_random_sums_are_within_the_bound(backend, dtype):
    for rows in FEW_AND_MANY:
        check_both(backend, *inputs(rows, 136, 264, dtype, normal))


@pytest.mark.parametrize(
    "types",
    [
        (F64, F64, F64, F64),
        (E4M3, E4M3, E4M3, E4M3),
        (E5M2, E5M2, E5M2, E5M2),
        (BF16, BF16, F32, F32),
        (F16, F16, F64, E4M3),
        (BF16, BF16, BF16, F64),
        (BF16, E4M3, BF16, BF16),
        (F16, E5M2, F32, F16),
        (BF16, F16, E5M2, F32),
        (F16, F32, F16, F16),
        (F32, BF16, F32, BF16),
        (E4M3, BF16, F16, F32),
        (F32, F64, E4M3, F32),
        (F64, F16, BF16, E5M2),
    ],
    ids=lambda types: "-".join(map(str, types)),
)
def test_each_array_has_its_own_type(kernel, types):
    for rows in FEW_AND_MANY:
        wide = inputs(rows, 24, 80, F64, normal)
        x, weight, bias = (array.astype(t) for array, t in zip(wide, types, strict=False))
        check_linear(kernel, x, weight, bias, dtype=types[3])


@pytest.mark.parametrize(
    ("x_type", "weight_type"), [(F64, F64), (F16, F64), (BF16, E4M3), (E5M2, F32)], ids=str
)
def test_argmax_takes_mixed_types(kernel, x_type, weight_type):
    x, weight, _ = inputs(5, 72, 80, F64, normal)
    check_linear_argmax(kernel, x.astype(x_type), weight.astype(weight_type), index_dtype=np.int32)


@pytest.mark.parametrize(
    ("x_type", "weight_type", "bits"), [(F32, F32, 14), (BF16, F16, 10), (F16, F32, 14)], ids=str
)
def test_the_weight_keeps_all_its_bits(kernel, x_type, weight_type, bits):
    """TF32, or x's type, would round each weight to 1."""
    for rows in FEW_AND_MANY:
        x, weight = np.ones((rows, 16), x_type), np.full((24, 16), 1 + 2.0**-bits, weight_type)
        assert (check_linear(kernel, x, weight, dtype=F32) == 16 + 2.0 ** (4 - bits)).all()


def test_a_float32_x_keeps_all_its_bits(backend):
    for rows in FEW_AND_MANY:
        x, weight = np.full((rows, 16), 1 + 2.0**-14, F32), np.ones((24, 16), F32)
        assert (check_linear(backend, x, weight) == 16 + 2.0**-10).all()


def test_the_bias_is_added_before_the_one_rounding(backend):
    """The product, 257, would round to 256."""
    x, weight = scores(3, [256] * 8)
    weight[:, 0] = 1
    assert (check_linear(backend, x, weight, np.full(8, -256, BF16)) == 1).all()


def test_float16_overflows_only_on_the_store_and_fp8_saturates(kernel):
    x, weight = np.full((3, 16), 300, F16), np.full((8, 16), 300, F16)
    weight[1], weight[2, 8:] = -300, -300
    assert check_linear(kernel, x, weight)[0, :3].tolist() == [np.inf, -np.inf, 0]
    assert check_linear(kernel, x, weight, dtype=E4M3)[0, :3].tolist() == [448, -448, 0]


@pytest.mark.parametrize("layout", INPUT_LAYOUTS)
def test_inputs_may_have_any_strides(kernel, layout):
    view = INPUT_LAYOUTS[layout]
    for rows in FEW_AND_MANY:
        x, weight, bias = inputs(rows, 40, 72, F16)
        check_linear(kernel, view(x), weight, view(bias))
        check_linear(kernel, x, view(weight), bias)
    check_linear_argmax(kernel, view(x), view(weight))


@pytest.mark.parametrize("layout", OUTPUT_LAYOUTS)
def test_outputs_may_have_any_strides(kernel, layout):
    view = OUTPUT_LAYOUTS[layout]
    for rows in FEW_AND_MANY:
        x, weight, bias = inputs(rows, 40, 72, F16)
        check_linear(kernel, x, weight, bias, out=view(rows, 40, F16))
    winners = view(7, 10, F32), view(7, 10, np.int64)
    check_linear_argmax(kernel, x.reshape(7, 10, 72), weight, out=winners)


def test_x_may_have_any_leading_dimensions_whether_or_not_they_merge(backend):
    x, weight, bias = inputs(128, 24, 72)
    for view in (
        x[0],
        x.reshape(4, 32, 72),
        x.reshape(4, 32, 72)[:, :0],
        x.reshape(4, 32, 72)[:2, 1:3],
        x.reshape(4, 32, 72).swapaxes(0, 1),
        x.reshape(2, 2, 2, 2, 2, 2, 2, 72).transpose(6, 1, 0, 3, 2, 5, 4, 7),
    ):
        check_both(backend, view, weight, bias)


def test_the_leading_dimensions_of_the_output_need_not_merge(backend):
    x, weight, bias = inputs(70, 24, 72)
    out = guarded((10, 8, 24), BF16)[:, :7].swapaxes(0, 1)
    check_linear(backend, x.reshape(7, 10, 72), weight, bias, out=out)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_nan_or_an_infinity_stays_in_its_own_row_and_column(backend, special):
    for rows in FEW_AND_MANY:
        x, weight, bias = inputs(rows, 41, 72)
        x[1, 0] = x[-1, -1] = weight[5, 0] = weight[-1, -1] = bias[9] = special
        found = check_linear(backend, x, weight, bias).astype(F32)
        assert np.isfinite(found).sum() == (rows - 2) * (41 - 3)
        check_linear_argmax(backend, x, weight)


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize(("best", "other"), [(-1, -2), (np.inf, 5), (np.nan, np.inf)])
def test_the_first_nan_or_else_the_first_greatest_wins(backend, rows, best, other):
    for tied in ([0, 1], [7, 8, 130], [255, 256], [300, 2099], [2099]):
        logits = np.full(2100, other, F32)
        logits[tied] = best
        out = guarded((rows,), F32), guarded((rows,), np.int64)
        backend.call(rowfold.linear_argmax, *scores(rows, logits), out=out)
        np.testing.assert_array_equal(out, [[best] * rows, [tied[0]] * rows])


@pytest.mark.parametrize("logit", [-np.inf, -7, 0])
def test_equal_logits_give_the_first_column(backend, logit):
    for rows in FEW_AND_MANY:
        values, indices = check_linear_argmax(backend, *scores(rows, [logit] * 300))
        assert (values.tolist(), indices.tolist()) == ([logit] * rows, [0] * rows)


def test_sums_are_ranked_before_they_are_rounded(backend):
    """In bfloat16, 257 would tie with 256."""
    for rows in FEW_AND_MANY:
        x, weight = scores(rows, [256] * 300)
        weight[211, 0] = 1
        values, indices = check_linear_argmax(backend, x, weight)
        assert (values.tolist(), indices.tolist()) == ([257] * rows, [211] * rows)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(1, 1100, 1032), (70, 200, 520)])
def test_the_same_call_gives_the_same_bits(backend, rows, columns, depth):
    x, weight, bias = inputs(rows, columns, depth, BF16, normal)

    def compute():
        out, winners = guarded((rows, columns), F32), (guarded(rows, F32), guarded(rows, np.int64))
        backend.call(rowfold.linear, x, weight, bias, out=out)
        backend.call(rowfold.linear_argmax, x, weight, out=winners)
        return out, *winners

    assert_repeats(backend, compute)


def test_results_are_new_arrays_of_the_library_and_the_types_asked_for(arrays):
    to, back = arrays
    x, weight, bias = inputs(6, 5, 8, F16)
    x = x.reshape(2, 3, 8)
    logits = x @ weight.T
    found = back(rowfold.linear(to(x), to(weight), to(bias)))
    np.testing.assert_array_equal(found, logits + bias, strict=True)
    found = back(rowfold.linear(to(x[0, 0]), to(weight), dtype="float32"))
    np.testing.assert_array_equal(found, logits[0, 0].astype(F32), strict=True)

    best = rowfold.linear_argmax(to(x), to(weight))
    np.testing.assert_array_equal(back(best.values), logits.max(-1).astype(F32), strict=True)
    np.testing.assert_array_equal(back(best.indices), logits.argmax(-1), strict=True)
    best = rowfold.linear_argmax(to(x), to(weight.astype(F64)), index_dtype="int32")
    assert [back(array).dtype for array in best] == [F64, np.int32]


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


BAD_MATRICES = [
    ({"x": ones(2, 4, dtype=np.int32)}, TypeError, "x must .* got int32"),
    ({"x": ones()}, ValueError, "x must"),
    ({"weight": None}, TypeError, "weight must .* got NoneType"),
    ({"weight": ones(3, 4, dtype=np.int8)}, TypeError, "weight must .* got int8"),
    ({"weight": ones(4)}, ValueError, "weight must"),
    ({"weight": ones(1, 3, 4)}, ValueError, "weight must"),
    ({"weight": ones(3, 5)}, ValueError, "weight must .*4.* got .*5"),
]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        *BAD_MATRICES,
        ({"bias": ones(4)}, ValueError, "bias must .*3.* got .*4"),
        ({"bias": ones(1, 3)}, ValueError, "bias must"),
        ({"bias": ones(3, dtype=np.int32)}, TypeError, "bias must .* got int32"),
        ({"bias": 1.0}, TypeError, "bias must .* got float"),
        ({"out": guarded((3, 2), F32)}, ValueError, "out must"),
        ({"out": guarded((2, 3), np.int32)}, TypeError, "out must .* got int32"),
        ({"dtype": "float16"}, TypeError, "out must be float16, as dtype says"),
    ],
)
def test_linear_names_a_bad_argument(default_backend, changes, error, message):
    given = {"x": ones(2, 4), "weight": ones(3, 4), "out": guarded((2, 3), F32)} | changes
    assert_refused(default_backend, error, message, rowfold.linear, **given)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        *BAD_MATRICES,
        ({"out": guarded(2, F32)}, TypeError, "out must be a tuple of values and indices"),
        ({"out": (guarded(3, F32), guarded(2, np.int64))}, ValueError, "values must"),
        ({"out": (guarded(2, F32), guarded(3, np.int64))}, ValueError, "indices must"),
        ({"out": (guarded(2, F16), guarded(2, np.int64))}, TypeError, "values must .*float32"),
        ({"out": (guarded(2, F32), guarded(2, np.int16))}, TypeError, "indices must .* got int16"),
        ({"weight": ones(3, 4, dtype=F64)}, TypeError, "values must .*float64"),
        ({"index_dtype": "int32"}, TypeError, "out's indices must be int32"),
        ({"index_dtype": "int16"}, TypeError, "index_dtype must"),
    ],
)
def test_linear_argmax_names_a_bad_argument(default_backend, changes, error, message):
    out = guarded(2, F32), guarded(2, np.int64)
    given = {"x": ones(2, 4), "weight": ones(3, 4), "out": out} | changes
    assert_refused(default_backend, error, message, rowfold.linear_argmax, **given)


def test_an_integer_dtype_is_refused():
    with pytest.raises(TypeError, match=r"^linear: dtype must .* got int32"):
        rowfold.linear(ones(2, 4), ones(3, 4), dtype="int32")


def test_a_product_is_not_written_in_place():
    x, weight = ones(4, 4), ones(4, 4)
    for out in (x, weight):
        with pytest.raises(ValueError, match=r"^linear: out must"):
            rowfold.linear(x, weight, out=out)


def test_argmax_takes_under_2_to_the_31_columns():
    weight = np.broadcast_to(ones(1, 1), (2**31, 1))
    with pytest.raises(ValueError, match=rf"^linear_argmax: weight must .* got .*{2**31}"):
        rowfold.linear_argmax(ones(0, 1), weight)


@pytest.mark.parametrize(
    ("function", "position", "name"),
    [
        *((rowfold.linear, *each) for each in enumerate(["x", "weight", "bias"])),
        *((rowfold.linear_argmax, *each) for each in enumerate(["x", "weight"])),
    ],
)
def test_an_input_that_records_a_gradient_is_refused(function, position, name):
    args = [torch.ones(2, 4), torch.ones(3, 4), torch.ones(3)][: max(position + 1, 2)]
    args[position].requires_grad_()
    with pytest.raises(ValueError, match=f"^{function.__name__}: {name} must not record a grad"):
        function(*args)
    with torch.no_grad():
        function(*args)


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0)])
def test_an_empty_result_is_planned_as_nothing(rows, columns):
    plan = rowfold.plan(rowfold.linear, np.ones((rows, 4)), np.ones((columns, 4)))
    assert plan.strategy == "none"


@pytest.mark.parametrize("rows", [1, 2, 3, 5])
@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
def test_every_fp8_code_multiplies_as_its_value(kernel, dtype, rows):
    weight = np.zeros((256, 64), dtype)
    weight[np.arange(256), np.arange(256) % 64] = every_pattern(dtype)
    with np.errstate(invalid="ignore"):
        out = check_linear(kernel, np.ones((rows, 64), BF16), weight, dtype=F32)
        np.testing.assert_array_equal(out[-1], every_pattern(dtype).astype(F32))


def test_the_greatest_x_meets_a_small_fp8_weight_without_overflow(kernel):
    x, weight = np.full((1, 32), 2.0**127, BF16), np.full((8, 32), 2.0**-9, E4M3)
    assert (check_linear(kernel, x, weight) == 2.0**123).all()
