"""Exact, deterministic kernels over rows and segments, for NumPy, PyTorch and CuPy arrays."""

from ._device import DeviceInfo, check, device_info
from ._native import VERSION as __version__
from ._options import Plan, options, plan
from ._topk import TopK, topk

__all__ = [
    "DeviceInfo",
    "Plan",
    "TopK",
    "__version__",
    "check",
    "device_info",
    "options",
    "plan",
    "topk",
]
