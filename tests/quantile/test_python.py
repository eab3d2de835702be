"""quantile's arguments in Python, and its gradients."""

import numpy as np
import pytest
import torch

import rowfold
from tests.support.backends import assert_unwritten, guarded
from tests.support.libraries import arrays  # noqa: F401

X = np.float32([[1, 9, 3, 5], [8, 2, 6, 4]])


def test_every_library_and_axis(arrays):  # noqa: F811
    to, back = arrays
    x = np.random.default_rng(0).standard_normal((3, 4, 5))
    for axis in (0, 1, -1):
        found = rowfold.quantile(to(x), [0.9, 0.25], axis=axis, mask=to(x > -1))
        with np.errstate(invalid="ignore"):
            expected = np.nanquantile(np.where(x > -1, x, np.nan), [0.9, 0.25], axis=axis)
        np.testing.assert_array_equal(back(found), expected)
    whole = to(np.int16([4, 1]))
    assert back(rowfold.quantile(whole, 0.5)).dtype == np.float64
    assert back(rowfold.quantile(whole, 0.5, method="lower")).dtype == np.int16


@pytest.mark.parametrize("q", [1, np.float32(1), np.array(1.0), torch.tensor(1)], ids=repr)
def test_a_number_of_any_kind_adds_no_axis(q):
    assert rowfold.quantile(X, q).tolist() == [9, 8]


@pytest.mark.parametrize("q", [[0], (0.0,), range(1), np.zeros(1), torch.zeros(1)], ids=repr)
def test_a_sequence_of_any_kind_adds_an_axis(q):
    assert rowfold.quantile(X, q).tolist() == [[1, 2]]


def test_out_may_have_any_strides():
    out = np.zeros((2, 6), np.float32)
    rowfold.quantile(X, [1, 0, 0.5], out=out[:, ::-2].T)
    assert out.tolist() == [[0, 4, 0, 1, 0, 9], [0, 5, 0, 2, 0, 8]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": 1.5}, ValueError, "q must lie between 0 and 1, got 1.5"),
        ({"q": -1e-300}, ValueError, "q must lie between 0 and 1"),
        ({"q": np.nan}, ValueError, "q must lie between 0 and 1, got nan"),
        ({"q": [0.5] * 65, "out": None}, ValueError, "q must have at most 64 numbers, got 65"),
        ({"q": "0.5"}, TypeError, "q must be a number, got str"),
        ({"q": [[0.5]]}, TypeError, "q must be a number, got list"),
        ({"q": torch.zeros(1, device="meta")}, ValueError, "q must be on the host"),
        ({"q": [0.5]}, ValueError, r"out must have shape \[1, 2\], got \[2\]"),
        ({"method": "hazen"}, ValueError, "method must be 'linear'"),
        ({"axis": 2}, ValueError, "axis must name"),
        ({"axis": 0}, ValueError, "out must have"),
        ({"x": X > 0}, TypeError, "x must be"),
        ({"x": X.astype(np.int32)}, TypeError, "out must be float64"),
        ({"x": np.int8(X), "method": "lower", "empty": 0.5, "out": None}, ValueError, "empty must"),
        ({"lengths": np.array([2, 5])}, ValueError, "lengths must .* got 5 at position 1"),
        ({"x": X[0], "offsets": np.array([0, 3, 2])}, ValueError, "offsets must not descend"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(changes, error, message):
    out = guarded((2,), np.float32)
    with pytest.raises(error, match=f"^quantile: {message}"):
        rowfold.quantile(**{"x": X, "q": 0.5, "out": out} | changes)
    assert_unwritten(out)


def gradient(x, q, **options):
    x = x.clone().requires_grad_()
    result = rowfold.quantile(x, q, **options)
    plain = rowfold.quantile(x.detach(), q, **options)
    torch.testing.assert_close(result.double(), plain.double(), rtol=0, atol=0, equal_nan=True)
    return torch.autograd.grad(result, x, torch.ones_like(result))[0]


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_without_ties_the_gradient_is_pytorchs(device, method):
    x = torch.randn(6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x, q = x.to(device).requires_grad_(), [0.3, 1, 0.35, 0.4]
    theirs = x.quantile(x.new_tensor(q), 0, interpolation=method)
    (expected,) = torch.autograd.grad(theirs.sum(), x)
    torch.testing.assert_close(gradient(x.detach(), q, axis=0, method=method), expected)


def test_gradients_hold_in_both_modes_over_segments(device):
    x = torch.randn(2, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    x = x.to(device).requires_grad_()
    mask, cuts = x.detach() > -1, torch.tensor([1, 1, 6, 7, 12], device=device)
    for function in (
        lambda x: rowfold.quantile(x, 0.3, mask=mask, starts=cuts[1:3], empty=0),
        lambda x: rowfold.quantile(x.view(-1), [0.6, 0.1], offsets=cuts, empty=0),
    ):
        assert torch.autograd.gradcheck(function, x, check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e5m2], ids=str)
def test_the_first_of_equal_elements_or_of_nans_takes_the_gradient(device, dtype):
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[7, 2, 7, 2], [3, 3, 3, 3], [1, nan, 5, nan], [inf, 0, inf, 0]])
    found = gradient(x.to(device, dtype), 0.5)
    assert found.tolist() == [[0.5, 0.5, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0.5, 0, 0]]


def test_nothing_flows_from_nothing():
    assert gradient(torch.ones(2, 0), 0.5).shape == (2, 0)
    assert gradient(torch.ones(0, 2), [0.5]).shape == (0, 2)
    assert gradient(torch.ones(2), [0.5], mask=torch.zeros(2, dtype=torch.bool)).tolist() == [0, 0]
    assert gradient(torch.ones(2), [0.5], offsets=torch.tensor([1])).tolist() == [0, 0]
    assert gradient(torch.ones(2), []).tolist() == [0, 0]


def test_q_and_out_cannot_join_a_gradient():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="q must not record a gradient"):
        rowfold.quantile(x, torch.tensor(0.5, requires_grad=True))
    with pytest.raises(ValueError, match="out must be None when x records a gradient"):
        rowfold.quantile(x, 0.5, out=torch.empty(()))


def test_q_has_at_most_one_dimension():
    with pytest.raises(ValueError, match="q must have at most 1 dimension, got 2"):
        rowfold.quantile(X, np.array([[0.5]]))


def test_a_compiled_call_follows_a_q_that_changes():
    compiled = torch.compile(
        lambda x, q: rowfold.quantile(x, q), backend="aot_eager", fullgraph=True
    )
    x = torch.arange(8.0, requires_grad=True)
    for q in (0.1, 0.2, 0, 1):
        found = compiled(x, q)
        assert found == rowfold.quantile(x, q)
        assert torch.equal(*torch.autograd.grad(found, x), gradient(x.detach(), q))
