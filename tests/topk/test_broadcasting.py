"""`mask` and `ids` broadcast to x, as the caller passed it."""

import itertools

import numpy as np
import pytest
import torch

import rowfold
from tests.support import data
from tests.support.backends import fixture_over, guarded
from tests.support.checks import assert_refused
from tests.topk.checks import TOPK_BACKENDS, check
from tests.topk.reference import reference

backend = fixture_over(TOPK_BACKENDS)


def mask_and_ids(shape, rng):
    size = int(np.prod(shape))
    return (np.arange(size) % 3 != 1).reshape(shape), (7 + rng.permutation(size)).reshape(shape)


@pytest.mark.parametrize(("length", "k"), [(21, 5), (700, 30), (5003, 300)])
def test_every_shape_that_broadcasts(backend, length, k):
    rng = np.random.default_rng(0)
    x = data.make("normal", (2, 3, length), np.float32, rng)
    for shape in data.shapes_that_broadcast(x.shape):
        mask, ids = mask_and_ids(shape, rng)
        check(backend, x, k, mask=mask)
        check(backend, x, k, ids=ids)
        check(backend, x, length, ids=ids, order="index")


def test_windows_and_offsets_cut_them_as_they_cut_x(backend):
    rng = np.random.default_rng(1)
    x = data.make("normal", (3, 900), np.float32, rng)
    windows = {"starts": np.array([0, 7, 500]), "lengths": np.array([900, 30, 2])}
    for shape in [(900,), (3, 1)]:
        mask, ids = mask_and_ids(shape, rng)
        check(backend, x, 9, mask=mask, ids=ids, **windows)
    offsets = np.array([2, 2, 9, 900])
    for present in (True, False):
        check(backend, x[0], 9, offsets=offsets, mask=np.array([present]), ids=np.array(5))


def test_a_size_of_one_broadcasts_to_zero(default_backend):
    for shape in [(0, 5), (3, 0)]:
        check(default_backend, np.zeros(shape, np.float32), 2, mask=np.ones((1, 1), bool))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_they_line_up_with_x_whatever_the_axis(default_backend, axis):
    rng = np.random.default_rng(2)
    x = data.make("normal", (5, 5, 5), np.float32, rng)  # so a wrong alignment would fit too
    for shape in data.shapes_that_broadcast(x.shape):
        mask, ids = mask_and_ids(shape, rng)
        out = [np.moveaxis(guarded((5, 5, 2), dtype), -1, axis) for dtype in (x.dtype, np.int64)]
        default_backend.call(rowfold.topk, x, 2, axis=axis, mask=mask, ids=ids, out=tuple(out))
        rows, mask, ids = (np.moveaxis(a, axis, -1) for a in np.broadcast_arrays(x, mask, ids))
        for found, expected in zip(out, reference(rows, 2, mask=mask, ids=ids), strict=True):
            np.testing.assert_array_equal(np.moveaxis(found, axis, -1), expected)


def test_the_gradient_is_that_of_the_expanded_arguments(device):
    rng = np.random.default_rng(3)
    x = torch.tensor(rng.standard_normal((4, 6)), device=device, requires_grad=True)
    for shape, axis in itertools.product(data.shapes_that_broadcast(x.shape), (0, 1)):
        mask, ids = (torch.tensor(each, device=device) for each in mask_and_ids(shape, rng))
        found = rowfold.topk(x, 3, axis=axis, mask=mask, ids=ids)
        mask, ids = mask.expand_as(x).clone(), ids.expand_as(x).clone()
        expected = rowfold.topk(x, 3, axis=axis, mask=mask, ids=ids)
        assert torch.equal(found.indices, expected.indices)
        assert torch.equal(*(torch.autograd.grad(r.values.sum(), x)[0] for r in (found, expected)))


@pytest.mark.parametrize(("name", "dtype"), [("mask", bool), ("ids", np.int64)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("shape", "got"),
    [
        ((3,), "a size of 3 where x has 4"),
        ((0, 4), "a size of 0 where x has 3"),
        ((1, 3, 4), "3 dimensions where x has 2"),
    ],
)
def test_other_shapes_are_refused(default_backend, name, dtype, axis, shape, got):
    x, k = np.zeros((3, 4), np.float32), (3, 4)[axis]
    assert_refused(
        default_backend, ValueError, f"{name} must broadcast to x, got {got}", rowfold.topk, x, k,
        axis=axis, out=(guarded(x.shape, x.dtype), guarded(x.shape, np.int64)),
        **{name: np.ones(shape, dtype)},
    )  # fmt: skip
