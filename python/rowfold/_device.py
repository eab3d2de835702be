"""Asking about devices."""

import re
from typing import NamedTuple

from . import _native
from ._frameworks.base import CPU, CUDA


class DeviceInfo(NamedTuple):
    name: str
    instruction_set: str  #: the one calls use by default: "avx2", "sm_90", ...
    processors: int  #: the CPU's threads, or the GPU's multiprocessors
    driver_version: int  #: as 1000 * major + 10 * minor; like the rest, 0 on the CPU
    nvrtc_version: int
    memory_bytes: int


def device_info(device: str = "cpu") -> DeviceInfo:
    """Describe "cpu", "cuda" or "cuda:N". If it cannot be used, RuntimeError says why."""
    named = re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", str(device))
    if not named:
        raise ValueError(f"device_info: device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return DeviceInfo(*_native.query_device(CPU if named[0] == "cpu" else CUDA, int(named[1] or 0)))
