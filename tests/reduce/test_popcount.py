"""What popcount returns, on every instruction set and forced strategy."""

import itertools

import numpy as np
import pytest

import rowfold
from tests.aggregate.checks import AGGREGATE_BACKENDS
from tests.reduce.checks import check_popcount
from tests.support import data
from tests.support.backends import OLDER_GPUS, fixture_over, guarded
from tests.support.checks import assert_refused

backend = fixture_over(AGGREGATE_BACKENDS)


def folds_for(backend):
    """Tests of every strategy keep to these, since a GPU compiles each, and an older one again."""
    folds = [(np.int32, "or"), (np.uint8, "and"), (np.int64, "xor")]
    return folds[:1] if backend in OLDER_GPUS else folds


def bitmaps(op, shape, dtype, rng):
    return data.foldable(op, shape, dtype, rng, shape[-2])


def test_the_sign_bit_is_a_bit_like_any_other(backend):
    assert check_popcount(backend, np.int32([[1], [2], [-(2**31)]]), "or").tolist() == [3]


def test_the_defaults_are_or_and_int64():
    counts = rowfold.popcount(np.uint8([[1, 3], [2, 3]]))
    np.testing.assert_array_equal(counts, np.int64([2, 2]), strict=True)


@pytest.mark.parametrize("dtype", data.INTEGERS, ids=str)
def test_every_operator_counts_every_type_within_its_own_width(unforced_backend, dtype):
    rng = np.random.default_rng(1)
    for op in ("or", "and", "xor"):
        x = bitmaps(op, (5, 208), dtype, rng)
        x[:, 0] = ~dtype.type(0)
        assert check_popcount(unforced_backend, x, op)[0] == 8 * dtype.itemsize
        check_popcount(unforced_backend, data.make("bits", (2, 208), dtype, rng), op)
    check_popcount(unforced_backend, x, "xor", total=True)


@pytest.mark.parametrize("dtype", [*map(str, data.INTEGERS), "float32"])
def test_counts_come_in_any_integer_type_or_float32(unforced_backend, dtype):
    """The total wraps in 8 bits."""
    x = data.make("bits", (4, 24), np.int32, np.random.default_rng(2))
    for total in (False, True):
        check_popcount(unforced_backend, x, "or", total=total, dtype=dtype)


def test_a_float32_total_is_counted_exactly_and_rounded_once(backend):
    x = np.full((1, 2**20 + 3), 2**31 - 1, np.int32)
    assert check_popcount(backend, x, "or", total=True, dtype="float32") == np.float32(31 * x.size)


@pytest.mark.parametrize("words", [1, 2, 3, 4, 15, 16, 17, 24, 33, 127, 128, 1001, 4096, 70001])
def test_any_number_of_words(backend, words):
    """Rows lie end to end, or misaligned among words that would spoil them."""
    rng = np.random.default_rng(words)
    for dtype, op in folds_for(backend):
        x = bitmaps(op, (4, words), dtype, rng)
        apart = data.surrounded(x, data.spoiler(op, x.dtype), lead=1 + words % 5)
        check_popcount(backend, x, op)
        check_popcount(backend, apart, op)
        check_popcount(backend, apart if words % 2 else x, op, total=True)


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 8, 9, 33, 64, 257, 20011])
def test_any_number_of_rows(backend, rows):
    rng = np.random.default_rng(rows)
    for (dtype, op), total in itertools.product(folds_for(backend), (False, True)):
        check_popcount(backend, bitmaps(op, (rows, 16), dtype, rng), op, total=total)


def test_no_rows_give_the_bits_of_the_identity(backend):
    for dtype, op in folds_for(backend):
        bits = 8 if op == "and" else 0
        assert check_popcount(backend, np.zeros((0, 5), dtype), op).tolist() == [bits] * 5
        assert check_popcount(backend, np.zeros((0, 5), dtype), op, total=True) == 5 * bits


@pytest.mark.parametrize("shape", [(3, 0), (2, 3, 0), (0, 3, 4), (0, 0)], ids=str)
def test_sizes_of_zero(backend, shape):
    assert check_popcount(backend, np.ones(shape, np.int32), "or").size == 0
    assert not check_popcount(backend, np.ones(shape, np.int32), "or", total=True).any()


@pytest.mark.parametrize("shape", [(7, 3, 24), (300, 2, 1), (2, 3, 40, 5), (3, 2, 9000)], ids=str)
def test_each_of_a_batch_has_its_own_counts(backend, shape):
    x = bitmaps("or", shape, np.int32, np.random.default_rng(3))
    for total in (False, True):
        check_popcount(backend, x, "or", total=total)


@pytest.mark.parametrize("view", data.VIEWS.values(), ids=data.VIEWS)
def test_any_strides(backend, view):
    x = view(data.foldable("or", (64, 1280), np.int32, np.random.default_rng(4), 300))
    for total in (False, True):
        check_popcount(backend, x, "or", total=total)


def test_the_output_may_be_strided_or_misaligned(backend):
    x = bitmaps("or", (6, 3, 40), np.int32, np.random.default_rng(5))
    check_popcount(backend, x, "or", out=guarded((40, 6), np.int64).T)
    check_popcount(backend, x, "or", out=guarded((6, 41), np.int64)[:, 1:])
    check_popcount(backend, x, "or", total=True, out=guarded((18,), np.int64)[1::3])


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (TypeError, "bitmaps must .* got float32", {"bitmaps": np.ones((3, 4), np.float32)}),
        (TypeError, "bitmaps must .* got bool", {"bitmaps": np.ones((3, 4), bool)}),
        (ValueError, "bitmaps must .* got 1", {"bitmaps": np.ones(4, np.int32)}),
        (ValueError, "op must .*sum", {"op": "sum"}),
        (TypeError, "(out|dtype) must .* got .*float64", {"dtype": "float64"}),
        (TypeError, "(out|dtype) must .* got .*float16", {"dtype": "float16"}),
        (ValueError, r"out must .*\[5\].* got \[4\]", {"bitmaps": np.ones((3, 5), np.int32)}),
        (ValueError, r"out must .* got \[4\]", {"total": True}),
    ],
)
def test_bad_arguments_are_refused_by_name(default_backend, error, message, arguments):
    arguments = {"bitmaps": np.ones((3, 4), np.int32), **arguments}
    out = guarded((4,), arguments.get("dtype", np.int64))
    assert_refused(default_backend, error, message, rowfold.popcount, out=out, **arguments)
