"""What add and silu_mul return, in every type.

A GPU compiles a kernel for each three types, so only the CPU is given all of them."""

import itertools

import numpy as np
import pytest

import rowfold
from tests.elementwise.checks import assert_same, check_add, check_silu_mul
from tests.support import data
from tests.support.backends import guarded, guarded_copy
from tests.support.checks import assert_call_repeats, assert_refused
from tests.support.data import BFLOAT16, E4M3, E5M2, FLOATS, INTEGERS, NARROW_FLOATS, TYPES, floats

INF = np.inf

#: Of two inputs and an output.
MIXED_FLOATS = [
    (BFLOAT16, np.float32, BFLOAT16),
    (np.float16, BFLOAT16, np.float32),
    (E4M3, np.float16, E5M2),
    (np.float32, np.float64, E4M3),
]


def names(dtypes):
    return "-".join(np.dtype(dtype).name for dtype in dtypes)


def varied(dtype, rng, each=333):
    kinds = ("normal", "bits", "extremes")
    return np.concatenate([data.make(kind, each, dtype, rng) for kind in kinds])


# add


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_add_takes_every_type(unforced_backend, dtype):
    rng = np.random.default_rng(1)
    check_add(unforced_backend, varied(dtype, rng), varied(dtype, rng))


@pytest.mark.parametrize(
    "dtypes",
    [
        *MIXED_FLOATS,
        (np.float32, np.int64, np.float32),
        (np.int8, np.uint8, np.int64),
        (np.uint32, np.int16, np.uint64),
        (np.int64, np.int32, np.int8),
    ],
    ids=names,
)
def test_add_mixes_types(unforced_backend, dtypes):
    rng = np.random.default_rng(2)
    check_add(unforced_backend, varied(dtypes[0], rng), varied(dtypes[1], rng), dtypes[2])


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_add_takes_every_mix_allowed(cpu_backend, dtype):
    rng = np.random.default_rng(3)
    a = varied(dtype, rng, 23)
    for other in TYPES if dtype in FLOATS else INTEGERS:
        b = varied(other, rng, 23)
        for output in FLOATS if dtype in FLOATS else INTEGERS:
            check_add(cpu_backend, a, b, output)


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=lambda t: t.__name__)
def test_every_two_fp8_values_add(unforced_backend, dtype):
    patterns = data.every_pattern(np.dtype(dtype))
    check_add(unforced_backend, patterns.repeat(256), np.tile(patterns, 256))


def test_a_sum_is_rounded_or_saturated_only_when_stored(unforced_backend):
    def total(a, b, dtypes):
        a, b = np.array([a], dtypes[0]), np.array([b], dtypes[1])
        return check_add(unforced_backend, a, b, dtypes[2]).item()

    assert total(256, 1 + 2**-10, (BFLOAT16, np.float32, BFLOAT16)) == 258
    assert total(60000, 2**16, (np.float16, BFLOAT16, np.float32)) == 125536
    assert total(60000, 60000, [np.float16] * 3) == INF
    assert total(448, 448, [E4M3] * 3) == 448
    assert total(-INF, 1, [E5M2] * 3) == -57344


def test_any_float64_tensor_makes_the_arithmetic_float64(unforced_backend):
    assert check_add(unforced_backend, floats(2**40), floats(1), np.float64).item() == 2**40 + 1
    assert check_add(unforced_backend, floats(16), np.float64([1 + 2**-40]), E4M3).item() == 18


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap(unforced_backend, dtype):
    lowest, highest = data.limits(dtype)
    found = check_add(unforced_backend, np.array([highest, lowest], dtype), np.array([1, 0], dtype))
    assert found.tolist() == [lowest, lowest]


def test_a_wider_output_holds_what_would_have_wrapped(unforced_backend):
    found = check_add(unforced_backend, np.int8([127, -128]), np.uint8([255, 0]), np.int64)
    assert found.tolist() == [382, -128]


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16, np.float64], ids=lambda t: t.__name__)
def test_a_number_is_added_in_the_working_type(unforced_backend, dtype):
    a = varied(dtype, np.random.default_rng(4))
    for b in (1, 0.1, 0.0, -0.0, 2.0**-149, 1e60, -INF, np.nan, 2**24 + 1, -(2**63), 2**64 - 1):
        check_add(unforced_backend, a, b)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64], ids=lambda t: t.__name__)
def test_any_whole_number_of_64_bits_is_added_exactly(unforced_backend, dtype):
    a = varied(dtype, np.random.default_rng(5))
    for b in (0, 1, -1, 300, 3.0, -3.0, 2**53 + 1, 2**63 - 1, -(2**63), 2**63 + 1, 2**64 - 1):
        check_add(unforced_backend, a, b)


