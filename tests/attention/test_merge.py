"""What attention_merge returns, on every back end."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import rowfold
from tests.attention import reference
from tests.attention.checks import (
    BF16,
    F16,
    F32,
    F64,
    MERGE_BACKENDS,
    assert_attended,
    assert_near,
    attend,
    check_merge,
    draw,
    normal,
)
from tests.gemm.checks import INPUT_LAYOUTS, OUTPUT_LAYOUTS
from tests.support import data, libraries
from tests.support.backends import fixture_over, guarded
from tests.support.checks import assert_refused, assert_repeats

arrays = libraries.arrays
backend = fixture_over(MERGE_BACKENDS)


def parts(*shape, dtype=F32, lse_type=F32):
    rng = np.random.default_rng(shape)
    return normal(shape, dtype, rng), (3 * normal(shape[:-1], F32, rng)).astype(lse_type)


@pytest.mark.parametrize(
    ("outs", "lses", "out", "lse"),
    [
        ([1, 5], [0, np.log(3)], 4, np.log(4)),
        ([1, 5], [-np.inf, -np.inf], 0, -np.inf),
        ([np.nan, 5, np.inf], [-np.inf, 2, -np.inf], 5, 2),
        ([1, 5], [-1e30, 1e30], 5, 1e30),
        ([1, 5], [-1e30, -1e30], 3, -1e30),
        ([1, 5], [0, np.nan], np.nan, np.nan),
        ([1, 5], [np.nan, -np.inf], np.nan, np.nan),
        ([np.nan, 5], [0, 0], np.nan, np.log(2)),
        ([], [], 0, -np.inf),
    ],
)
def test_each_part_weighs_the_exponential_of_its_lse(backend, outs, lses, out, lse):
    found = check_merge(
        backend, np.float32(outs).reshape(-1, 1, 1), np.float32(lses).reshape(-1, 1)
    )
    np.testing.assert_allclose([array.item() for array in found], [out, lse], rtol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 5, 32, 33, 300])
def test_any_number_of_parts_of_which_some_are_empty(backend, count):
    outs, lses = parts(count, 9, 64, dtype=F16)
    empty = np.random.default_rng(count).random(lses.shape) < np.linspace(0, 1, 9)
    outs[empty], lses[empty] = np.nan, -np.inf
    check_merge(backend, outs, lses)


@pytest.mark.parametrize(
    "shape",
    [(5,), (0, 8), (4, 0), (700, 8), (3, 1), (3, 33), (3, 256), (2, 1031), (2, 1, 2, 3, 1, 2, 8)],
    ids=str,
)
def test_results_of_any_shape(backend, shape):
    check_merge(backend, *parts(3, *shape))


@pytest.mark.parametrize(
    ("dtype", "lse_type"),
    [*((dtype, F32) for dtype in data.FLOATS), (F32, BF16), (F16, F64)],
    ids=str,
)
def test_each_array_has_its_own_type(unforced_backend, dtype, lse_type):
    check_merge(unforced_backend, *parts(4, 7, 48, dtype=dtype, lse_type=lse_type))


@pytest.mark.parametrize("strides", INPUT_LAYOUTS)
def test_inputs_of_any_strides(backend, strides):
    outs, lses = parts(3, 2, 5, 24)
    check_merge(backend, INPUT_LAYOUTS[strides](outs), lses)
    check_merge(backend, outs, INPUT_LAYOUTS[strides](lses))


@pytest.mark.parametrize("strides", OUTPUT_LAYOUTS)
def test_outputs_of_any_strides(backend, strides):
    out = OUTPUT_LAYOUTS[strides](5, 24, F32), OUTPUT_LAYOUTS[strides](5, 2, F32)[:, 0]
    check_merge(backend, *parts(3, 5, 24), out=out)


def test_the_merge_of_shards_of_the_keys_is_attention_over_them_all(unforced_backend):
    """Only the last shard needs the causal mask."""
    q, k, v = map(np.stack, draw([(20, 200)] * 2, types=[F32] * 3))
    shards = [
        attend(unforced_backend, {"q": q, "k": k[:, a:b], "v": v[:, a:b]}, causal=b == 200)
        for a, b in pairwise([0, 1, 1, 130, 180, 200])
    ]
    found = check_merge(unforced_backend, *map(np.stack, zip(*shards, strict=True)))
    assert_attended(unforced_backend, found, {"q": q, "k": k, "v": v, "causal": True})


def test_the_same_call_gives_the_same_bits(backend):
    outs, lses = parts(9, 300, 64)

    def compute():
        out = guarded((300, 64), F32), guarded(300, F32)
        backend.call(rowfold.attention_merge, outs, lses, out=out)
        return out

    assert_repeats(backend, compute)


def test_results_are_new_arrays_of_the_library_or_out(arrays):
    to, back = arrays
    outs, lses = parts(3, 2, 5, 64, dtype=F16)
    found = rowfold.attention_merge(to(outs), to(lses))
    assert type(found) is rowfold.Attended
    assert {type(array) for array in found} == {type(to(outs))}
    assert [back(array).dtype for array in found] == [F16, F32]
    assert_near([*map(back, found)], reference.attention_merge(outs, lses), "new arrays")
    again = rowfold.attention_merge(to(outs), to(lses), out=found)
    assert [*map(id, again)] == [*map(id, found)]


def pair(out_shape=(2, 4), out_type=F32, lse_shape=2, lse_type=F32):
    return guarded(out_shape, out_type), guarded(lse_shape, lse_type)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"outs": np.ones((3, 2, 4), np.int32)}, TypeError, "outs must .* got int32"),
        ({"outs": np.ones(3, F32)}, ValueError, "outs must have at least 2 dimensions, got 1"),
        ({"lses": None}, TypeError, "lses must"),
        ({"lses": np.ones((3, 2), np.int32)}, TypeError, "lses must .* got int32"),
        ({"lses": np.ones((2, 3), F32)}, ValueError, r"lses must have shape \[3, 2\], got \[2, 3"),
        ({"out": guarded((2, 4), F32)}, TypeError, "out must be a tuple of out and lse"),
        ({"out": pair(out_type=F16)}, TypeError, "out must be float32 like outs, got float16"),
        ({"out": pair(lse_type=F64)}, TypeError, "lse must be float32, got float64"),
        ({"out": pair(out_shape=(2, 5))}, ValueError, r"out must have shape \[2, 4\], got \[2, 5"),
        ({"out": pair(lse_shape=3)}, ValueError, r"lse must have shape \[2\], got \[3\]"),
    ],
)
def test_a_bad_argument_is_named(default_backend, changes, error, message):
    given = {"outs": np.ones((3, 2, 4), F32), "lses": np.ones((3, 2), F32), "out": pair()}
    assert_refused(default_backend, error, message, rowfold.attention_merge, **given | changes)


def test_the_first_part_is_not_overwritten():
    outs, lses = parts(3, 2, 4)
    with pytest.raises(ValueError, match=r"^attention_merge: out must"):
        rowfold.attention_merge(outs, lses, out=(outs[0], guarded(2, F32)))


@pytest.mark.parametrize("name", ["outs", "lses"])
def test_an_input_that_records_a_gradient_is_refused(name):
    given = {"outs": torch.ones(3, 2, 4), "lses": torch.ones(3, 2)}
    given[name].requires_grad_()
    with pytest.raises(ValueError, match=f"^attention_merge: {name} must not record a gradient"):
        rowfold.attention_merge(**given)
    with torch.no_grad():
        rowfold.attention_merge(**given)
