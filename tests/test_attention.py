"""What attention returns, on every instruction set and forced strategy."""

import numpy as np
import pytest
import torch
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel

import libraries
import rowfold
from attention_checks import (
    ATTENTION_BACKENDS,
    ATTENTION_KERNELS,
    BF16,
    DECODE,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    KEY_LAYOUTS,
    MIXED,
    arrange,
    assert_attended,
    attend,
    check_attention,
    draw,
    each_batch,
    each_key_layout,
    nans,
    normal,
    outputs_for,
    problem,
)
from backends import OLDER_GPUS, UNFORCED, Backend, fixture_over, forced, guarded
from fold_checks import assert_refused
from gemm_checks import INPUT_LAYOUTS
from norm_rope_checks import assert_repeats

arrays = libraries.arrays
backend = fixture_over(ATTENTION_BACKENDS)
kernel = fixture_over(ATTENTION_KERNELS)

#: Forcing a tensor-core strategy also forces its way of dividing the keys.
splitting_backend = fixture_over([*UNFORCED, *forced("general"), *OLDER_GPUS])

#: A short query and a long one, for tests of many cases.
BOTH = [(1, 150), (35, 70)]


def counting(queries, keys):
    """Queries of zeros, and the values 1, 2, 3 and so on."""
    v = np.arange(1, keys + 1, dtype=F16).repeat(64).reshape(1, keys, 1, 64)
    return {"q": np.zeros((1, queries, 1, 64), F16), "k": np.ones_like(v), "v": v}


@pytest.mark.parametrize(
    ("queries", "options", "means", "counts"),
    [
        (2, {}, [3, 3], [5, 5]),
        (2, {"causal": True}, [2.5, 3], [4, 5]),
        (2, {"causal": True, "window": 2}, [3.5, 4.5], [2, 2]),
        (2, {"causal": True, "window": 2**40}, [2.5, 3], [4, 5]),
        (2, {"causal": True, "kv_lengths": np.array([3])}, [1.5, 2], [2, 3]),
        (2, {"kv_lengths": np.array([0])}, [0, 0], [0, 0]),
        (7, {"causal": True}, [0, 0, 1, 1.5, 2, 2.5, 3], [0, 0, 1, 2, 3, 4, 5]),
        (1, {"v_scale": 0.5}, [1.5], [5]),
    ],
)
def test_equal_scores_give_the_mean_of_the_values_seen(backend, queries, options, means, counts):
    out, lse = check_attention(backend, counting(queries, 5), **options)
    assert out[0, :, 0, 0].tolist() == means
    np.testing.assert_allclose(np.exp(lse.ravel()), counts, rtol=1e-5)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_the_tolerances_notice_one_key_in_300(dtype):
    given = problem([(1, 300)], types=[dtype] * 3) | {"causal": True}
    out, lse = attend(Backend("cpu"), given)
    short_out, short_lse = attend(Backend("cpu"), given, window=299)
    loosest = Backend("cuda")
    assert_attended(loosest, (out, lse), given)
    for found in ((short_out, lse), (out, short_lse)):
        with pytest.raises(pytest.fail.Exception):
            assert_attended(loosest, found, given)


@each_key_layout
@each_batch
def test_every_layout_of_queries_and_keys(backend, lengths, layout):
    given = problem(lengths, layout)
    check_attention(backend, given)
    check_attention(backend, given, causal=True)


def test_without_lengths_all_the_room_is_keys(backend):
    q, k, v = map(np.stack, draw([(3, 144)] * 2))
    check_attention(backend, {"q": q, "k": k, "v": v})
    k, v = (x.reshape(18, 16, 2, 64) for x in (k, v))
    shared_pages = np.array([[4, 17, 0, 9, 9], [4, 17, 0, 1, 2]])
    check_attention(backend, {"q": q, "k": k, "v": v}, page_table=shared_pages, causal=True)


@each_batch
def test_the_lse_is_optional(backend, lengths):
    given = problem(lengths)
    check_attention(backend, given, out=outputs_for(given["q"])[0])


