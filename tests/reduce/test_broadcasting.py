"""`mask` broadcasts to x, as the caller passed it."""

import itertools

import numpy as np
import pytest
import torch

import rowfold
from tests.reduce.checks import ARGMAX, MEAN, REDUCE_BACKENDS, check_arg, check_reduce
from tests.support import data
from tests.support.backends import fixture_over

backend = fixture_over(REDUCE_BACKENDS)
each_fold = pytest.mark.parametrize("fold", [ARGMAX, MEAN], ids=str)


def mask_of(shape):
    return (np.arange(int(np.prod(shape))) % 3 != 1).reshape(shape)


@each_fold
@pytest.mark.parametrize(("shape", "axis"), [((2, 3, 2100), -1), ((20, 20, 20), 0), ((9, 9), 0)])
def test_every_shape_that_broadcasts(backend, fold, shape, axis):
    x = data.foldable(fold.op, shape, fold.dtype, np.random.default_rng(0))
    for mask in map(mask_of, data.shapes_that_broadcast(shape)):
        check_reduce(backend, x, axis=axis, mask=mask, **fold.options)


@each_fold
def test_windows_and_offsets_cut_it_as_they_cut_x(backend, fold):
    x = data.foldable(fold.op, (3, 900), fold.dtype, np.random.default_rng(1))
    windows = {"starts": np.array([0, 7, 500]), "lengths": np.array([900, 30, 2])}
    for shape in [(900,), (3, 1)]:
        check_reduce(backend, x, mask=mask_of(shape), **windows, **fold.options)
    for mask in (np.array(True), np.array([False])):
        check_reduce(backend, x[0], offsets=np.array([2, 2, 9, 900]), mask=mask, **fold.options)


@pytest.mark.parametrize("op", ["max", "min"])
def test_argmax_and_argmin_broadcast_it_too(unforced_backend, op):
    x = data.make("normal", (6, 6, 6), np.float32, np.random.default_rng(2))
    for shape, axis in itertools.product(data.shapes_that_broadcast(x.shape), (0, 1, 2)):
        check_arg(unforced_backend, x, op, axis=axis, mask=mask_of(shape))


@pytest.mark.parametrize("op", ["max", "sum", "mean"])
def test_the_gradient_is_that_of_the_expanded_mask(device, op):
    x = torch.tensor(np.random.default_rng(3).random((4, 6)), device=device, requires_grad=True)
    offsets, lengths = (torch.tensor(each, device=device) for each in ([0, 2, 5], [6, 0, 2, 3]))
    forms = [(x, {}), (x, {"axis": 0}), (x, {"lengths": lengths}), (x[0], {"offsets": offsets})]

    def gradient(x, **options):
        return torch.autograd.grad(rowfold.reduce(x, op, **options).sum(), x)[0]

    for rows, form in forms:
        for shape in data.shapes_that_broadcast(rows.shape):
            mask = torch.tensor(mask_of(shape), device=device)
            expected = gradient(rows, mask=mask.expand_as(rows).clone(), **form)
            assert torch.equal(gradient(rows, mask=mask, **form), expected)
