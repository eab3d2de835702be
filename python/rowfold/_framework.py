"""What the operations need from an array library, and finding the one that an array belongs to."""

import contextlib
import importlib
import os
import sys
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, TypeAlias

from . import _native
from ._options import current_options, is_planning

#: A NumPy, PyTorch or CuPy array. None of them is imported until one of its arrays is seen.
Array: TypeAlias = Any

#: Address, DLPack's device type and id, shape, and strides in bytes.
Layout: TypeAlias = tuple[int, int, int, tuple[int, ...], tuple[int, ...]]

CPU, CUDA = 1, 2
_COMPLEX_CODE, _FIRST_FOREIGN_CODE = 5, 64  # DLPack's, and one past all that it has


class Framework(ABC):
    array_type: type
    array_name: str
    index_types: dict[object, object]  #: from each spelling of int32 and int64 to the library's

    def __init__(self) -> None:
        self._codes: dict[object, tuple[int, int] | None] = {}
        self._foreign: dict[object, int] = {}

    @abstractmethod
    def empty(self, like: Array, shape: list[int], *dtypes: Any) -> list[Array]:
        """A new array of each type, on the device of `like`."""

    @abstractmethod
    def uniform(self, like: Array, shape: list[int]) -> Array:
        """Floats from 0 to 1 on the device of `like`, from the library's global generator."""

    @abstractmethod
    def move_last(self, array: Array, axis: int) -> Array:
        """A view with `axis` moved to the end."""

    @abstractmethod
    def layout(self, array: Array) -> Layout | None:
        """None if the array offers the buffer protocol."""

    @abstractmethod
    def dtype_from(self, spelling: Any) -> object | None:
        """The library's type for a name or a type, or None if it has none."""

    def is_integer(self, dtype: Any) -> bool:
        return dtype.kind in "iu"

    def dtype_name(self, dtype: object) -> str:
        return str(dtype)

    def stream(self, device_id: int) -> int:
        """The handle of a GPU's current stream."""
        raise NotImplementedError

    def allocate(self, device_id: int, size: int) -> tuple[int, object]:
        """The address of scratch memory for a GPU's current stream, and the object that owns it."""
        raise NotImplementedError

    def is_planning(self) -> bool:
        """Whether calls leave their outputs unwritten."""
        return is_planning()

    def records_gradient(self, array: Array) -> bool:
        """While `is_postponed`, this is whether the array may."""
        return False

    def is_postponed(self) -> bool:
        """Whether the call is being traced, and only a run will show what records a gradient."""
        return False

    def call_later(self, operator: str, *arguments: object) -> Any:
        """While `is_postponed`, puts one of the operators of operators.py into the trace."""
        raise NotImplementedError

    def number(self, function: str, name: str, value: Any, takes_array: bool = False) -> Any:
        """A number as such an operator takes it."""
        raise NotImplementedError

    def refuse(self, array: Array, message: str) -> None:
        """For an array of which `records_gradient` is true, and must not be."""
        if not self.is_postponed():
            raise ValueError(message)
        self.call_later("refuse_gradient", array, message)

    def refuse_gradient(self, function: str, **inputs: object) -> None:
        """For a float result that is not differentiable."""
        for name, value in inputs.items():
            if isinstance(value, self.array_type) and self.records_gradient(value):
                self.refuse(
                    value,
                    f"{function}: {name} must not record a gradient, since the result has none: "
                    "detach it, or use torch.no_grad()",
                )

    def mark_written(self, arrays: tuple[Array, ...]) -> None:  # noqa: B027
        """Called after writing arrays that the caller owns."""

    def run(self, operation: str, values: tuple[object, ...]) -> None:
        """Run an operation on one value for each field of its C struct."""
        _native.call(operation, values, self, None, current_options.get())

    def require_array(self, function: str, name: str, value: object) -> None:
        if not isinstance(value, self.array_type):
            raise TypeError(
                f"{function}: {name} must be a {self.array_name} like the first argument, "
                f"got {type(value).__name__}"
            )

    def require_output(self, function: str, name: str, value: Array) -> None:
        """For an array of the caller's that is to be written."""
        self.require_array(function, name, value)

    def scalar(self, function: str, name: str, value: Any, takes_array: bool) -> object:
        """What an rf_scalar can hold: a Python int or float, or the array itself."""
        if takes_array and isinstance(value, self.array_type):
            return value
        numpy = sys.modules.get("numpy")
        if numpy is not None and isinstance(value, numpy.generic):
            value = value.item()  # ml_dtypes' scalars are not registered as numbers
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        wanted = f"a number or a {self.array_name}" if takes_array else "a number"
        raise TypeError(f"{function}: {name} must be {wanted}, got {type(value).__name__}")

    def _code_of_foreign(self, dtype: Any) -> tuple[int, int] | None:
        """For a type that can only be moved. Each gets a code of its own, so that C can compare."""
        if getattr(dtype, "hasobject", False) or len(self._foreign) > 255 - _FIRST_FOREIGN_CODE:
            return None
        if self.dtype_name(dtype) in ("complex64", "complex128"):
            return _COMPLEX_CODE, 8 * dtype.itemsize
        code = self._foreign.setdefault(dtype, _FIRST_FOREIGN_CODE + len(self._foreign))
        return code, 8 * dtype.itemsize

    def export(
        self, function: str, name: str, array: Array, takes_any_type: bool
    ) -> tuple[tuple[int, int], Layout | None]:
        """Describe an argument to the extension: DLPack's type code and bits, and the layout."""
        self.require_array(function, name, array)
        dtype = array.dtype
        if dtype not in self._codes:
            self._codes[dtype] = _native.dtype_code(self.dtype_name(dtype))
        code = self._codes[dtype]
        if code is None and takes_any_type and dtype.itemsize in (1, 2, 4, 8, 16):
            code = self._code_of_foreign(dtype)
        if code is None:
            raise TypeError(
                f"{function}: {name} must be of a type that rowfold knows, in the machine's byte "
                f"order, got {self.dtype_name(dtype)}"
            )
        return code, self.layout(array)


def framework_of(function: str, name: str, array: object) -> Framework:
    """Keeps no cache of its own, which torch.compile would see change and compile again for."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        import rowfold._torch

        return rowfold._torch.TORCH
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(array, numpy.ndarray):
        import rowfold._numpy

        return rowfold._numpy.NUMPY
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        import rowfold._cupy

        return rowfold._cupy.CUPY
    raise TypeError(
        f"{function}: {name} must be a NumPy, PyTorch or CuPy array, got {type(array).__name__}"
    )


#: The modules that a call imports when it first needs them, by the library that they serve.
LATE_IMPORTS = {
    "numpy": ("_numpy",),
    "cupy": ("_cupy",),
    "torch": ("_torch", "_aggregate_gradient", "_reduce_gradient", "_ranks", "operators"),
}


def _finish_imports() -> None:
    """A child forked while another thread imports one of them would wait for ever for its lock."""
    for library, modules in LATE_IMPORTS.items():
        if sys.modules.get(library) is not None:
            with contextlib.suppress(RuntimeError):  # too old a library is refused when used
                for module in modules:
                    importlib.import_module(f"rowfold.{module}")


os.register_at_fork(before=_finish_imports)
