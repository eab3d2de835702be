"""What kv_cache_write stores, on every instruction set and forced strategy.

Every check also proves that the rows that no slot names keep their poison."""

import itertools

import numpy as np
import pytest

import rowfold
from tests.move.checks import HEADS_BACKENDS, check_kv_cache_write, head_major_caches, paged_caches
from tests.support import data
from tests.support.backends import Backend, assert_unwritten, fixture_over, guarded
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
    normal,
)

backend = fixture_over(HEADS_BACKENDS)
chip = fixture_over(EVERY_CHIP)

#: Of the 20 in a cache: the first, the last, both sides of a page's edge, and a skipped token.
SLOTS = np.array([19, 0, -1, 7, 8, 13])
SCALES = {"k_scale": 0.3, "v_scale": 7}

each_cache = pytest.mark.parametrize("caches", [paged_caches, head_major_caches])


def inputs(dtype, seed, shape=(6, 3, 64), kind="normal"):
    rng = np.random.default_rng(seed)
    return data.make(kind, shape, dtype, rng), data.make(kind, shape, dtype, rng)


def test_a_slot_is_a_page_and_a_row_of_it(backend):
    k = np.float32([1, 2, 3]).reshape(3, 1, 1)
    k_cache, v_cache = (np.zeros((2, 3, 1, 1), F32) for _ in "kv")
    check_kv_cache_write(backend, k, -k, k_cache, v_cache, np.array([4, -1, 2]))
    assert k_cache[..., 0, 0].tolist() == [[0, 0, 3], [0, 1, 0]]
    assert v_cache[..., 0, 0].tolist() == [[0, 0, -3], [0, -1, 0]]


@each_cache
def test_each_token_has_a_slot_or_is_skipped(backend, caches):
    k, v = inputs(BF16, 1)
    for slots in (SLOTS, np.int32(SLOTS), np.int32(SLOTS).repeat(2)[::2], np.full(6, -1)):
        check_kv_cache_write(backend, k, v, *caches(k, v), slots)


@each_cache
@pytest.mark.parametrize(("tokens", "first"), [(1, 0), (1, 19), (6, 3), (6, 14), (20, 0)])
def test_a_run_of_slots_starts_on_the_host_or_the_device(backend, caches, tokens, first):
    k, v = inputs(BF16, 2, (tokens, 3, 64))
    for slots in (first, np.array(first, np.int32), np.array(first, np.int64)):
        check_kv_cache_write(backend, k, v, *caches(k, v), slots)


def test_minus_one_as_a_number_skips_a_single_token(backend):
    k, v = inputs(BF16, 3, (1, 3, 64))
    for slots in (-1, np.array(-1, np.int32)):
        k_cache, v_cache = paged_caches(k, v)
        check_kv_cache_write(backend, k, v, k_cache, v_cache, slots)
        assert_unwritten(k_cache)


@pytest.mark.parametrize(("pages", "page_size"), [(330, 1), (47, 7), (20, 16), (1, 301)])
def test_any_page_size_and_many_tokens(backend, pages, page_size):
    k, v = inputs(BF16, 4, (300, 2, 16))
    slots = np.random.default_rng(4).permutation(pages * page_size)[:300]
    slots[::11] = -1
    check_kv_cache_write(backend, k, v, *paged_caches(k, v, None, pages, page_size), slots)


@pytest.mark.parametrize("cache_type", [BF16, E4M3], ids=str)
def test_any_dim_and_number_of_heads(backend, cache_type):
    for heads, dim in [(1, 1), (40, 2), (3, 7), (5, 24), (8, 128), (2, 129), (1, 576), (2, 4096)]:
        k, v = inputs(BF16, dim, (6, heads, dim))
        check_kv_cache_write(backend, k, v, *paged_caches(k, v, cache_type), SLOTS)


@pytest.mark.parametrize(("k_dim", "v_dim"), [(192, 128), (8, 1040), (7, 64), (64, 0), (0, 64)])
def test_k_and_v_have_their_own_dims(backend, k_dim, v_dim):
    k, v = (normal((6, 2, dim), BF16, np.random.default_rng(dim)) for dim in (k_dim, v_dim))
    check_kv_cache_write(backend, k, v, *paged_caches(k, v), SLOTS)
    check_kv_cache_write(backend, k, v, *paged_caches(k, v, E4M3), SLOTS, **SCALES)


def test_k_and_v_have_their_own_types(backend):
    k, v = inputs(BF16, 5)
    k_cache, v_cache = paged_caches(k.astype(E4M3), v)
    check_kv_cache_write(backend, k, v, k_cache, v_cache, SLOTS, k_scale=0.3)
    k, v = inputs(np.int8, 5)[0], v.astype(F32)
    check_kv_cache_write(backend, k, v, *paged_caches(k, v), SLOTS, v_scale=7)


