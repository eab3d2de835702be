"""Exact, deterministic kernels over rows and segments, for NumPy, PyTorch and CuPy arrays."""

from . import distributed
from ._aggregate import aggregate
from ._attention import Attended, attention, attention_merge
from ._device import DeviceInfo, device_info
from ._elementwise import add, convert, silu_mul
from ._faults import check
from ._fold import Reduced
from ._gemm import grouped_gemm, linear, linear_argmax
from ._graph import Graph
from ._move import copy_blocks, gather_rows, kv_cache_write
from ._native import VERSION as __version__
from ._norm import Normed, rms_norm
from ._options import Plan, options, plan
from ._popcount import popcount
from ._reduce import argmax, argmin, reduce
from ._rope import Prepared, qkv_prepare, rope
from ._sample import Sampled, sample
from ._topk import TopK, topk

__all__ = [
    "Attended",
    "DeviceInfo",
    "Graph",
    "Normed",
    "Plan",
    "Prepared",
    "Reduced",
    "Sampled",
    "TopK",
    "__version__",
    "add",
    "aggregate",
    "argmax",
    "argmin",
    "attention",
    "attention_merge",
    "check",
    "convert",
    "copy_blocks",
    "device_info",
    "distributed",
    "gather_rows",
    "grouped_gemm",
    "kv_cache_write",
    "linear",
    "linear_argmax",
    "options",
    "plan",
    "popcount",
    "qkv_prepare",
    "reduce",
    "rms_norm",
    "rope",
    "sample",
    "silu_mul",
    "topk",
]
