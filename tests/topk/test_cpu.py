"""Short rows, long rows of floats and strided axes, on each of the CPU's instruction sets."""

import itertools

import numpy as np
import pytest

import rowfold
from tests.support import data
from tests.support.backends import UNFORCED, fixture_over, guarded
from tests.support.data import BFLOAT16
from tests.topk.checks import check, run

backend = fixture_over([each for each in UNFORCED if each.device == "cpu"])

#: Every order, direction and tie rule, in a cycle in which neighbours differ.
RULES = [
    {"order": ["value", "index", "any"][i % 3], "largest": i % 4 < 2, "ties": ties}
    for i, ties in enumerate(["first", "last"] * 6)
]
COMPARED_AS_FLOATS = [np.dtype(each) for each in (np.float32, np.float64, np.float16, BFLOAT16)]


def check_by(strategy, backend, x, k, **options):
    """The outputs lie the way that x does."""
    order = "C" if x.strides[-1] <= abs(x.strides[0]) else "F"
    shape, index_dtype = (*x.shape[:-1], k), options.pop("index_dtype", np.int64)
    out = tuple(
        guarded(shape, dtype) if order == "C" else guarded(shape[::-1], dtype).T
        for dtype in (x.dtype, index_dtype)
    )
    with rowfold.options(instruction_set=backend.instruction_set):
        assert rowfold.plan(rowfold.topk, x, k, **options).strategy == strategy
    check(backend, x, k, out=out, **options)


def columns(kind, count, length, dtype, rng):
    """[count, length], with the segments side by side in memory."""
    return np.asfortranarray(data.make(kind, (count, length), dtype, rng))


# Short rows


def test_the_network_ranks_every_short_length_with_every_k(backend):
    rng = np.random.default_rng(0)
    for length in [*range(1, 67), 96, 127, 128]:
        x = rng.integers(0, 2 * length, (4 * length + 13, length)).astype(np.float32)
        assert rowfold.plan(rowfold.topk, x, 1).strategy == "network"
        best_first = np.argsort(-x, kind="stable")
        for k in range(1, length + 1):
            np.testing.assert_array_equal(run(backend, x, k)[1], best_first[:, :k])


@pytest.mark.parametrize("dtype", data.TYPES, ids=str)
def test_the_network_takes_every_type_and_rule(backend, dtype):
    rng = np.random.default_rng(1)
    sizes = itertools.cycle([(8, 3), (19, 1), (31, 30), (32, 7), (5, 2)])
    for kind, rules in zip(itertools.cycle(["bits", "few", "extremes", "narrow", "equal"]), RULES):
        length, k = next(sizes)
        check_by("network", backend, data.make(kind, (35, length), dtype, rng), k, **rules)
        check_by("network", backend, columns(kind, 35, length, dtype, rng), k, **rules)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
def test_the_network_takes_any_strides_and_ids_and_pads(backend, dtype):
    rng = np.random.default_rng(2)
    whole = data.make("normal", (3, 32, 30), dtype, rng)
    views = [whole[:, :29, 3:20], whole[::-1, ::-2, ::-3], whole.transpose(0, 2, 1)[:, 1:]]
    views += [np.broadcast_to(part, whole.shape) for part in (whole[:, :1], whole[..., :1])]
    for x in views:
        ids = rng.permutation(x.size).reshape(x.shape).astype(np.int32)
        check_by("network", backend, x, 4, index_dtype=np.int32)
        check_by("network", backend, x, 6, ids=ids, order="index", ties="last")
        check_by("network", backend, x, x.shape[-1] + 2, ids=ids[0, 0], largest=False)


def test_the_network_shares_many_rows_among_tasks(backend):
    x = np.random.default_rng(3).standard_normal((20011, 12), np.float32)
    np.testing.assert_array_equal(run(backend, x, 5)[1], np.argsort(-x, kind="stable")[:, :5])


# Long rows of floats


@pytest.mark.parametrize("dtype", COMPARED_AS_FLOATS, ids=str)
def test_a_late_element_of_any_kind_is_compared_with_a_bound_of_any_kind(backend, dtype):
    """A segment is filled with one value, which becomes its bound. Each value then comes once."""
    tiny = np.array([1], f"u{dtype.itemsize}").view(dtype)[0]
    special = np.array([-np.nan, -np.inf, -1, -tiny, -0.0, 0, tiny, 1, np.inf, np.nan], dtype)
    x = special[:, None].repeat(6000, axis=1)
    x[:, 5000:5500:50] = special
    for largest, ties in itertools.product((True, False), ("first", "last")):
        check(backend, x, 12, largest=largest, ties=ties)
        check_by("strips", backend, np.asfortranarray(x), 12, largest=largest, ties=ties)


@pytest.mark.parametrize("dtype", COMPARED_AS_FLOATS, ids=str)
def test_long_rows_of_floats_with_any_data(backend, dtype):
    rng, rules = np.random.default_rng(4), itertools.cycle(RULES[:11])
    for kind, k in itertools.product(data.KINDS, (1, 33, 160, 161)):
        check(backend, data.make(kind, (1, 62011), dtype, rng), k, note=kind, **next(rules))


def test_a_mask_hides_elements_after_hits_have_become_rare(backend):
    rng = np.random.default_rng(5)
    x = -abs(data.make("normal", (20, 9000), np.float32, rng))
    mask = rng.random(x.shape) < 0.99
    mask[0, :8000] = False  # so its bound stays at 0
    x[~mask] = np.inf
    check(backend, x, 5, mask=mask)
    check_by("strips", backend, np.asfortranarray(x), 5, mask=mask)


# Strided axes


@pytest.mark.parametrize("dtype", data.TYPES, ids=str)
def test_strips_take_every_type_and_rule(backend, dtype):
    rng = np.random.default_rng(6)
    sizes = itertools.cycle([(19, 1500, 3), (3, 4000, 10), (9, 257, 300), (35, 700, 40)])
    for kind, rules in zip(itertools.cycle(data.KINDS), RULES):
        count, length, k = next(sizes)
        x = columns(kind, count, length, dtype, rng)
        check_by("strips", backend, x, k, **rules)


@pytest.mark.parametrize("count", [2, 7, 8, 15, 16, 17, 32, 33, 128, 129, 300])
def test_a_strip_of_any_width_reads_nothing_beside_it(backend, count):
    """Its neighbours would win."""
    x = columns("normal", count, 1100, np.float32, np.random.default_rng(count))
    with rowfold.options(threads=1):
        check_by("strips", backend, x, 4)
        check_by("strips" if count >= 8 else "rows", backend, data.surrounded(x.T, np.inf).T, 4)


def test_strips_take_any_strides_with_a_k_and_ids_for_each_segment(backend):
    rng = np.random.default_rng(7)
    whole = data.make("normal", (2, 1300, 40), np.float32, rng).transpose(0, 2, 1)
    for x in (whole, whole[:, ::2], whole[:, ::-1], whole[..., ::-1]):
        ids, row_k = rng.permutation(x.shape[-1]), rng.integers(0, 9, x.shape[:-1])
        check_by("strips", backend, x, 7, ids=ids, row_k=row_k)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_strip_is_scanned_in_parts(backend, threads):
    rng, rules = np.random.default_rng(8), itertools.cycle(RULES)
    for kind, dtype in itertools.product(("normal", "few", "ascending"), (np.float32, np.int64)):
        with rowfold.options(threads=threads):
            check_by("strips", backend, columns(kind, 5, 20011, dtype, rng), 20, **next(rules))