@pytest.mark.parametrize("shape", [(0, 3, 8), (6, 0, 8), (6, 3, 0)], ids=str)
def test_sizes_of_zero(backend, shape):
    k, v = inputs(F32, 6, shape)
    for slots in (SLOTS[: len(k)], 2):
        check_kv_cache_write(backend, k, v, *paged_caches(k, v), slots)


def test_a_cache_without_slots_takes_skipped_tokens(backend):
    k, v = inputs(F32, 7)
    check_kv_cache_write(backend, k, v, *paged_caches(k, v, page_size=0), np.full(6, -1))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("scales", [{}, SCALES], ids=["copied", "scaled"])
def test_any_one_array_may_have_a_layout_of_its_own(backend, layout, scales):
    for odd_one in range(4):
        arrays = [*inputs(F32, 8, (6, 3, 24))]
        arrays += paged_caches(*arrays)
        arrays[odd_one] = layout(arrays[odd_one])
        check_kv_cache_write(backend, *arrays, SLOTS, **scales)


def test_k_and_v_may_share_a_buffer_and_so_may_their_caches(backend):
    fused, _ = inputs(BF16, 9, (6, 8 + 2 + 2, 64))
    both = guarded((5, 2, 2, 4, 64), BF16).swapaxes(2, 3)  # each page is head-major
    check_kv_cache_write(backend, fused[:, 8:10], fused[:, 10:], both[:, 0], both[:, 1], SLOTS)


@pytest.mark.parametrize(
    "dtype", [*data.TYPES, *map(np.dtype, (bool, np.complex64, np.complex128))], ids=str
)
def test_equal_types_are_copied_bit_for_bit(unforced_backend, dtype):
    """In whole words, in odd numbers of bytes, and one element at a time."""
    k, v = inputs(np.uint8 if dtype.kind == "b" else dtype, 10, kind="bits")
    k, v = (x > 127 if dtype.kind == "b" else x for x in (k, v))
    for part in (np.s_[...], np.s_[..., 1:], np.s_[..., ::2]):
        check_kv_cache_write(unforced_backend, k[part], v[part], *paged_caches(k[part], v[part]), 3)
        caches = [cache[part] for cache in paged_caches(k, v)]
        check_kv_cache_write(unforced_backend, k[part].copy(), v[part], *caches, SLOTS)


def every_bit_pattern(dtype):
    """As four tokens."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).reshape(4, -1, 64)


@pytest.mark.parametrize("dtype", [BF16, F16, E4M3, E5M2], ids=str)
def test_a_copy_keeps_nan_payloads_and_infinities(unforced_backend, dtype):
    k = every_bit_pattern(dtype)
    v = k[..., ::2]
    k_cache, v_cache = paged_caches(k, v, pages=1)
    check_kv_cache_write(unforced_backend, k, v, k_cache, v_cache, 0)
    assert_same_bits(k_cache[0], k)


@pytest.mark.parametrize("cache_type", [E4M3, E5M2], ids=str)
def test_every_bfloat16_is_scaled_and_rounded_to_fp8(chip, cache_type):
    k = every_bit_pattern(BF16)
    check_kv_cache_write(chip, k, k, *paged_caches(k, k, cache_type, pages=1), 0, v_scale=0.3)


@pytest.mark.parametrize(("cache_type", "largest"), [(E4M3, 448), (E5M2, 57344)], ids=str)
def test_fp8_saturates_and_keeps_nan(unforced_backend, cache_type, largest):
    k = data.floats(largest * 1.08, np.inf, -np.inf, -1e30, 1, -0.0, 3e38, np.nan).reshape(1, 1, 8)
    k_cache, v_cache = paged_caches(k, k, cache_type)
    check_kv_cache_write(unforced_backend, k, k, k_cache, v_cache, 0, v_scale=1e-6)
    expected = [largest, largest, -largest, -largest, 1, 0, largest, np.nan]
    np.testing.assert_array_equal(k_cache[0, 0, 0].astype(F32), expected)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_a_scale_multiplies_by_its_float32_reciprocal(unforced_backend, dtype):
    k, v = inputs(dtype, 11)
    k_cache, v_cache = paged_caches(k, v, pages=1, page_size=6)
    check_kv_cache_write(unforced_backend, k, v, k_cache, v_cache, 0, k_scale=3, v_scale=0.1)
    assert_same_bits(k_cache[0], k * (np.float32(1) / np.float32(3)))
    assert (k_cache[0] != k / 3).any()


def check_conversion(backend, dtype, cache_type):
    k, v = inputs(dtype, 12, kind="bits")[0], inputs(dtype, 12)[1]
    check_kv_cache_write(backend, k, v, *paged_caches(k, v, cache_type), SLOTS, **SCALES)


@pytest.mark.parametrize(
    ("dtype", "cache_type"),
    [(F16, E4M3), (F32, BF16), (F64, F16), (BF16, F32), (E4M3, F64), (E5M2, E5M2), (F64, E4M3)],
    ids=str,
)
def test_every_float_type_is_read_and_stored(unforced_backend, dtype, cache_type):
    check_conversion(unforced_backend, dtype, cache_type)


def test_a_cpu_stores_any_float_type_as_any_other():
    for dtype, cache_type in itertools.product(data.FLOATS, repeat=2):
        check_conversion(Backend("cpu"), dtype, cache_type)


@pytest.mark.parametrize(
    ("bad", "dtype"),
    [(20, np.int32), (-2, np.int32), (-(2**31), np.int32), (2**32 + 1, int), (2**63 - 1, int)],
)
def test_a_bad_slot_is_refused_or_else_skipped_and_reported(backend, bad, dtype):
    k, v = inputs(BF16, 13)
    slots = SLOTS.astype(dtype)
    slots[4] = bad
    fault = f"slots must be -1 or name a slot of the cache, got {bad} at position 4"
    check_kv_cache_write(backend, k, v, *paged_caches(k, v), slots, fault=fault)
    check_kv_cache_write(backend, k, v, *paged_caches(k.astype(E4M3), v), slots, fault=fault)
    check_kv_cache_write(backend, k, v, *paged_caches(k, v), SLOTS)


@pytest.mark.parametrize("shape", [(6, 0, 8), (6, 3, 0)], ids=str)
def test_the_cpu_checks_slots_though_the_heads_are_empty(shape):
    k, v = inputs(F32, 13, shape)
    with pytest.raises(ValueError, match="name a slot of the cache, got 20 at position 4"):
        rowfold.kv_cache_write(k, v, *paged_caches(k, v), np.array([0, 1, 2, 3, 20, 5]))


@pytest.mark.parametrize("first", [15, 20, -1, -3, 2**40])
def test_a_run_must_lie_within_the_cache(backend, first):
    """Only a GPU's own number is too late to refuse."""
    k, v = inputs(BF16, 14)
    caches, rule = paged_caches(k, v), f"slots must start a run .* got {first} "
    assert_refused(backend, ValueError, rule, rowfold.kv_cache_write, k, v, *caches, first)
    check_kv_cache_write(backend, k, v, *caches, np.array(first), fault=rule)
    assert_unwritten(caches[0])


