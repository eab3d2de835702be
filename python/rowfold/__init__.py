"""Exact, deterministic kernels over rows and segments, for NumPy, PyTorch and CuPy arrays."""

from ._aggregate import aggregate
from ._device import DeviceInfo, check, device_info
from ._fold import Reduced
from ._graph import Graph
from ._native import VERSION as __version__
from ._options import Plan, options, plan
from ._popcount import popcount
from ._reduce import argmax, argmin, reduce
from ._sample import Sampled, sample
from ._topk import TopK, topk

__all__ = [
    "DeviceInfo",
    "Graph",
    "Plan",
    "Reduced",
    "Sampled",
    "TopK",
    "__version__",
    "aggregate",
    "argmax",
    "argmin",
    "check",
    "device_info",
    "options",
    "plan",
    "popcount",
    "reduce",
    "sample",
    "topk",
]