def test_rows_outside_the_offsets_give_zeros(backend):
    q, k, v = (x[0] for x in draw([(300, 20)], kv_heads=1))
    given = {"q": q, "k": k[None], "v": v[None], "q_offsets": np.array([140, 142])}
    out, lse = check_attention(backend, given)
    outside = np.r_[:140, 142:300]
    assert not out[outside].any()
    assert (lse[outside] == -np.inf).all()


@pytest.mark.parametrize("queries", [15, 16, 17, 32, 33, 64, 65, 128, 129, 257])
def test_queries_around_the_height_of_a_tile(backend, queries):
    lengths = [(queries, queries), (queries, 130)]
    check_attention(backend, problem(lengths, kv_heads=1, group=1), causal=True)


@pytest.mark.parametrize("queries", [1, 3])
def test_keys_around_the_width_of_a_tile(backend, queries):
    lengths = [(queries, edge + step) for edge in (16, 64, 128, 256) for step in (-1, 0, 1)]
    check_attention(backend, problem(lengths, "ragged", kv_heads=1), causal=True)


@pytest.mark.parametrize("group", [1, 3, 4, 7, 32, 72, 130])
def test_any_number_of_heads_share_a_kv_head(backend, group):
    long = 130 // group + 2
    for lengths in ([(1, 140)], [(long, 140)], [(1, 140), (long, 9)]):
        check_attention(backend, problem(lengths, group=group), causal=True)


@pytest.mark.parametrize("page_size", [1, 5, 8, 16, 48, 256])
def test_pages_of_any_size(backend, page_size):
    for lengths in (DECODE, [(35, 270)]):
        check_attention(backend, problem(lengths, "paged", page_size=page_size), causal=True)
    check_attention(backend, problem(BOTH, "paged", page_size=page_size, window=21))


@pytest.mark.parametrize(
    ("window", "layout"),
    [(1, "paged"), (7, "ragged"), (64, "dense"), (65, "paged"), (129, "ragged with lengths")],
)
@each_batch
def test_nothing_before_the_first_window_is_read(backend, lengths, window, layout):
    check_attention(backend, problem(lengths, layout, window=window))


@pytest.mark.parametrize("window", [None, 700])
@pytest.mark.parametrize(("queries", "layout"), [(1, "paged"), (4, "ragged"), (40, "dense")])
def test_a_few_long_sequences(backend, queries, layout, window):
    lengths = [(queries, 1500), (queries, 30)]
    check_attention(backend, problem(lengths, layout, kv_heads=1, window=window), causal=True)


@pytest.mark.parametrize("window", [None, 50])
def test_a_prefill_in_chunks_gives_what_the_whole_does(backend, window):
    (q,), (k,), (v,) = draw([(150, 150)], kv_heads=1)
    chunks = []
    for start, end in [(0, 70), (70, 71), (71, 80), (80, 150)]:
        given = arrange([q[start:end]], [k[:end]], [v[:end]], "paged", window=window)
        chunks.append(attend(backend, given, causal=True))
    found = [np.concatenate(parts, axis=1) for parts in zip(*chunks, strict=True)]
    whole = {"q": q[None], "k": k[None], "v": v[None], "causal": True, "window": window}
    assert_attended(backend, found, whole)


@settings(max_examples=15)
@for_all(
    lengths=st.lists(
        st.tuples(st.sampled_from([1, 0, 2, 9, 40]), st.integers(0, 280)), min_size=1, max_size=5
    ),
    layout=st.sampled_from(KEY_LAYOUTS),
    ragged_q=st.booleans(),
    group=st.integers(1, 5),
    page_size=st.sampled_from([3, 8, 24, 64]),
    window=st.none() | st.integers(1, 200),
    causal=st.booleans(),
    split_size=st.sampled_from([None, 1, 100, 128]),
)
def test_any_batch(
    backend, lengths, layout, ragged_q, group, page_size, window, causal, split_size
):
    given = problem(
        lengths, layout, ragged_q=ragged_q, page_size=page_size, window=window, kv_heads=1,
        group=group,
    )  # fmt: skip
    check_attention(backend, {"causal": causal} | given, split_size=split_size)


