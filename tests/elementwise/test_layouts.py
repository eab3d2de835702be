"""Element-wise arithmetic and movement at every length and in every layout.

The types are few, since a GPU compiles each, and NumPy's own, since CuPy carries negative strides.
"""

import numpy as np
import pytest

import rowfold
from tests.elementwise.checks import MAP_BACKENDS, check_add, check_convert, check_silu_mul
from tests.move.checks import check_copy_blocks, check_gather_rows
from tests.support import data
from tests.support.backends import fixture_over, guarded, guarded_copy
from tests.support.checks import assert_refused

backend = fixture_over(MAP_BACKENDS)

#: Beside a GPU's vectors, a warp's pieces and a block's, and beside the CPU's tiles and pieces.
LENGTHS = [1, 2, 3, 5, 12, *(2**n + d for n in (3, 4, 5, 7, 8, 9, 10, 12, 14) for d in (-1, 0, 1))]


def halves(shape, seed):
    return data.make("normal", shape, np.float16, np.random.default_rng(seed))


def check_arithmetic(backend, x, y, make_out=guarded):
    check_convert(backend, x, out=make_out(x.shape, np.float32), scale=3)
    check_add(backend, x, y, out=make_out(x.shape, np.float16))
    check_silu_mul(backend, x, y, out=make_out(x.shape, np.float16))


def check_movement(backend, x, make_out=guarded):
    """Takes x for a table, and for a list of blocks."""
    ids = np.arange(len(x) - 1, -2, -1)
    check_gather_rows(backend, x, ids, out=make_out((len(ids), *x.shape[1:]), x.dtype))
    out = make_out(x.shape, x.dtype)
    some = range(len(x))[:70]
    check_copy_blocks(backend, [x[i, ...] for i in some], [out[~i, ...] for i in some])


def padded(lead):
    """Makes outputs whose rows start `lead` elements after a multiple of 16."""

    def make_out(shape, dtype):
        width = (lead + shape[-1] + 16) // 16 * 16
        return guarded((*shape[:-1], width), dtype)[..., lead : lead + shape[-1]]

    return make_out


def placed(array, make_out):
    view = make_out(array.shape, array.dtype)
    view[...] = array
    return view


@pytest.mark.parametrize("length", LENGTHS)
def test_arithmetic_at_any_length(backend, length):
    """Rows lie end to end, or aligned so that each ends within a vector, or misaligned."""
    x, y = halves((2, length), 1), halves((2, length), 2)
    check_arithmetic(backend, x[0], y[0])
    for make_out in (padded(0), padded(1)):
        check_arithmetic(backend, placed(x, make_out), placed(y, make_out), make_out)


@pytest.mark.parametrize("length", LENGTHS)
def test_movement_at_any_length(backend, length):
    for dtype in (np.uint8, np.float32):
        x = data.make("bits", (3, length), dtype, np.random.default_rng(length))
        for make_out in (guarded, padded(0), padded(1)):
            check_movement(backend, placed(x, make_out), make_out)


@pytest.mark.parametrize("length", [1, 7, 9, 255, 1027, 4099])
def test_a_ragged_tail_is_written_once_in_place(backend, length):
    x = placed(halves((3, length), 3), padded(0))
    check_add(backend, x, x, out=x)
    x = guarded_copy(halves(length, 4))
    check_add(backend, x, x, out=x)


@pytest.mark.parametrize("shape", [(5000, 1), (3001, 3), (1031, 8), (517, 20), (67, 300)], ids=str)
def test_many_short_rows(backend, shape):
    x, y = (placed(halves(shape, seed), padded(0)) for seed in (5, 6))
    check_arithmetic(backend, x, y, padded(0))
    check_movement(backend, x, padded(0))