K = np.ones((2, 3, 8), F32)


def cache(shape=(5, 4, 3, 8), dtype=F32):
    return guarded(shape, dtype)


SHARED = cache()


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "k_cache must be int32 like k, got float32", {"k": np.int32(K)}),
        (TypeError, "v_cache must be float32 like v, got int8", {"v_cache": cache(dtype=np.int8)}),
        (
            TypeError,
            "v_scale must be 1 unless v is of a float type, got 2",
            {"v": np.int8(K), "v_cache": cache(dtype=np.int8), "v_scale": 2},
        ),
        (TypeError, "slots must be int32 or int64, got float32", {"slots": data.floats(0, 1)}),
        (TypeError, "slots must be given, got none", {"slots": None}),
        (TypeError, "v must be given, got none", {"v": None}),
        (TypeError, "k_cache must be a .* got NoneType", {"k_cache": None}),
        (TypeError, "k_scale must be a number", {"k_scale": data.floats(1, 2)}),
        (ValueError, "k must have 3 dimensions, got 2", {"k": K[0]}),
        (ValueError, r"v must have shape \[2, 3, 8\], got \[1, 3, 8\]", {"v": K[1:]}),
        (ValueError, r"v must have shape \[2, 3, 8\], got \[2, 2, 8\]", {"v": K[:, 1:]}),
        (ValueError, "k_cache must have 4 dimensions, got 3", {"k_cache": cache((20, 3, 8))}),
        (ValueError, r"k_cache must .* got \[5, 4, 3, 9\]", {"k_cache": cache((5, 4, 3, 9))}),
        (ValueError, r"v_cache must .* got \[4, 5, 3, 8\]", {"v_cache": cache((4, 5, 3, 8))}),
        (ValueError, r"slots must have shape \[2\], got \[3\]", {"slots": np.arange(3)}),
        (ValueError, "k_scale must lie between .* got 0", {"k_scale": 0}),
        (ValueError, "k_scale must .* got inf", {"k_scale": np.inf}),
        (ValueError, "v_scale must .* got -1", {"v_scale": -1}),
        (ValueError, "v_scale must .* got nan", {"v_scale": np.nan}),
        (
            ValueError,
            "k_cache must .* overlap with v_cache",
            {"k_cache": SHARED, "v_cache": SHARED},
        ),
        (ValueError, "k_cache must .* overlap with k", {"k": SHARED[0, :2], "k_cache": SHARED}),
    ],
)
def test_bad_arguments_are_refused_by_name(default_backend, error, message, changes):
    arguments = {"k": K, "v": K, "k_cache": cache(), "v_cache": cache(), "slots": 0} | changes
    assert_refused(default_backend, error, message, rowfold.kv_cache_write, **arguments)
