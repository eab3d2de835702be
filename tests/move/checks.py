"""Runs gathers, block copies and cache writes on a back end, and checks every byte that moved."""

import numpy as np

import rowfold
from tests.move import reference
from tests.support import layers
from tests.support.backends import POISON, UNFORCED, forced, guarded, owner_of
from tests.support.checks import describe, output_for, run
from tests.support.layers import assert_same_bits

# So few lanes and threads make a small input take several turns and blocks. These settings add
# few kernels, but each type, rotation and vector width does: their tests keep to a few types.
HEADS_BACKENDS = [*UNFORCED, *forced("heads,lanes=2", "heads,threads=32,heads=2")]


def paged_caches(k, v, dtype=None, pages=5, page_size=4):
    """Poisoned caches, by default of the types of k and v."""
    return [guarded((pages, page_size, *x.shape[1:]), dtype or x.dtype) for x in (k, v)]


def head_major_caches(k, v, dtype=None, length=20):
    """Views, with one page, of poisoned [kv_heads, length, dim] arrays."""
    stored = [guarded((x.shape[1], length, x.shape[2]), dtype or x.dtype) for x in (k, v)]
    return [cache.transpose(1, 0, 2)[None] for cache in stored]


def assert_cached(cache, before, heads, slots, scale, case):
    is_computed = not reference.is_copied(heads, cache, scale)
    expected = reference.cache_after(before, heads, slots, scale)
    assert_same_bits(cache, expected, case, but_for_nans=is_computed)


def check_kv_cache_write(backend, k, v, k_cache, v_cache, slots, *, fault=None, **scales):
    args, k_before, v_before = (k, v, k_cache, v_cache, slots), k_cache.copy(), v_cache.copy()
    if layers.run(backend, rowfold.kv_cache_write, *args, written=args[2:4], fault=fault, **scales):
        case = f"kv_cache_write({describe(*args, **scales)})"
        assert_cached(k_cache, k_before, k, slots, scales.get("k_scale", 1), f"k of {case}")
        assert_cached(v_cache, v_before, v, slots, scales.get("v_scale", 1), f"v of {case}")


def assert_same_bytes(found, expected, case):
    found, expected = (np.frombuffer(x.tobytes(), np.uint8) for x in (found, expected))
    if not np.array_equal(found, expected):
        np.testing.assert_array_equal(found, expected, err_msg=case)


def check_gather_rows(backend, table, ids, *, out=None, fault=None):
    """An id that names no row gives zeros, unless the call is refused."""
    padded = np.zeros((len(table) + 1, *table.shape[1:]), table.dtype)
    padded[:-1] = table
    expected = padded[np.where((ids >= 0) & (ids < len(table)), ids, -1), ...]
    out = output_for(expected, None, out)
    if run(backend, rowfold.gather_rows, table, ids, out=out, fault=fault):
        assert_same_bytes(out, expected, f"gather_rows({describe(table, ids, out=out)})")
    return out


def copy_blocks(sources, out):
    """With the destinations where a back end looks for outputs."""
    rowfold.copy_blocks(sources, out)


def check_copy_blocks(backend, sources, destinations):
    """The destinations are views of `guarded` arrays, of which no other byte may change."""
    owners = [*{id(owner_of(view)): owner_of(view) for view in destinations}.values()]
    for source, destination in zip(sources, destinations, strict=True):
        destination[...] = source
    expected = np.concatenate(owners)
    for owner in owners:
        owner[...] = POISON
    backend.call(copy_blocks, [*sources], out=(*destinations,))
    case = f"copy_blocks of {len(sources)} x ({describe(sources[0], destinations[0])})"
    assert_same_bytes(np.concatenate(owners), expected, case)