@pytest.mark.parametrize(
    ("q_shape", "k_shape", "indices"),
    [
        ((0, 3, 2), (0, 5, 1), {}),
        ((2, 0, 2), (2, 5, 1), {}),
        ((2, 3, 0), (2, 5, 0), {}),
        ((2, 3, 2), (2, 0, 1), {}),
        ((2, 70, 2), (2, 0, 1), {}),
        ((0, 2), (1, 5, 1), {"q_offsets": [0, 0]}),
        ((3, 2), (0, 5, 1), {"q_offsets": [1]}),
        ((2, 3, 2), (0, 1), {"kv_offsets": [0, 0, 0]}),
        ((2, 3, 2), (4, 8, 1), {"page_table": [[], []]}),
        ((2, 3, 2), (4, 0, 1), {"page_table": [[0], [1]]}),
        ((2, 3, 2), (0, 8, 1), {"page_table": [[0], [1]], "kv_lengths": [0, 0]}),
    ],
)
def test_sizes_of_zero(backend, q_shape, k_shape, indices):
    q, k = np.ones((*q_shape, 64), F16), np.ones((*k_shape, 64), F16)
    indices = {name: np.array(values, np.int64) for name, values in indices.items()}
    check_attention(backend, {"q": q, "k": k, "v": k}, **indices)


@pytest.mark.parametrize("dim", [1, 3, 8, 33, 40, 72, 80, 96, 128, 136, 255, 256])
def test_heads_of_any_size(kernel, dim):
    check_attention(kernel, problem(BOTH, "paged", dim=dim), causal=True)


@pytest.mark.parametrize(
    ("q_type", "kv_type", "dim"),
    [(F16, F16, 256), (BF16, BF16, 128), (BF16, E4M3, 128), (F16, E5M2, 48), (F16, E4M3, 208)],
    ids=str,
)
def test_the_types_of_the_tensor_cores(backend, q_type, kv_type, dim):
    heads = {"dim": dim, "types": (q_type, kv_type, kv_type)}
    for lengths, layout, page_size in (
        ([(1, 270), (1, 5)], "paged", 16),
        ([(35, 150)], "dense", 0),
        ([(35, 70)], "paged", 5),
    ):
        given = problem(lengths, layout, page_size=page_size, **heads)
        check_attention(backend, given, causal=True, k_scale=0.75, v_scale=3.0)


@pytest.mark.parametrize(
    "types",
    [
        *((dtype,) * 3 for dtype in (F32, F64, E4M3, E5M2)),
        (F32, BF16, E4M3),
        (BF16, F16, F16),
        (F16, E4M3, E5M2),
        (F16, F32, F64),
    ],
    ids=lambda types: "-".join(map(str, types)),
)
def test_each_array_has_its_own_type(unforced_backend, types):
    check_attention(unforced_backend, problem(BOTH, "paged", types=types), causal=True)


def test_an_fp8_result_saturates(unforced_backend):
    given = {name: array.astype(E4M3) for name, array in counting(1, 5).items()}
    out, _ = check_attention(unforced_backend, given, v_scale=1000.0)
    assert (out == 448).all()


@pytest.mark.parametrize(
    ("q_type", "kv_type", "dim"), [(BF16, E4M3, 128), (F16, E5M2, 48)], ids=str
)
def test_scales_undo_those_of_the_cache_write(kernel, q_type, kv_type, dim):
    """Unscaled, k would overflow the cache's type and v would underflow it."""
    scales = {"k_scale": 2.0**16, "v_scale": 2.0**-18}
    (q,), (k,), (v,) = draw([(35, 100)], dim=dim, types=(q_type, kv_type, kv_type))
    k, v = k.astype(F32) * scales["k_scale"], v.astype(F32) * scales["v_scale"]
    table = np.array([[6, 2, 7, 0, 3, 5, 1]])
    k_cache, v_cache = (nans((8, 16, 2, dim), kv_type) for _ in "kv")
    slots = (16 * table.T + np.arange(16)).ravel()[:100]
    rowfold.kv_cache_write(k, v, k_cache, v_cache, slots, **scales)

    given = {"q": q[None], "causal": True, "scale": 2.0**-19}
    cached = {"k": k_cache, "v": v_cache, "page_table": table, "kv_lengths": np.array([100])}
    found = attend(kernel, given | cached, **scales)
    assert_attended(kernel, found, given | {"k": k[None], "v": v[None]})


