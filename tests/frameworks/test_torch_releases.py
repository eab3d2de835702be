"""Releases of PyTorch that are too old, or that have dropped a private name."""

import re

from tests.runtime.test_environment import python


def test_too_old_a_release_is_refused_at_first_use_and_numpy_still_works():
    result = python("""if True:
        import os, sys, types, numpy, rowfold
        torch = sys.modules["torch"] = types.ModuleType("torch")
        torch.__version__, torch.Tensor = "2.4.1+cu121", type("Tensor", (), {})
        torch.is_grad_enabled = bool
        print(rowfold.argmax(numpy.arange(3)), flush=True)
        if os.fork() == 0:
            os._exit(0)
        for attempt in range(2):
            try:
                rowfold.argmax(torch.Tensor())
            except RuntimeError as error:
                print(error)
    """)
    refusal = r"rowfold needs PyTorch 2\.8 or later .* got 2\.4\.1\+cu121.*\n"
    assert re.fullmatch(f"2\n{refusal}{refusal}", result.stdout)
    assert not result.stderr


def test_eager_calls_need_no_private_name(device):
    """PyTorch needs those names itself, so they are hidden only from rowfold's look-up."""
    result = python(f"""if True:
        from unittest import mock
        import torch, rowfold
        with mock.patch("importlib.import_module", side_effect=ImportError):
            import rowfold._frameworks.torch_internals as internals
        assert internals.get_base is None

        w, one = torch.tensor([1.0, 3, 2], device="{device}"), torch.ones((), device="{device}")
        assert rowfold.add(w, 1).tolist() == [2, 4, 3]
        assert torch.func.jvp(lambda w: rowfold.reduce(w, "sum"), (w,), (w,))[1] == 6
        w.requires_grad_()
        torch.func.grad(lambda y: y * rowfold.reduce(2 * w, "max"))(one).backward()
        assert w.grad.tolist() == [0, 2, 0]
    """)
    assert result.returncode == 0, result.stderr
