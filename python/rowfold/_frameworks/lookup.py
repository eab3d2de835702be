"""Finding the library that an array belongs to, without importing any that is not in use."""

import sys

from .. import _frameworks
from .base import Framework


def framework_of(function: str, name: str, array: object) -> Framework:
    """This keeps no cache, which torch.compile would see change and compile again for."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _frameworks.torch.current_framework()
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(array, numpy.ndarray):
        return _frameworks.numpy.NUMPY
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        return _frameworks.cupy.CUPY
    raise TypeError(
        f"{function}: {name} must be a NumPy, PyTorch or CuPy array, got {type(array).__name__}"
    )