@pytest.mark.parametrize("layout", ["dense", "paged"])
@pytest.mark.parametrize("lengths", [DECODE, [(35, 150), (35, 20)]], ids=["decode", "prefill"])
def test_head_major_arrays(backend, lengths, layout):
    given = problem(lengths, layout)
    for name in "qkv":
        given[name] = given[name].swapaxes(1, 2).copy().swapaxes(1, 2)
    out = tuple(array.swapaxes(1, 2) for array in outputs_for(given["q"].swapaxes(1, 2)))
    check_attention(backend, given, out=out, causal=True)


def test_slices_of_one_fused_buffer(backend):
    fused = normal((100, 8, 64), F16, np.random.default_rng(0))
    given = {"q": fused[:, :4], "k": fused[:, 4:6], "v": fused[:, 6:]}
    offsets = np.array([0, 1, 71, 100])
    check_attention(backend, given, q_offsets=offsets, kv_offsets=offsets, causal=True)


def test_keys_and_values_interleaved_in_one_cache(backend):
    given = problem(BOTH, "paged")
    cache = np.stack([given["k"], given["v"]], axis=1)
    check_attention(backend, given, k=cache[:, 0], v=cache[:, 1], causal=True)


@pytest.mark.parametrize("strides", INPUT_LAYOUTS)
def test_inputs_of_any_strides(kernel, strides):
    given = problem([(5, 70)] * 2)
    for name in "qkv":
        check_attention(kernel, given | {name: INPUT_LAYOUTS[strides](given[name])}, causal=True)


@pytest.mark.parametrize(
    "strided",
    [
        lambda shape, dtype: guarded((*shape[:-1], shape[-1] + 16), dtype)[..., 8:-8],
        lambda shape, dtype: guarded((*shape[:-1], shape[-1] + 8), dtype)[..., 1:-7],
        lambda shape, dtype: guarded((*shape, 2), dtype)[..., 0],
        lambda shape, dtype: guarded(shape[::-1], dtype).T,
        lambda shape, dtype: guarded(shape, dtype)[::-1, ::-1],
    ],
    ids=["padded", "misaligned", "stepped", "column-major", "reversed"],
)
def test_outputs_of_any_strides(kernel, strided):
    for lengths in ([(1, 270)] * 2, BOTH):
        given = problem(lengths)
        shape = given["q"].shape
        check_attention(kernel, given, out=(strided(shape, F16), strided(shape[:-1], F32)))


@pytest.mark.parametrize("layout", ["ragged with lengths", "paged"])
def test_each_index_array_has_its_own_type_and_strides(kernel, layout):
    given = problem(BOTH, layout)
    for name in sorted(given.keys() - {"q", "k", "v"}):
        narrow = np.stack([given[name], ~given[name]], axis=-1).astype(np.int32)[..., 0]
        check_attention(kernel, given | {name: narrow})


def test_a_batch_stride_of_2_to_the_30_elements(device):
    given = problem([(35, 150)] * 3)
    memory = libraries.zeros(device, 2**32 + 2**20).view(torch.float16)
    views = {}
    for place, name in enumerate(("q", "k", "v", "out")):
        like = torch.from_numpy(given.get(name, given["q"]))
        views[name] = memory.as_strided(like.shape, (2**30, *like.stride()[1:]), place << 16)
        views[name].copy_(like)
    lengths = torch.tensor(given["kv_lengths"], device=device)
    for strategy in (None, "warps", "general") if device == "cuda" else (None,):
        views["out"].fill_(np.nan)
        with rowfold.options(strategy=strategy):
            found = rowfold.attention(**views, kv_lengths=lengths)
        assert_attended(Backend(device, None, strategy), [found.cpu().numpy()], given)


@pytest.mark.parametrize("scale", [0, -0.3, 1e-30, 1])
def test_any_finite_scale(kernel, scale):
    check_attention(kernel, problem(BOTH), causal=True, scale=scale)


@pytest.mark.parametrize(("softcap", "scale"), [(0.5, None), (30, 2), (1024, None), (1e9, None)])
def test_a_softcap_bends_the_scaled_scores(kernel, softcap, scale):
    for lengths in (DECODE, [(35, 150)]):
        given = problem(lengths, "paged", window=140)
        check_attention(kernel, given, softcap=softcap, scale=scale, k_scale=1.5)


