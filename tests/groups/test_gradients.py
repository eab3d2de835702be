"""The derivatives of the operations on segments and groups, against finite differences."""

import numpy as np
import pytest
import torch

import rowfold
from tests.frameworks.test_torch import normal


def segments(form, device):
    """They are for the first axis of a [9, 2]."""
    mask = torch.arange(18).view(9, 2) % 5 > 0
    given = {
        "rows": {},
        "windows": {"starts": torch.tensor([0, 2]), "lengths": torch.tensor([9, 4])},
        "offsets": {"offsets": torch.tensor([1, 4, 4, 5, 8])},
        "groups": {"groups": torch.tensor([2, 0, -1, 2, 0, 0, 3, 2, 2]), "num_groups": 5},
        "masked": {
            "groups": torch.tensor([1, 0, -1, 1, 0, 0, 1, 1, 1]),
            "num_groups": 2,
            "mask": mask,
        },
    }[form]
    return {name: v.to(device) if torch.is_tensor(v) else v for name, v in given.items()}


def call_of(kind, **options):
    """Results that are -inf are replaced, since they have no finite differences."""
    if kind in ("softmax", "log"):
        return lambda x: rowfold.softmax(x, axis=0, log=kind == "log", **options).clamp(min=-99)
    correction = int(kind in ("var", "std"))
    return lambda x: rowfold.reduce(x, kind, axis=0, empty=0, correction=correction, **options)


each_kind = pytest.mark.parametrize(
    "kind", ["softmax", "log", "logsumexp", "var", "std", "sum", "mean", "max"]
)


@each_kind
@pytest.mark.parametrize("form", ["rows", "windows", "offsets", "groups", "masked"])
def test_both_modes_to_second_order(device, kind, form):
    call = call_of(kind, **segments(form, device))
    x = normal(9, 2, dtype=torch.float64).to(device).requires_grad_()
    assert torch.autograd.gradcheck(call, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, x, check_fwd_over_rev=True, fast_mode=True)


@each_kind
def test_what_absent_elements_hold_reaches_no_gradient(device, kind):
    options = segments("masked", device)
    present = options["mask"] & (options["groups"] >= 0)[:, None]
    clean = normal(9, 2).to(device)
    gradients = []
    for x in (clean, clean.where(present, torch.nan)):
        y = call_of(kind, **options)(x.requires_grad_())
        gradients += torch.autograd.grad(y, x, normal(*y.shape).to(device))
    assert torch.equal(*gradients)
    assert not gradients[0][~present].any()


def test_equal_elements_give_their_std_no_gradient(device):
    x = torch.full((4,), 3.0, device=device, requires_grad=True)
    rowfold.reduce(x, "std").backward()
    assert x.grad.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("size", "dtype"), [(1e37, torch.float32), (1e-200, torch.float64), (1e306, torch.float64)]
)
def test_the_gradient_of_a_std_does_not_depend_on_its_size(device, size, dtype):
    signs = torch.tensor([-1, 1] * 10 + [1, -1] * 10, dtype=dtype, device=device)
    x = (size * signs).requires_grad_()
    rowfold.reduce(x, "std").backward()
    torch.testing.assert_close(x.grad, signs / len(signs), rtol=1e-5, atol=0)


def test_selections_from_groups(device):
    options = segments("groups", device)
    x = normal(9, dtype=torch.float64).to(device).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: rowfold.topk(x, 2, **options)[0].clamp(min=-9), x)
    assert torch.autograd.gradcheck(lambda x: rowfold.quantile(x, [0.3, 1], empty=0, **options), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_softmax_has_pytorchs_gradient_in_its_own_type(device, dtype):
    x, grad_out = (normal(5, n).to(device, dtype)[:, :40] for n in (40, 41))
    (found,) = torch.autograd.grad(rowfold.softmax(x.requires_grad_()), x, grad_out)
    (expected,) = torch.autograd.grad(x.softmax(-1), x, grad_out)
    np.testing.assert_allclose(
        found.float().cpu(), expected.float().cpu(), atol=torch.finfo(dtype).eps
    )
    assert found.dtype == dtype
