"""A fixture that runs a test with each array library, and arrays of those libraries."""

import numpy as np
import pytest
import torch

from tests.support.backends import require_gpu, require_gpu_memory


def library(name):
    """Functions from a NumPy array to the library's, and back."""
    if name == "numpy":
        return np.array, np.asarray
    if name == "cupy":
        cupy = pytest.importorskip("cupy")
        return cupy.asarray, cupy.asnumpy
    return lambda array: torch.tensor(array, device=name), lambda tensor: tensor.cpu().numpy()


@pytest.fixture(
    params=["numpy", "cpu", "cuda", "cupy"], ids=["numpy", "torch", "torch-cuda", "cupy"]
)
def arrays(request):
    if request.param in ("cuda", "cupy"):
        require_gpu()
    return library(request.param)


def zeros(device, *shape):
    """Bytes. On the CPU a page takes no memory until it is written."""
    if device == "cpu":
        return torch.from_numpy(np.zeros(shape, np.int8))
    require_gpu_memory(1 + (int(np.prod(shape)) >> 30))
    return torch.zeros(shape, dtype=torch.int8, device=device)


def converted(value, to):
    """An argument with its NumPy arrays in a library's."""
    if isinstance(value, tuple):
        return tuple(converted(item, to) for item in value)
    return to(value) if isinstance(value, np.ndarray) else value