def ranked(queries, ranks):
    """Each key's score is its rank in the first head, and minus that in the second."""
    q, k, v = map(np.stack, draw([(queries, len(ranks))], kv_heads=1))
    q[...] = 0
    q[..., 5], k[0, :, 0, 5] = [1, -1], ranks
    return {"q": q, "k": k, "v": v, "causal": True}


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("scale", [0.05, 2])
def test_scores_that_keep_rising_or_falling(backend, queries, scale):
    check_attention(backend, ranked(queries, np.arange(400)), scale=scale)


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("scale", [1e10, 1e30])
def test_huge_scores_choose_one_value(backend, queries, scale):
    given = ranked(queries, 1 + np.random.default_rng(0).permutation(400))
    check_attention(backend, given, scale=scale, one_hot=True)


@pytest.mark.parametrize("split_size", [None, 128])
def test_parts_keep_their_weights_beside_a_large_score(kernel, split_size):
    q, k = (np.full((1, tokens, 1, 64), 4096, F16) for tokens in (1, 513))
    v = np.zeros_like(k)
    v[0, -1] = 513
    out, _ = attend(kernel, {"q": q, "k": k, "v": v}, split_size=split_size)
    assert (out == 1).all()


@pytest.mark.parametrize("key", [0, 127])
def test_an_infinite_value_gives_infinity(kernel, key):
    q, k, v = (np.zeros((1, tokens, 1, 64), F16) for tokens in (1, 128, 128))
    v[0, key, 0, 0] = np.inf
    out, _ = attend(kernel, {"q": q, "k": k, "v": v})
    assert out.ravel().tolist() == [np.inf] + [0] * 63


def test_a_query_without_keys_gives_zeros_beside_one_that_sees_a_nan(kernel):
    q, k, v = (np.zeros((1, tokens, 1, 64), F16) for tokens in (3, 2, 2))
    v[0, 0, 0, 0] = np.nan
    out, lse = attend(kernel, {"q": q, "k": k, "v": v}, causal=True)
    assert (out[0, 0] == 0).all()
    assert lse[0, 0, 0] == -np.inf
    assert np.isnan(out[0, 1:, 0, 0]).all()


def test_a_softcap_flattens_huge_scores(kernel):
    given = ranked(1, np.arange(1, 401))
    out, lse = attend(kernel, given, scale=1e30, softcap=30)
    np.testing.assert_allclose(lse.ravel(), np.log(400) + np.array([30, -30]), atol=1e-4)
    np.testing.assert_allclose(out[0, 0], given["v"][0].astype(F64).mean(0)[[0, 0]], atol=1e-3)


@pytest.mark.parametrize("lengths", [[(1, 300), (1, 1), (1, 70)], [(35, 150), (35, 35), (35, 70)]])
@pytest.mark.parametrize("name", ["q", "k", "v"])
def test_a_nan_reaches_just_the_queries_that_see_it(backend, name, lengths):
    """A causal mask may not stop a value's NaN, so values are tested without one."""
    drawn = dict(zip("qkv", draw(lengths), strict=True))
    drawn[name][0][-1, 0, 7] = drawn[name][1][0, 0, 7] = np.nan
    out, _ = check_attention(backend, arrange(*drawn.values(), "ragged"), causal=name != "v")
    assert np.isnan(out).any((1, 2, 3)).tolist() == [True, True, False]


def test_a_softcap_keeps_a_nan(kernel):
    given = problem([(35, 70)])
    given["k"][0, 50, 0, 0] = np.nan
    check_attention(kernel, given, causal=True, softcap=30)


@each_batch
def test_the_same_call_gives_the_same_bits(backend, lengths):
    given = problem([*lengths, (lengths[0][0], 1100)], "paged")
    assert_repeats(backend, lambda: attend(backend, given, causal=True))


