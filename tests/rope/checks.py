"""Runs norms, rotations and cache writes on a back end, and compares them with the reference."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import rowfold
from tests.rope import reference
from tests.rope.reference import raw
from tests.support import data
from tests.support.backends import OLDER_GPUS, UNFORCED, Mirror, each_of, forced, guarded, owner_of
from tests.support.checks import assert_within, describe
from tests.support.libraries import converted

F32, BF16, F16, F64, E4M3, E5M2 = data.FLOATS

# So few lanes and threads make a small input take several turns and blocks. These settings add
# few kernels, but each type, rotation and vector width does: their tests keep to a few types.
NORM_BACKENDS = [*UNFORCED, *forced("rows,lanes=4", "rows,lanes=64,packs=4")]
HEADS_BACKENDS = [*UNFORCED, *forced("heads,lanes=2", "heads,threads=32,heads=2")]

#: Older GPUs narrow to bfloat16 and fp8 without the instructions for it.
EVERY_CHIP = [*UNFORCED, *OLDER_GPUS]

#: Each gives an equal array with other strides, among NaNs where it has gaps.
LAYOUTS = {
    "padded": lambda a: data.surrounded(a, np.nan, lead=8),
    "misaligned": lambda a: data.surrounded(a, np.nan, lead=1, trail=15),
    "odd pitch": lambda a: data.surrounded(a, np.nan, lead=0, trail=3),
    "stepped": lambda a: data.surrounded(a[..., None], np.nan, lead=0, trail=1)[..., 0],
    "column-major": lambda a: a.T.copy().T,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
}

each_pairing = pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "interleaved"])


def normal(shape, dtype, rng):
    return data.make("normal", shape, dtype, rng)


def every_magnitude(shape, dtype):
    """A stack of such arrays: zeros, and then from the least subnormal to the greatest number."""
    facts, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    exponents = np.linspace(facts.minexp - facts.nmant, facts.maxexp - 1, 140).astype(int)
    signs = rng.choice([-1, 1], (len(exponents), *shape))
    x = np.ldexp((signs * rng.uniform(1, 1.99, signs.shape)).T, exponents).T
    return np.concatenate([np.zeros((1, *shape)), x]).astype(dtype)


def frequencies(pairs, base=10000.0):
    return (base ** -(np.arange(pairs) / max(pairs, 1))).astype(np.float32)


def paged_caches(k, v, dtype=None, pages=5, page_size=4):
    """Poisoned caches, by default of the types of k and v."""
    return [guarded((pages, page_size, *x.shape[1:]), dtype or x.dtype) for x in (k, v)]


def head_major_caches(k, v, dtype=None, length=20):
    """Views, with one page, of poisoned [kv_heads, length, dim] arrays."""
    stored = [guarded((x.shape[1], length, x.shape[2]), dtype or x.dtype) for x in (k, v)]
    return [cache.transpose(1, 0, 2)[None] for cache in stored]


def arrays_among(args, options):
    values = [item for value in (*args, *options.values()) for item in each_of(value)]
    return [value for value in values if isinstance(value, np.ndarray)]


def call_on_gpu(function, args, options):
    """Views of one array stay views of one, unless a negative stride calls for CuPy."""
    with_cupy = any(stride < 0 for a in arrays_among(args, options) for stride in a.strides)
    mirrors = {}

    def moved(array):
        own = Mirror(array, with_cupy)
        first, view = mirrors.setdefault(id(owner_of(array)), own), own.view
        if first is own or array.size == 0:
            return view
        elements = first.memory.view(view.dtype)
        return elements.as_strided(view.shape, view.stride(), view.storage_offset())

    try:
        function(*converted(args, moved), **{n: converted(v, moved) for n, v in options.items()})
        rowfold.check()
    finally:
        for mirror in mirrors.values():
            mirror.copy_back()


@contextlib.contextmanager
def writing_only(written, arrays):
    """Of the allocations under `arrays`, no byte outside the `written` views may change."""
    before = [owner_of(array).tobytes() for array in arrays]
    old = [raw(view).copy() for view in written]
    yield
    new = [raw(view).copy() for view in written]
    for view, elements in zip(written, old, strict=True):
        raw(view)[...] = elements
    is_kept = before == [owner_of(array).tobytes() for array in arrays]
    assert is_kept, "bytes outside the outputs were written"
    for view, elements in zip(written, new, strict=True):
        raw(view)[...] = elements


def call(backend, function, args, options):
    with rowfold.options(instruction_set=backend.instruction_set, strategy=backend.strategy):
        if backend.device == "cpu":
            function(*args, **options)
        else:
            call_on_gpu(function, args, options)


def assert_refused(backend, error, message, function, *args, **options):
    """Nothing may be written, to an output or to a cache."""
    with (
        writing_only([], arrays_among(args, options)),
        pytest.raises(error, match=f"^{function.__name__}: {message}"),
    ):
        call(backend, function, args, options)


def run(backend, function, *args, written, fault=None, **options):
    """Returns whether `written` holds results. `fault` must match the report of bad index data."""
    if fault is not None and backend.device == "cpu":
        assert_refused(backend, ValueError, fault, function, *args, **options)
        return False
    reported = contextlib.nullcontext()
    if fault is not None:
        reported = pytest.raises(ValueError, match=f"^{function.__name__}: {fault}")
    with writing_only(written, arrays_among(args, options)), reported:
        call(backend, function, args, options)
    return True


def assert_same_bits(found, expected, case="", *, but_for_nans=False):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case
    same = raw(found) == raw(expected)
    if but_for_nans:
        with np.errstate(invalid="ignore"):
            same |= np.isnan(found) & np.isnan(expected)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        pytest.fail(
            f"{np.sum(~same)} of {same.size} elements differ. The first, at {at}, is "
            f"{found[at]} {raw(found)[at]}, not {expected[at]} {raw(expected)[at]}: {case}"
        )


def check_rms_norm(backend, x, weight=None, *, residual=None, dtype=None, out=None, **options):
    """Asserts that the back end agrees with the reference, and returns what it wrote."""
    if out is None:
        out = guarded(x.shape, dtype or x.dtype)
        out = out if residual is None else (out, guarded(x.shape, residual.dtype))
    expected = reference.rms_norm(x, weight, residual, each_of(out)[0].dtype, **options)
    options |= {"residual": residual, "dtype": dtype and dtype.name}
    run(backend, rowfold.rms_norm, x, weight, out=out, written=each_of(out), **options)
    for found, wanted in zip(each_of(out), expected, strict=True):
        assert_within(found, wanted, f"rms_norm({describe(x, weight, **options)})")
    return out


def assert_prepared(found, x, positions, inv_freq, weight, case, **options):
    """Features that are neither normalised nor turned keep their bits."""
    assert_within(found, reference.prepared(x, positions, inv_freq, weight, **options), case)
    if weight is None:
        changed = 0 if inv_freq is None else 2 * len(inv_freq)
        assert_same_bits(found[..., changed:], x[..., changed:], case)


def assert_cached(cache, before, heads, slots, scale, case):
    is_computed = not reference.is_copied(heads, cache, scale)
    expected = reference.cache_after(before, heads, slots, scale)
    assert_same_bits(cache, expected, case, but_for_nans=is_computed)


def check_rope(backend, x, positions, inv_freq, *, out=None, **options):
    out, before = guarded(x.shape, x.dtype) if out is None else out, x.copy()
    run(backend, rowfold.rope, x, positions, inv_freq, out=out, written=[out], **options)
    case = f"rope({describe(x, positions, inv_freq, **options)})"
    assert_prepared(out, before, positions, inv_freq, None, case, **options)
    return out


def check_kv_cache_write(backend, k, v, k_cache, v_cache, slots, *, fault=None, **scales):
    args, k_before, v_before = (k, v, k_cache, v_cache, slots), k_cache.copy(), v_cache.copy()
    if run(backend, rowfold.kv_cache_write, *args, written=args[2:4], fault=fault, **scales):
        case = f"kv_cache_write({describe(*args, **scales)})"
        assert_cached(k_cache, k_before, k, slots, scales.get("k_scale", 1), f"k of {case}")
        assert_cached(v_cache, v_before, v, slots, scales.get("v_scale", 1), f"v of {case}")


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