@pytest.mark.parametrize("width", [40, 7, 1100])
def test_b_broadcasts_along_any_dimensions(unforced_backend, width):
    rng = np.random.default_rng(width)
    a = data.make("normal", (3, 5, width), np.float32, rng)
    for shape in itertools.product((1, 3), (1, 5), (1, width)):
        for dropped in range(4):
            b = data.make("normal", shape[dropped:], np.float32, rng)
            check_add(unforced_backend, a, b)


def test_one_b_for_each_row_may_be_of_another_type(unforced_backend):
    rng = np.random.default_rng(6)
    for dtype, other in [(BFLOAT16, np.float64), (np.int64, np.int8)]:
        a, b = data.make("normal", (9, 48), dtype, rng), data.make("normal", (9, 1), other, rng)
        check_add(unforced_backend, a, b)


@pytest.mark.parametrize("shape", [(), (1,), (5,)], ids=str)
@pytest.mark.parametrize("dtype", [np.int32, np.int64], ids=lambda t: t.__name__)
def test_a_position_advances_in_place(unforced_backend, dtype, shape):
    position = guarded_copy(np.full(shape, 41, dtype))
    for step in (1, 1, np.array(8, dtype), -3):
        check_add(unforced_backend, position, step, out=position)
    assert (position == 48).all()


# silu_mul


def check_silu_mul_of(backend, dtypes, rng, each=333):
    gate = varied(dtypes[0], rng, each)
    gate[:each:2] = rng.uniform(-110, 30, len(gate[:each:2]))
    check_silu_mul(backend, gate, data.make("normal", len(gate), dtypes[1], rng), dtypes[2])


@pytest.mark.parametrize("dtypes", [*([dtype] * 3 for dtype in FLOATS), *MIXED_FLOATS], ids=names)
def test_silu_mul_takes_every_float_type_and_mixes_them(unforced_backend, dtypes):
    check_silu_mul_of(unforced_backend, dtypes, np.random.default_rng(7), 3333)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_silu_mul_takes_every_mix(cpu_backend, dtype):
    rng = np.random.default_rng(8)
    for others in itertools.product(FLOATS, FLOATS):
        check_silu_mul_of(cpu_backend, (dtype, *others), rng, 23)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_every_bit_pattern_is_a_gate(unforced_backend, dtype):
    gate = data.every_pattern(dtype)
    up = data.make("normal", len(gate), dtype, np.random.default_rng(9))
    check_silu_mul(unforced_backend, gate, up)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_gate_far_from_zero_gives_zero_or_itself_times_up(unforced_backend, dtype):
    up = np.array([1, -1, 0.5, 0], dtype)
    largest = min(float(np.nextafter(np.array(data.limits(dtype)[1], dtype), up[3])), 1e38)
    for far in (448 if dtype == E4M3 else 1000, largest):
        gate = np.full(4, far, dtype)
        assert check_silu_mul(unforced_backend, -gate, up).tolist() == [0] * 4
        assert check_silu_mul(unforced_backend, gate, up).tolist() == (gate * up).tolist()


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != E4M3], ids=str)
def test_an_infinite_gate_gives_the_limit_and_nan_stays(unforced_backend, dtype):
    most = 57344 if dtype == E5M2 else INF
    gate, up, expected = (
        np.array(column, dtype)
        for column in zip(
            (INF, 2, most),
            (INF, -2, -most),
            (-INF, 2, -0.0),
            (-0.0, 2, -0.0),
            (-1, INF, -most),
            (np.nan, 2, np.nan),
            (-1000, np.nan, np.nan),
            (INF, 0, np.nan),
            strict=True,
        )
    )
    out = guarded(gate.shape, dtype)
    unforced_backend.call(rowfold.silu_mul, gate, up, out=out)
    assert_same(out, expected, f"silu_mul({gate}, {up})")


def test_a_float64_gate_is_accurate_until_its_exponential_vanishes(unforced_backend):
    gate = np.linspace(-760, 50, 4001)
    check_silu_mul(unforced_backend, gate, np.full_like(gate, 3))


@pytest.mark.parametrize("width", [1, 64, 171, 1376])
def test_gate_and_up_may_be_the_halves_of_one_buffer(unforced_backend, width):
    fused = data.make("normal", (5, 2 * width), BFLOAT16, np.random.default_rng(width))
    gate, up = fused[:, :width], fused[:, width:]
    expected = np.hstack([check_silu_mul(unforced_backend, gate, up), up])
    unforced_backend.call(rowfold.silu_mul, gate, up, out=gate)
    assert_same(fused, expected, "in place, with up left as it was")
    check_silu_mul(unforced_backend, fused[:, ::2], fused[:, 1::2])