@pytest.mark.parametrize("split_size", [100, 256])
@pytest.mark.parametrize(
    ("others", "options"),
    [
        ([], {"room": 5000}),
        ([], {"ragged_q": True}),
        ([(1, 2000), (1, 0)], {}),
        ([(1, 9)] * 150, {"ragged_q": True}),
        ([(70, 200), (0, 5), (3, 3)], {}),
    ],
    ids=["larger cache", "ragged", "longer", "many", "prefill"],
)
def test_split_size_gives_one_token_the_same_bits_in_any_batch(
    splitting_backend, split_size, others, options
):
    def bits_of_last(sequences, **options):
        given = arrange(*sequences, "paged", **options)
        row = given["q_offsets"][-2] if "q_offsets" in given else -1
        found = attend(splitting_backend, given, causal=True, split_size=split_size)
        return [array[row].tobytes() for array in found]

    batch = draw([*others, (1, 700)], kv_heads=1, group=4)
    assert bits_of_last(batch, **options) == bits_of_last([each[-1:] for each in batch])


@pytest.mark.parametrize("split_size", [1, 7, 128, 2**40])
def test_any_split_size_gives_the_right_result(backend, split_size):
    for lengths in (DECODE, BOTH):
        check_attention(backend, problem(lengths, "paged"), causal=True, split_size=split_size)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("queries", "keys"), [(1, 1000), (256, 256)])
def test_the_error_is_at_most_twice_that_of_pytorchs_fused_kernel(device, dtype, queries, keys):
    generator = torch.Generator().manual_seed(0)
    q, k, v = (
        torch.randn(2, 4, tokens, 128, generator=generator).to(device, dtype)
        for tokens in (queries, keys, keys)
    )
    pytorchs, causal = torch.nn.functional.scaled_dot_product_attention, queries > 1
    exact = pytorchs(q.double(), k.double(), v.double(), is_causal=causal)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        theirs = pytorchs(q, k, v, is_causal=causal)
    ours = rowfold.attention(*(x.transpose(1, 2) for x in (q, k, v)), causal=causal)
    assert (ours.transpose(1, 2) - exact).norm() <= 2 * (theirs - exact).norm()


#: Every sequence has queries, so that all of its index data is checked.
each_sound_batch = pytest.mark.parametrize(
    "lengths",
    [[(1, 150), (1, 40), (1, 9), (1, 70)], [(3, 150), (35, 40), (1, 9), (33, 70)]],
    ids=["decode", "mixed"],
)


def check_spoiled(backend, given, name, at, value, rule):
    spoiled = given[name].copy()
    spoiled[at] = value
    position = np.ravel_multi_index(np.atleast_1d(at), spoiled.shape)
    fault = f"{name} must {rule}.*, got {value} at position {position}"
    check_attention(backend, given | {name: spoiled}, causal=True, fault=fault)


@each_sound_batch
@pytest.mark.parametrize("name", ["q_offsets", "kv_offsets"])
def test_bad_offsets_spoil_only_their_own_sequences(backend, lengths, name):
    given = problem(lengths, "ragged", ragged_q=name == "q_offsets", kv_heads=1)
    offsets, tokens = given[name], len(given[name[0]])
    for at, value in [(0, -1), (2, 2**32 + 5), (4, tokens + 1)]:
        check_spoiled(backend, given, name, at, value, "lie between 0 and the number of")
    for at in (2, 4):
        check_spoiled(backend, given, name, at, offsets[at - 1] - 1, "not descend")


@each_sound_batch
@pytest.mark.parametrize(
    ("layout", "room"), [("dense", 153), ("ragged with lengths", 43), ("paged", 160)]
)
def test_a_bad_length_leaves_its_sequence_no_keys(backend, lengths, layout, room):
    given = problem(lengths, layout, kv_heads=1)
    for value in (-1, room + 1, 2**32 + 5):
        check_spoiled(backend, given, "kv_lengths", 1, value, "be at least 0")


@each_sound_batch
@pytest.mark.parametrize("page_size", [5, 16])
def test_the_keys_of_a_bad_page_are_skipped(backend, lengths, page_size):
    given = problem(lengths, "paged", page_size=page_size, kv_heads=1)
    for at, value in [((0, 4), -1), ((1, 0), len(given["k"])), ((2, 0), 2**32 + 1)]:
        check_spoiled(backend, given, "page_table", at, value, "name a page of the cache")


