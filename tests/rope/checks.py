"""Runs rope and qkv_prepare on a back end, and compares them with the reference."""

import numpy as np
import pytest

import rowfold
from tests.move.checks import assert_cached
from tests.rope import reference
from tests.support.backends import guarded
from tests.support.checks import assert_within, describe
from tests.support.layers import assert_same_bits, run

each_pairing = pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "interleaved"])


def frequencies(pairs, base=10000.0):
    return (base ** -(np.arange(pairs) / max(pairs, 1))).astype(np.float32)


def assert_prepared(found, x, positions, inv_freq, weight, case, **options):
    """Features that are neither normalised nor turned keep their bits."""
    assert_within(found, reference.prepared(x, positions, inv_freq, weight, **options), case)
    if weight is None:
        changed = 0 if inv_freq is None else 2 * len(inv_freq)
        assert_same_bits(found[..., changed:], x[..., changed:], case)


def check_rope(backend, x, positions, inv_freq, *, out=None, **options):
    out, before = guarded(x.shape, x.dtype) if out is None else out, x.copy()
    run(backend, rowfold.rope, x, positions, inv_freq, out=out, written=[out], **options)
    case = f"rope({describe(x, positions, inv_freq, **options)})"
    assert_prepared(out, before, positions, inv_freq, None, case, **options)
    return out


def check_qkv_prepare(backend, q, k, v, positions, inv_freq, *, out=None, fault=None, **options):
    """The cache must hold exactly what kv_cache_write would make of the k that came back."""
    out = (guarded(q.shape, q.dtype), guarded(k.shape, k.dtype)) if out is None else out
    caches = [options[name] for name in ("k_cache", "v_cache") if name in options]
    heads_before, caches_before = [q.copy(), k.copy()], [cache.copy() for cache in caches]
    args, written = (q, k, v, positions, inv_freq), [*out, *caches]
    if not run(
        backend, rowfold.qkv_prepare, *args, out=out, written=written, fault=fault, **options
    ):
        return out
    case = f"qkv_prepare({describe(*args, **options)})"
    rules = {name: options[name] for name in ("eps", "interleaved") if name in options}
    for name, found, x in zip("qk", out, heads_before, strict=True):
        weight = options.get(f"{name}_weight")
        assert_prepared(found, x, positions, inv_freq, weight, f"{name} of {case}", **rules)
    for name, cache, before, heads in zip("kv", caches, caches_before, (out[1], v), strict=False):
        scale = options.get(f"{name}_scale", 1)
        assert_cached(cache, before, heads, options["slots"], scale, f"{name}_cache of {case}")
    return out
