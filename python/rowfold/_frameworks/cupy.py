"""CuPy arrays."""

from typing import Any

import cupy

from .._arrays import Array, Outputs
from .base import CUDA, Framework, Layout
from .numpy import INDEX_TYPES, numpy_dtype


class CuPy(Framework):
    array_type = cupy.ndarray
    array_name = "CuPy array"
    index_types = INDEX_TYPES

    def empty(self, like: Array, outputs: Outputs) -> list[Array]:
        with cupy.cuda.Device(like.device.id):
            return [cupy.empty(shape, dtype) for shape, dtype in outputs]

    def uniform(self, like: Array, shape: list[int]) -> Array:
        with cupy.cuda.Device(like.device.id):
            return cupy.random.random(tuple(shape), cupy.float32)

    def move_last(self, array: Array, axis: int) -> Array:
        return cupy.moveaxis(array, axis, -1)

    def layout(self, array: Array) -> Layout:
        return array.data.ptr, CUDA, array.device.id, array.shape, array.strides

    def dtype_from(self, spelling: Any) -> object | None:
        return numpy_dtype(spelling)

    def is_on_gpu(self, array: Array) -> bool:
        return True

    def stream(self, device_id: int) -> int:
        return int(cupy.cuda.get_current_stream(device_id).ptr)

    def allocate(self, device_id: int, size: int) -> tuple[int, object]:
        with cupy.cuda.Device(device_id):
            memory = cupy.cuda.alloc(size)
        return memory.ptr, memory


CUPY = CuPy()
