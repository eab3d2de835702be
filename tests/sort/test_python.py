"""What Python adds to sort: its results, `out=` and gradients."""

import pickle

import numpy as np
import pytest
import torch

import rowfold


def test_the_flag_decides_what_is_returned():
    x = np.array([[3, 1, 2]], np.int16)
    values = rowfold.sort(x)
    assert (values.dtype, values.tolist()) == (np.int16, [[1, 2, 3]])
    both = pickle.loads(pickle.dumps(rowfold.sort(x, return_indices=True)))
    assert isinstance(both, rowfold.Sorted)
    assert (both.indices.dtype, both.indices.tolist()) == (np.int64, [[1, 2, 0]])
    assert rowfold.sort(x, return_indices=True, index_dtype="int32").indices.dtype == np.int32


def test_out_is_returned_and_must_suit_the_flag():
    x, values, indices = np.array([2.0, 1]), np.empty(2), np.empty(2, np.int32)
    assert rowfold.sort(x, out=values) is values
    assert rowfold.sort(x, return_indices=True, out=(values, indices)).indices is indices
    with pytest.raises(TypeError, match="sort: out must be a tuple of values and indices"):
        rowfold.sort(x, return_indices=True, out=values)
    with pytest.raises(TypeError, match=r"sort: out must be a .*, got tuple"):
        rowfold.sort(x, out=(values, indices))


def test_a_wrong_shape_is_told_in_the_callers_axes():
    x, turned = np.ones((3, 4)), np.empty((4, 3))
    with pytest.raises(ValueError, match=r"sort: out must have shape \[3, 4\], got \[4, 3\]"):
        rowfold.sort(x, axis=0, out=turned)
    with pytest.raises(ValueError, match=r"topk: values must have shape \[2, 4\], got \[4, 3\]"):
        rowfold.topk(x, 2, axis=0, out=(turned, np.empty((2, 4), int)))


def test_sorting_in_place_is_refused():
    x = np.array([2.0, 1])
    with pytest.raises(ValueError, match="sort: out must have its own memory"):
        rowfold.sort(x, out=x)
    assert x.tolist() == [2, 1]


def test_a_single_number_is_refused():
    with pytest.raises(ValueError, match="sort: x must have"):
        rowfold.sort(np.array(1.0))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_is_pytorchs(device, axis):
    x = torch.tensor([[2.0, 1, 2, 0], [1, 1, 5, -1], [2, 7, 5, 3]], device=device).requires_grad_()
    weights = torch.arange(12.0, device=device).view(3, 4)
    ours = rowfold.sort(x, axis=axis, descending=True)
    theirs = x.sort(dim=axis, descending=True, stable=True).values
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y, x, weights)[0] for y in (ours, theirs)))


@pytest.mark.parametrize(
    ("offsets", "gradient"),
    [([1, 1, 3, 3, 5], [0, 2, 1, 4, 3, 5]), ([0, 6], [5, 4, 3, 2, 1, 0]), ([2], [*range(6)])],
)
def test_each_element_between_offsets_or_outside_them_gets_its_gradient(device, offsets, gradient):
    x = torch.arange(6.0, 0, -1, device=device).requires_grad_()
    cuts = torch.tensor(offsets, dtype=torch.int32, device=device)
    rowfold.sort(x, offsets=cuts).backward(torch.arange(6.0, device=device))
    assert x.grad.tolist() == gradient


def test_forward_mode_and_second_derivatives():
    x = torch.tensor([3, 1, 2, 0, 5], dtype=torch.float64, requires_grad=True)

    def cubes(x):
        return rowfold.sort(x, offsets=torch.tensor([0, 2, 4])) ** 3

    assert torch.autograd.gradcheck(cubes, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(cubes, x)


def test_out_is_refused_with_a_gradient():
    with pytest.raises(ValueError, match="sort: out must be None when x records a gradient"):
        rowfold.sort(torch.ones(2, requires_grad=True), out=torch.empty(2))
