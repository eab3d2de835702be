"""What depends on PyTorch's release: the oldest that is supported, and its private names.

Any release may drop a private name, so each has a substitute that is slower but as right.
"""

import importlib
from types import SimpleNamespace
from typing import Any

import torch

#: Before this release, a strict export cannot be told from a compilation, and would lose gradients.
OLDEST = (2, 8)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise RuntimeError(
        f"rowfold needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later for PyTorch tensors, "
        f"got {torch.__version__}: upgrade it, or pass NumPy or CuPy arrays"
    )


def _look_up(module: str, name: str, substitute: object) -> Any:
    try:
        return getattr(importlib.import_module(module), name, substitute)
    except ImportError:
        return substitute


def _is_wrapped(tensor: torch.Tensor) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


# The public forms of these three would add to the time of every small call.
is_tracing = _look_up("torch._C", "_is_tracing", _look_up("torch.jit", "is_tracing", lambda: False))
current_gpu = _look_up("torch._C", "_cuda_getDevice", torch.cuda.current_device)
#: Whether a tensor belongs to a transform of torch.func, which may have ended.
is_wrapped = _look_up("torch._C._functorch", "is_functorch_wrapped_tensor", _is_wrapped)

# These only say when a shortcut is safe, so their substitutes never allow it.
dispatch_modes = _look_up("torch._C", "_len_torch_dispatch_stack", lambda: 1)
in_transform = _look_up("torch._C", "_are_functorch_transforms_active", lambda: True)
#: Its `_is_compiling_flag` is what `torch.compiler.is_compiling` returns outside Dynamo's trace.
compiler: Any = (
    torch.compiler
    if _look_up("torch.compiler", "_is_compiling_flag", None) is not None
    else SimpleNamespace(_is_compiling_flag=True)
)
#: Its `_current_level` is negative unless tensors may have tangents, as in torch.func.jvp too.
dual_levels: Any = (
    torch.autograd.forward_ad
    if _look_up("torch.autograd.forward_ad", "_current_level", None) is not None
    else SimpleNamespace(_current_level=0)
)

#: What PyTorch's compiled code allocates with: the same allocators, for a GPU the current one's,
#: without the dispatcher. That saves a microsecond a call, and several when the caches are cold.
allocate_on_cpu = _look_up("torch._C._dynamo.guards", "_empty_strided_cpu", None)
allocate_on_gpu = _look_up("torch._C._dynamo.guards", "_empty_strided_cuda", None)

# Only compiled code needs these two, and is refused without them.
FunctionalTensorMode = _look_up("torch._subclasses.functional_tensor", "FunctionalTensorMode", None)
get_base = _look_up("torch._higher_order_ops.auto_functionalize", "get_base", None)


def is_exporting() -> bool:
    """Under torch.compile, PyTorch 2.11 takes the public function to be true, exporting or not."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)
