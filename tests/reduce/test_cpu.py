"""The CPU folds several rows in step, and a long row as several tiles."""

import numpy as np
import pytest

import rowfold
from tests.reduce.checks import check_arg, check_reduce, every_fold
from tests.support import data
from tests.support.backends import UNFORCED, fixture_over, guarded
from tests.support.checks import run

backend = fixture_over([backend for backend in UNFORCED if backend.device == "cpu"])

TILE = 2048
READ_IN_PLACE = [*data.FLOATS[:4], np.dtype(np.int32), np.dtype(np.uint64)]
each_type = pytest.mark.parametrize("dtype", READ_IN_PLACE, ids=str)
each_float = pytest.mark.parametrize("dtype", data.FLOATS[:4], ids=str)


@each_type
@pytest.mark.parametrize(("op", "winner"), [("max", 7), ("min", 3)])
def test_the_first_winner_is_found_at_every_position(backend, dtype, op, winner):
    for length in (7, 15, 16, 17, 63, 64, 65, 128, 203):
        alone, with_later_ties = np.eye(length, dtype=bool), np.tri(length, dtype=bool).T
        for places in (alone, with_later_ties):
            x = np.where(places, winner, 5).astype(dtype, order="C")
            assert check_arg(backend, x, op).tolist() == list(range(length))


@each_float
@pytest.mark.parametrize("op", ["max", "min"])
def test_a_nan_wins_its_own_row_and_no_other(backend, dtype, op):
    rows, length = 11, 203
    clean = data.foldable(op, (rows, length), dtype, np.random.default_rng(0))
    for row in range(rows):
        for place in (0, 70, 195, length - 1):
            x = clean.copy()
            x[row, place] = np.nan
            values, indices = check_reduce(backend, x, op, return_indices=True)
            assert np.isnan(values).nonzero()[0].tolist() == [row]
            assert indices[row] == place


@each_float
def test_infinities_of_both_signs_are_not_taken_for_a_nan(backend, dtype):
    x = np.ones((9, 203), dtype)
    x[:, 70], x[:, 134] = np.inf, -np.inf
    assert check_arg(backend, x, "max").tolist() == [70] * 9
    assert check_arg(backend, x, "min").tolist() == [134] * 9


@each_float
@pytest.mark.parametrize("winner", [7, np.nan])
def test_the_first_of_the_winning_tiles_gives_the_position(backend, dtype, winner):
    length = 9 * TILE + 5
    places = [0, *(tile * TILE + side for tile in range(1, 10) for side in (-1, 0)), length - 1]
    x = np.full((len(places), length), 5, dtype)
    for row in range(len(places)):
        x[row, places[row:]] = winner
    assert check_arg(backend, x, "max").tolist() == places
    assert (
        check_arg(backend, x.ravel(), "max", offsets=np.arange(len(x) + 1) * length).tolist()
        == places
    )


@each_type
@pytest.mark.parametrize("rows", [2000, 15000, 120000])
def test_parts_of_long_columns_are_joined_in_order(backend, dtype, rows):
    """They make one, two and three rounds of joins."""
    places = np.linspace(0, rows - 1, 19).astype(int)
    x = np.where(np.arange(rows)[:, None] >= places, 7, 5).astype(dtype)
    assert check_arg(backend, x, "max", axis=0).tolist() == places.tolist()
    check_reduce(backend, x, "mean", axis=0)


@each_type
@pytest.mark.parametrize("length", [21, 203, 4 * TILE - 1, 4 * TILE, 4 * TILE + 1, 7 * TILE + 9])
def test_every_element_counts_once_and_none_beside_the_row(backend, dtype, length):
    rng = np.random.default_rng(length)
    for fold in every_fold(dtype):
        x = data.foldable(fold.op, (7, length), dtype, rng, length)
        check_reduce(backend, data.surrounded(x, data.spoiler(fold.op, dtype)), **fold.options)


@pytest.mark.parametrize("bad", [-1, 0, 211])
def test_a_bad_offset_is_found_at_every_position(backend, bad):
    x = np.ones(210, np.float32)
    for place in range(2 if bad == 0 else 0, 71):
        offsets = np.arange(71) * 3
        offsets[place] = bad
        fault = f"offsets must .* got {bad} at position {place}"
        check_reduce(backend, x, "sum", offsets=offsets, fault=fault)


@pytest.mark.parametrize("length", [21, 203, 4 * TILE])
def test_a_sum_has_the_same_bits_whichever_rows_are_beside_it(backend, length):
    x = np.random.default_rng(1).standard_normal((11, length), np.float32)
    together = check_reduce(backend, x, "sum")
    for row, expected in zip(x, together, strict=True):
        alone = guarded((), np.float32)
        run(backend, rowfold.reduce, row, "sum", out=alone)
        assert alone.tobytes() == expected.tobytes()


@pytest.mark.parametrize("length", [TILE - 1, TILE, 4 * TILE - 1, 4 * TILE, 64 * TILE])
def test_sums_whose_roundings_all_go_one_way_stay_accurate(backend, length):
    terms = np.linspace(0.1, 2, 39, dtype=np.float32)
    check_reduce(backend, np.repeat(terms[:, None], length, axis=1), "sum")
