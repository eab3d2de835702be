"""What top-k returns, on every instruction set and forced strategy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import data
from tests.support.backends import Backend, fixture_over, guarded
from tests.support.data import floats
from tests.topk.checks import ORDERS, RULES, TOPK_BACKENDS, check, run

backend = fixture_over(TOPK_BACKENDS)

INF = np.inf


def indices(backend, x, k, **options):
    return run(backend, x, k, **options)[1].tolist()


def test_ties_go_to_the_earlier_position_unless_asked(backend):
    x = floats(3, 2, 3, 2, 1, 1)
    assert indices(backend, x, 3) == [0, 2, 1]
    assert indices(backend, x, 3, ties="last") == [2, 0, 3]
    assert indices(backend, x, 3, order="index") == [0, 1, 2]


def test_the_zeros_are_equal_and_keep_their_signs(backend):
    values, found = run(backend, floats(-0.0, 0.0, -1, 1), 2)
    assert found.tolist() == [3, 0]
    assert np.signbit(values[1])


def test_nans_are_equal_and_rank_above_infinity(backend):
    assert indices(backend, np.full(128, np.nan, np.float32), 8) == list(range(8))
    x = floats(INF, -np.nan, 1, np.nan)
    assert indices(backend, x, 4) == [1, 3, 0, 2]
    assert indices(backend, x, 4, largest=False) == [2, 0, 1, 3]


def test_minus_infinity_is_an_element_and_not_padding(backend):
    assert indices(backend, floats(-INF, 3, -INF), 2) == [1, 0]


def test_short_and_empty_segments_are_padded(backend):
    values, found = run(backend, floats(5, 1, 7, 2), 2, offsets=np.array([0, 1, 1, 4]))
    assert found.tolist() == [[0, -1], [-1, -1], [1, 2]]
    assert values.tolist() == [[5, -INF], [-INF, -INF], [7, 2]]


@pytest.mark.parametrize(
    ("dtype", "largest", "worst"),
    [
        (np.float32, False, INF),
        (ml_dtypes.float8_e4m3fn, True, -448),
        (np.int32, True, -(2**31)),
        (np.uint8, False, 255),
    ],
)
def test_padding_is_the_types_worst_value(default_backend, dtype, largest, worst):
    assert run(default_backend, np.ones(1, dtype), 2, largest=largest)[0].tolist() == [1, worst]


def merge_shards(backend, shards, k, ties):
    starts = np.cumsum([0, *map(len, shards)])
    parts = [run(backend, shard, k, order="index", ties=ties) for shard in shards]
    values = np.concatenate([part[0] for part in parts])
    ids = np.concatenate([part[1] + start for part, start in zip(parts, starts, strict=False)])
    present = np.concatenate([part[1] >= 0 for part in parts])
    return indices(backend, values, k, ties=ties, mask=present, ids=ids)


def test_shards_merge_exactly(backend):
    assert merge_shards(backend, [floats(5), floats(-INF, -INF)], 2, "first") == [0, 1]
    assert merge_shards(backend, [floats(1, 1), floats(1, 1)], 2, "last") == [3, 2]
    x = data.make("few", 9000, np.float32, np.random.default_rng(0))
    for ties in ("first", "last"):
        shards = np.split(x, [7, 7, 5000])
        assert merge_shards(backend, shards, 20, ties) == indices(backend, x, 20, ties=ties)


@pytest.mark.parametrize("dtype", data.TYPES, ids=str)
def test_every_type_equals_a_stable_sort(backend, dtype):
    rng, rules = np.random.default_rng(1), itertools.cycle(RULES)
    for kind in data.KINDS:
        for rows, length, k in [
            (5, 701, 9),
            (2, 20011, 30),
            (2, 20011, 700),
            (1, 300, 333),
            (3, 999, 32),
        ]:
            check(backend, data.make(kind, (rows, length), dtype, rng), k, note=kind, **next(rules))


@pytest.mark.parametrize("dtype", [t for t in data.FLOATS if t.itemsize <= 2], ids=str)
def test_every_bit_pattern_takes_its_place(default_backend, dtype):
    patterns = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    x = np.random.default_rng(2).permutation(patterns)
    for largest, k in itertools.product((True, False), (len(x), len(x) // 2, len(x) // 20)):
        check(default_backend, x, k, largest=largest)


@pytest.mark.parametrize("kind", data.KINDS)
def test_long_rows_of_any_data(backend, kind):
    rng, rules = np.random.default_rng(3), itertools.cycle(RULES[data.KINDS.index(kind) :] + RULES)
    for dtype, k in [
        (np.float32, 1),
        (np.float32, 50),
        (np.float32, 2048),
        (ml_dtypes.bfloat16, 500),
        (np.int64, 25),
    ]:
        check(backend, data.make(kind, (1, 300007), dtype, rng), k, **next(rules))


@pytest.mark.parametrize("k", [4000, 9000, 30000, 69999, 70001, 80000])
def test_large_k(backend, k):
    rng, rules = np.random.default_rng(k), itertools.cycle(RULES[k % 7 :] + RULES)
    for kind, dtype in [("normal", np.float32), ("few", np.float32), ("extremes", np.float64)]:
        x = data.make(kind, (2, 70001), dtype, rng)
        check(backend, x, k, **next(rules))
        check(
            backend,
            x,
            k,
            mask=rng.random(x.shape) < 0.7,
            lengths=np.array([69000, 5000]),
            **next(rules),
        )


def test_every_small_length_and_k(backend):
    rng, rules = np.random.default_rng(4), itertools.cycle(RULES)
    lengths = np.arange(140)
    x = data.make("narrow", (len(lengths), lengths[-1]), np.float32, rng)
    for k in [*range(36), 63, 64, 65, 97, 139, 140]:
        check(backend, x, k, lengths=lengths, **next(rules))


@pytest.mark.parametrize(
    "length", [1, 2, 16, 31, 33, 127, 128, 129, 256, 257, 512, 513, 1024, 4096]
)
def test_whole_rows_around_each_size_class(backend, length):
    rng, rules = np.random.default_rng(length), itertools.cycle(RULES)
    for dtype, kind, k in itertools.product(
        (np.float32, ml_dtypes.bfloat16), ("normal", "few"), (1, 8, length)
    ):
        check(
            backend,
            data.make(kind, (9, length), dtype, rng),
            k,
            index_dtype=np.int32,
            **next(rules),
        )


@pytest.mark.parametrize("k", [16, 100, 2500, 6000, 9000])
def test_ragged_mixes_of_every_size(backend, k):
    rng = np.random.default_rng(5)
    lengths = rng.permutation([*rng.integers(0, 900, 40), 0, 0, 8192, 8193, 20000, 65537, 150000])
    offsets = np.cumsum([3, *lengths])
    x = data.make("normal", offsets[-1] + 5, np.float32, rng)
    for rules in RULES[:3]:
        check(backend, x, k, offsets=offsets, **rules)


def test_a_mask_hides_whatever_the_element_holds(backend):
    rng = np.random.default_rng(6)
    for share, k in itertools.product((0, 0.001, 0.5), (20, 300)):
        mask = rng.random((2, 40000)) < share
        x = np.where(mask, rng.standard_normal(mask.shape), np.nan).astype(np.float32)
        check(backend, x, k, mask=mask)


@pytest.mark.parametrize(
    ("strategy", "threads"), [("block", 256), ("cluster,blocks=4", 256), ("sieve", 1024)]
)
@pytest.mark.parametrize("planted", [-9, 9], ids=["too many survive", "too few survive"])
def test_a_misleading_sample_changes_nothing(gpu, strategy, threads, planted):
    from bench.data import sampled_positions

    rng, rules = np.random.default_rng(7), itertools.cycle(RULES)
    backend = Backend(gpu, None, f"{strategy},threads=256,stride=64")
    backend.require()
    for dtype, kind in itertools.product((np.float32, np.float64), ("normal", "equal", "narrow")):
        x = data.make(kind, (3, 65536), dtype, rng)
        x[:2, sampled_positions(65536, threads, 1024 // threads)] = planted
        check(backend, x, 1100, **next(rules))


@pytest.mark.parametrize(
    "dtype", [np.uint8, np.float16, np.float32, np.float64], ids=lambda t: t.__name__
)
def test_nothing_beside_a_misaligned_view_is_read(backend, dtype):
    """Its neighbours would win."""
    rng = np.random.default_rng(8)
    for lead, length in zip(
        range(1, 17), itertools.cycle([1, 3, 15, 17, 511, 1023, 1025, 5003]), strict=False
    ):
        memory = np.full((3, lead + length + 16), 200, dtype)
        x = memory[:, lead : lead + length]
        x[...] = rng.integers(0, 100, x.shape)
        check(backend, x, 20)


@pytest.mark.parametrize("view", data.VIEWS.values(), ids=data.VIEWS)
def test_any_strides(backend, view):
    rng = np.random.default_rng(9)
    shape = (70, 3000)
    x = view(data.make("normal", shape, np.float32, rng))
    mask, ids = view(rng.random(shape) < 0.8), view(rng.permutation(70 * 3000).reshape(shape))
    check(backend, x, 12)
    check(backend, x, 40, mask=mask, ids=ids, ties="last")
    check(backend, x, x.shape[-1], ids=ids, order="index")


def test_outputs_may_be_strided(backend):
    x = data.make("normal", (5, 2000), np.float32, np.random.default_rng(10))
    for k, order in [(7, "value"), (100, "index"), (2000, "index")]:
        out = (guarded((k, 5), x.dtype).T, guarded((5, 3 * k), np.int32)[:, 1::3])
        check(backend, x, k, order=order, out=out)


@pytest.mark.parametrize(
    ("shape", "k"), [((0, 5), 2), ((3, 0), 2), ((3, 5), 0), ((2, 0, 4), 1), ((0,), 0)]
)
def test_sizes_of_zero(backend, shape, k):
    for order in ORDERS:
        check(backend, np.zeros(shape, np.float32), k, order=order)


def test_offsets_may_cut_no_segment_or_an_empty_array(backend):
    check(backend, floats(1, 2), 3, offsets=np.array([1]))
    check(backend, floats(), 3, offsets=np.zeros(40, np.int32))


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = draw(st.sampled_from([np.float32, ml_dtypes.bfloat16, np.int64, np.int8]))
    rows, length = (
        draw(st.integers(1, 24)),
        int(rng.integers(draw(st.sampled_from([9, 700, 12000])))),
    )
    k = int(rng.integers(draw(st.sampled_from([33, 300, 2 * length + 1]))))

    def as_index(array):
        return array.astype(draw(st.sampled_from([np.int32, np.int64])))

    options = dict(draw(st.sampled_from(RULES)))
    form = draw(st.sampled_from(["rows", "offsets", "starts", "lengths", "starts lengths"]))
    shape = (rows * length,) if form == "offsets" else (rows, length)
    if form == "offsets":
        options["offsets"] = as_index(np.sort(rng.integers(0, shape[0] + 1, rows + 1)))
    if "starts" in form:
        options["starts"] = as_index(rng.integers(0, length + 1, rows))
    if "lengths" in form:
        options["lengths"] = as_index(rng.integers(0, length + 1 - options.get("starts", 0), rows))
    if draw(st.booleans()):
        options["mask"] = rng.random(shape) < rng.random()
    if draw(st.booleans()):
        options["row_k"] = as_index(rng.integers(0, k + 3, rows))
    options["index_dtype"] = draw(st.sampled_from([np.int32, np.int64]))
    if draw(st.booleans()):
        ids = rng.permutation(rows * length).reshape(shape)
        wide = options["index_dtype"] == np.int64 and draw(st.booleans())
        options["ids"] = ids + 2**40 if wide else ids.astype(np.int32)
    return data.make(draw(st.sampled_from(data.KINDS)), shape, dtype, rng), k, options


@settings(max_examples=120)
@given(problem=problems())
def test_any_combination_of_arguments(backend, problem):
    x, k, options = problem
    check(backend, x, k, **options)


BAD_INDEX_DATA = [
    ({"offsets": [0, 3, 2, 4]}, "offsets must not descend, got 2 at position 2", 1),
    ({"offsets": [0, 2, 3, 13]}, "offsets must lie .* got 13 at position 3", 2),
    ({"offsets": [-1, 2, 3, 4]}, "offsets must lie .* got -1 at position 0", 0),
    ({"starts": [0, 5, 0]}, "starts must .* got 5 at position 1", 1),
    ({"starts": [0, 0, -(2**62)]}, f"starts must .* got {-(2**62)} at position 2", 2),
    ({"lengths": [-1, 2, 2]}, "lengths must .* got -1 at position 0", 0),
    ({"starts": [0, 3, 0], "lengths": [4, 2, 4]}, "lengths must .* got 2 at position 1", 1),
    ({"row_k": [1, 1, -3]}, "row_k must be at least 0, got -3 at position 2", 2),
]


@pytest.mark.parametrize(("arguments", "message", "bad_row"), BAD_INDEX_DATA)
def test_bad_index_data_is_named(backend, arguments, message, bad_row):
    """The CPU writes nothing. A GPU treats that one segment as empty."""
    x = np.arange(12, dtype=np.float32).reshape(-1 if "offsets" in arguments else (3, 4))
    for k, order in ((2, "index"), (40, "index"), (3, "value")):
        out = (guarded((3, k), x.dtype), guarded((3, k), np.int64))
        before = out[1].copy()
        with pytest.raises(ValueError, match=f"^topk: {message}"):
            run(
                backend,
                x,
                k,
                out=out,
                order=order,
                **{n: np.array(v) for n, v in arguments.items()},
            )
        if backend.device == "cpu":
            assert (out[1] == before).all()
        else:
            assert [(row == -1).all() for row in out[1]] == [row == bad_row for row in range(3)]


@pytest.mark.parametrize(("rows", "length", "windowed"), [(1000, 13, True), (3, 9000, False)])
def test_each_row_has_its_own_k_and_ids(backend, rows, length, windowed):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (rows, length)).astype(np.float32)
    ids = rng.permutation(x.size).reshape(x.shape)  # distinct, since any order is compared by them
    options = {"row_k": rng.integers(0, length, rows), "ids": ids}
    if windowed:
        options["lengths"] = rng.integers(0, length + 1, rows)
    for rule in RULES[:4]:
        check(backend, x, length - 2, **options, **rule)


def test_offsets_that_overlap_cannot_overflow_a_work_list(backend):
    if backend.device == "cpu":
        pytest.skip("the CPU refuses them")
    x = np.arange(70000, dtype=np.float32)
    offsets = np.array([0, 70000, 0, 9000] * 50)
    out = (guarded((199, 1), x.dtype), guarded((199, 1), np.int64))
    with pytest.raises(ValueError, match="offsets must not descend"):
        run(backend, x, 1, offsets=offsets, out=out)
    assert out[1].ravel().tolist() == ([69999, -1, 8999, -1] * 50)[:-1]


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, np.float16, np.int16, ml_dtypes.float8_e5m2, np.uint8]
)
def test_a_warp_ranks_every_bit_pattern_of_a_narrow_type(gpu, dtype):
    rng, rules = np.random.default_rng(11), itertools.cycle(RULES)
    backend, size = Backend(gpu, None, "warp"), np.dtype(dtype).itemsize
    for length, k in itertools.product((1, 31, 128, 129, 500, 512), (1, 8, 9, 31, 32)):
        bits = rng.permutation(1 << 16)[: (1 << 16) // length * length].astype(f"u{size}")
        check(backend, bits.view(dtype).reshape(-1, length)[:600], k, **next(rules))