def test_results_are_new_arrays_of_the_library_or_out(arrays):
    to, back = arrays
    given = problem(MIXED, "paged")
    moved = {name: to(array) for name, array in given.items()}
    found = rowfold.attention(**moved, return_lse=True)
    assert (type(found), found._fields) == (rowfold.Attended, ("out", "lse"))
    assert {type(array) for array in found} == {type(moved["q"])}
    assert [back(array).dtype for array in found] == [F16, F32]
    assert_attended(Backend("cuda"), [*map(back, found)], given)
    np.testing.assert_array_equal(back(rowfold.attention(**moved)), back(found.out), strict=True)

    out = tuple(map(to, outputs_for(given["q"])))
    assert rowfold.attention(**moved, out=out[0]) is out[0]
    assert [*map(id, rowfold.attention(**moved, return_lse=True, out=out))] == [*map(id, out)]
    np.testing.assert_array_equal(back(out[1]), back(found.lse))


@pytest.mark.parametrize("name", ["q", "k", "v"])
def test_an_input_that_records_a_gradient_is_refused(name):
    given = {each: torch.ones(1, 2, 1, 4, requires_grad=each == name) for each in "qkv"}
    with pytest.raises(ValueError, match=f"^attention: {name} must not record a gradient"):
        rowfold.attention(**given)
    with torch.no_grad():
        rowfold.attention(**given)


def test_autograd_sees_the_outputs_change():
    x, out = torch.ones(1, 2, 1, 4), (torch.empty(1, 2, 1, 4), torch.empty(1, 2, 1))
    rowfold.attention(x, x, x, return_lse=True, out=out)
    assert [tensor._version > 0 for tensor in (x, *out)] == [False, True, True]


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def indices(*shape):
    return np.zeros(shape, np.int32)


def both(array):
    return {"k": array, "v": array}


def with_lse(shape, dtype):
    return {"return_lse": True, "out": (guarded((2, 3, 4, 8), F32), guarded(shape, dtype))}


RAGGED_Q = {"q": ones(6, 4, 8), "out": guarded((6, 4, 8), F32)}

BAD_TYPES = [
    *(({name: indices(2, 5, 2, 8)}, f"{name} must .* got int32") for name in "qkv"),
    *(({name: None}, f"{name} must") for name in "kv"),
    *(
        ({name: ones(3)}, f"{name} must be int32 or int64, got float32")
        for name in ("q_offsets", "kv_offsets", "kv_lengths", "page_table")
    ),
    ({"kv_lengths": [5, 5]}, "kv_lengths must .* got list"),
    ({"out": guarded((2, 3, 4, 8), F16)}, "out must be float32 like q, got float16"),
    ({"out": outputs_for(ones(2, 3, 4, 8))}, "out must be a .* got tuple"),
    ({"return_lse": True}, "out must be a tuple of out and lse"),
    (with_lse((2, 3, 4), F64), "lse must be float32, got float64"),
    ({"scale": "small"}, "scale must be a number, got str"),
    ({"causal": True, "window": 2.5}, "window must be an integer, got the real number 2.5"),
    ({"split_size": 64.0}, "split_size must be an integer, got the real number 64"),
]

