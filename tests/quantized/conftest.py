"""Each array library, on each device that it has."""

import pytest

from tests.quantized.checks import tensor_of
from tests.support.backends import require_gpu


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def place(request):
    """Gives a NumPy array as it is, or as a PyTorch tensor on a device."""
    if request.param == "numpy":
        return lambda array: array
    if request.param == "cuda":
        require_gpu()
    return lambda array: tensor_of(array, request.param)