def test_silu_mul_gives_the_same_bits_again(unforced_backend):
    gate, up = data.make("normal", (2, 200_000), np.float32, np.random.default_rng(10))
    assert_call_repeats(
        unforced_backend, rowfold.silu_mul, gate, up, shape=up.shape, dtype=up.dtype
    )


# Both


@pytest.mark.parametrize("check", [check_add, check_silu_mul], ids=["add", "silu_mul"])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=lambda t: t.__name__)
def test_the_output_may_be_either_input_or_both(unforced_backend, check, dtype):
    first, second = data.make("normal", (2, 20003), dtype, np.random.default_rng(11))
    for arrange in (lambda x: (x, second.copy()), lambda x: (second.copy(), x), lambda x: (x, x)):
        out = guarded_copy(first)
        check(unforced_backend, *arrange(out), out=out)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [(rowfold.add, ("a", "b")), (rowfold.silu_mul, ("gate", "up"))],
    ids=["add", "silu_mul"],
)
def test_an_output_at_an_inputs_address_needs_its_layout(default_backend, function, inputs):
    memory, other = guarded((4, 8), np.float32), np.ones((4, 4), np.float32)
    x = memory[:, :4]
    for name, given in zip(inputs, [(x, other), (other, x)], strict=True):
        message = (
            f"out must have its own memory or the input's very layout, got an overlap with {name}$"
        )
        for out in (x.T, memory[:, ::2], memory.view(np.float16)[:, :8:2]):
            assert_refused(default_backend, ValueError, message, function, *given, out=out)


def test_a_b_that_broadcasts_may_not_start_where_the_output_does(default_backend):
    a = guarded((3, 4), np.float32)
    message = "out must have its own memory .* got an overlap with b"
    assert_refused(default_backend, ValueError, message, rowfold.add, a, a[0], out=a)


WHOLE = {"a": np.ones((2, 3), np.int32), "out": guarded((2, 3), np.int32)}


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "a must .* got bool", {"a": np.ones((2, 3), bool)}),
        (TypeError, "b must .* got bool", {"b": np.ones((2, 3), bool)}),
        (TypeError, "b must be given, got none", {"b": None}),
        (TypeError, "b must be a number or a .* got complex", {"b": 1j}),
        (TypeError, "b must be of an integer .* int32, got float32", WHOLE | {"b": floats(1)}),
        (TypeError, "out must be of an integer .* int32, got float32", {"a": WHOLE["a"]}),
        (TypeError, "out must be of a float .* float32, got int32", {"out": WHOLE["out"]}),
        (ValueError, r"b must be a whole number .* got 0\.5", WHOLE | {"b": 0.5}),
        (ValueError, "b must be a whole number .* got nan", WHOLE | {"b": np.nan}),
        (ValueError, f"b must fit in 64 bits, got {2**64}", WHOLE | {"b": 2**64}),
        (ValueError, f"b must fit in 64 bits, got {-(2**63) - 1}", WHOLE | {"b": -(2**63) - 1}),
        (ValueError, r"b must broadcast to the shape \[2, 3\], got \[2\]", {"b": floats(1, 2)}),
        (ValueError, r"b must broadcast .* got \[1, 2, 3\]", {"b": np.ones((1, 2, 3))}),
        (ValueError, r"out must have shape \[3\], got \[2, 3\]", {"a": floats(1, 2, 3)}),
    ],
)
def test_add_refuses_bad_arguments_by_name(default_backend, error, message, changes):
    given = {"a": np.ones((2, 3), np.float32), "b": 1, "out": guarded((2, 3), np.float32)}
    assert_refused(default_backend, error, message, rowfold.add, **given | changes)


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "gate must .*float.* got int32", {"gate": np.int32([1, 2])}),
        (TypeError, "up must .*float.* got uint8", {"up": np.uint8([1, 2])}),
        (TypeError, "out must .*float.* got int64", {"out": guarded((2,), np.int64)}),
        (TypeError, "up must be a .* got float", {"up": 2.0}),
        (ValueError, r"up must have shape \[2\], got \[1\]", {"up": floats(1)}),
        (ValueError, r"out must have shape \[2\], got \[3\]", {"out": guarded((3,), np.float32)}),
    ],
)
def test_silu_mul_refuses_bad_arguments_by_name(default_backend, error, message, changes):
    given = {"gate": floats(1, 2), "up": floats(3, 4), "out": guarded((2,), np.float32)}
    assert_refused(default_backend, error, message, rowfold.silu_mul, **given | changes)


def test_an_added_number_may_lie_beyond_float32(unforced_backend):
    out = guarded((3,), np.float32)
    unforced_backend.call(rowfold.add, np.float32([-3e38, -np.inf, 0]), 4e38, out=out)
    np.testing.assert_allclose(out, [1e38, -np.inf, np.inf], rtol=2e-7)