BAD_VALUES = [
    ({"q": ones(6, 4, 8)}, "q must have 4 dimensions without q_offsets, got 3"),
    ({"q_offsets": indices(3)}, "q must have 3 dimensions with q_offsets, got 4"),
    ({"q": ones(2, 3, 4, 0)}, "q must have heads of 1 to 256 features, got 0"),
    ({"q": ones(2, 3, 4, 257)}, "q must have heads of 1 to 256 features, got 257"),
    (RAGGED_Q | {"q_offsets": indices(0)}, "q_offsets must have at least 1 entry, got 0"),
    (RAGGED_Q | {"q_offsets": indices(1, 3)}, "q_offsets must have 1 dimension, got 2"),
    (RAGGED_Q | {"q_offsets": indices(4)}, r"k must have shape \[3, 5, 2, 8\], got \[2,"),
    ({"out": guarded((2, 4, 3, 8), F32)}, r"out must have shape \[2, 3, 4, 8\], got \[2, 4,"),
    (with_lse((2, 4, 3), F32), r"lse must have shape \[2, 3, 4\], got \[2, 4, 3\]"),
    (both(ones(10, 2, 8)), "k must have 4 dimensions without kv_offsets, got 3"),
    ({"kv_offsets": indices(3)}, "k must have 3 dimensions with kv_offsets, got 4"),
    (both(ones(1, 5, 2, 8)), r"k must have shape \[2, 5, 2, 8\], got \[1,"),
    (both(ones(2, 5, 2, 7)), r"k must have shape \[2, 5, 2, 8\], got .*7\]"),
    ({"v": ones(2, 5, 2, 7)}, r"v must have shape \[2, 5, 2, 8\], got .*7\]"),
    *(
        (both(ones(2, 5, n, 8)), f"k must have a number of heads that divides q's 4, got {n}")
        for n in (0, 3, 8)
    ),
    (both(ones(9, 2, 8)) | {"kv_offsets": indices(2)}, r"kv_offsets must have shape \[3\], got"),
    ({"kv_lengths": indices(3)}, r"kv_lengths must have shape \[2\], got \[3\]"),
    ({"page_table": indices(2)}, "page_table must have 2 dimensions, got 1"),
    ({"page_table": indices(3, 1)}, r"page_table must have shape \[2, 1\], got \[3, 1\]"),
    (
        {"page_table": indices(2, 1), "kv_offsets": indices(3)},
        "kv_offsets must be left out with page_table, got both",
    ),
    *(
        ({name: value}, rf"{name} must lie between 2\^-126 and 2\^126, got {value}")
        for name in ("k_scale", "v_scale", "softcap")
        for value in (0, -1, np.inf, np.nan)
    ),
    *(({"scale": x}, "scale must be finite as a float32, got") for x in (np.nan, -np.inf, 1e39)),
    ({"scale": 1e30, "k_scale": 1e30}, "scale must be finite .* when multiplied by k_scale"),
    ({"window": 2}, "window must be left out unless causal is set, got 2"),
    ({"causal": True, "window": 0}, "window must be at least 1, got 0"),
    ({"split_size": -1}, "split_size must be at least 1, got -1"),
]


def sound_arguments():
    return {"q": ones(2, 3, 4, 8), **both(ones(2, 5, 2, 8)), "out": guarded((2, 3, 4, 8), F32)}


@pytest.mark.parametrize(("error", "cases"), [(TypeError, BAD_TYPES), (ValueError, BAD_VALUES)])
def test_a_bad_argument_is_named(default_backend, error, cases):
    for changes, message in cases:
        given = sound_arguments() | changes
        assert_refused(default_backend, error, message, rowfold.attention, **given)


def repeated(*shape, dtype=F32):
    return np.broadcast_to(np.zeros(1, dtype), shape)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": repeated(2, 2**31, 4, 8)}, r"q must have under 2\^31 tokens"),
        ({"q": repeated(2, 3, 2**30, 8)}, r"q must have under 2\^30 heads"),
        (both(repeated(2, 2**31, 2, 8)), r"k must have under 2\^31 keys for a sequence"),
        (
            both(repeated(1, 2**31, 2, 8)) | {"page_table": indices(2, 1)},
            r"k must have under 2\^31 tokens in a page",
        ),
        (
            {"page_table": repeated(2, 2**31, dtype=np.int32)},
            r"page_table must have under 2\^31 pages for a sequence",
        ),
        (
            {"page_table": repeated(2, 2**29, dtype=np.int32)},
            r"page_table must have under 2\^31 keys for a sequence",
        ),
        (
            both(repeated(2**31, 2, 8)) | {"kv_offsets": np.array([0, 0, 2**31])},
            r"kv_offsets must be under 2\^31 apart",
        ),
        (
            both(repeated(2, 2**31, 2, 8)) | {"kv_lengths": np.array([0, 2**31])},
            r"kv_lengths must be at least 0, under 2\^31",
        ),
    ],
)
def test_counts_that_need_more_than_32_bits_are_refused(changes, message):
    given = sound_arguments() | changes
    assert_refused(Backend("cpu"), ValueError, message, rowfold.attention, **given)


def test_attention_is_not_written_in_place():
    given = {name: ones(1, 2, 1, 4) for name in "qkv"}
    for array in given.values():
        with pytest.raises(ValueError, match=r"^attention: out must"):
            rowfold.attention(**given, out=array)


def test_an_empty_result_is_planned_as_nothing():
    k = ones(2, 5, 1, 8)
    assert rowfold.plan(rowfold.attention, ones(2, 0, 1, 8), k, k).strategy == "none"