@pytest.mark.parametrize("lead", [1, 2, 4])
def test_any_one_operand_may_be_misaligned(backend, lead):
    x, y = halves((3, 272), 7), halves((3, 272), 8)
    check_arithmetic(backend, placed(x, padded(lead)), y)
    check_arithmetic(backend, x, placed(y, padded(lead)))
    check_arithmetic(backend, x, y, padded(lead))
    check_movement(backend, placed(x, padded(lead)))
    check_movement(backend, x, padded(lead))


def test_rows_of_an_odd_width_may_start_aligned(backend):
    """Only the first of them is."""
    x, y = halves((9, 67), 9)[:, :64], halves((9, 64), 10)
    check_arithmetic(backend, x, y)
    check_arithmetic(backend, y, x)
    check_arithmetic(backend, y, y, lambda shape, dtype: guarded((9, 67), dtype)[:, :64])
    check_movement(backend, x)


@pytest.mark.parametrize("view", data.VIEWS.values(), ids=data.VIEWS)
def test_inputs_may_have_any_strides(backend, view):
    x = view(halves((64, 1280), 11))
    y = halves(x.shape, 12)
    check_arithmetic(backend, x, y)
    check_add(backend, y, x)
    check_movement(backend, x)


def with_axes_reversed(shape, dtype):
    return guarded(shape[::-1], dtype).T


OUTPUTS = {
    "transposed": with_axes_reversed,
    "stepped": lambda shape, dtype: guarded((*shape, 3), dtype)[..., 1],
    "reversed": lambda shape, dtype: np.flip(guarded(shape, dtype)),
    "rows reversed": lambda shape, dtype: guarded(shape, dtype)[::-1],
}


@pytest.mark.parametrize("make_out", OUTPUTS.values(), ids=OUTPUTS)
def test_outputs_may_have_any_strides(backend, make_out):
    """With contiguous inputs, with inputs that lie as they do, and in place."""
    x, y = halves((8, 5, 136), 13), halves((8, 5, 136), 14)
    for first, second in [(x, y), (placed(x, make_out), placed(y, make_out))]:
        check_arithmetic(backend, first, second, make_out)
        check_movement(backend, first, make_out)
    check_add(backend, first, second, out=first)


@pytest.mark.parametrize("ndim", range(9))
def test_up_to_eight_dimensions_of_which_none_merge(backend, ndim):
    shape = (3, 2, 2, 3, 2, 2, 2, 5)[:ndim]
    x = halves([extent + 1 for extent in shape], 15)[(*map(slice, shape), ...)]
    y = halves(shape[::-1], 16).T
    check_arithmetic(backend, x, y)
    check_arithmetic(backend, x, y, with_axes_reversed)
    if ndim:
        check_movement(backend, x)


def test_dimensions_of_one_may_lie_anywhere(backend):
    x = halves((1, 6, 1, 24, 1), 17)
    check_arithmetic(backend, x, halves(x.shape[::-1], 18).T)
    check_movement(backend, x[0], with_axes_reversed)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (2, 0, 5)], ids=str)
def test_sizes_of_zero_write_nothing(backend, shape):
    x = np.ones(shape, np.float16)
    check_arithmetic(backend, x, x)
    check_add(backend, x, 1)
    check_movement(backend, np.ones((2, *shape), np.float16))


def test_an_output_with_a_zero_stride_is_refused(default_backend):
    x = halves((3, 4), 19)
    out = np.lib.stride_tricks.as_strided(guarded((4,), x.dtype), (3, 4), (0, 2))
    message = r"out is written, so it must not overlap itself, got shape .* with strides \[0, "
    for function, second in [
        (rowfold.convert, None),
        (rowfold.add, 1),
        (rowfold.silu_mul, x),
        (rowfold.gather_rows, np.arange(3)),
    ]:
        assert_refused(default_backend, ValueError, message, function, x, second, out=out)


def test_a_ninth_dimension_is_refused(default_backend):
    x, message = halves((1,) * 9, 20), "a must have at most 8 dimensions, got 9"
    out = guarded(x.shape, x.dtype)
    assert_refused(default_backend, ValueError, message, rowfold.add, x, 1, out=out)
