"""PyTorch tensors.

Plain tensors and parameters go straight to C. Under torch.compile, and for other subclasses and
dispatch modes, every operation goes through one registered operator. It writes into outputs that
the caller has allocated and returns nothing, so no operation needs a fake kernel.
"""

import sys
from abc import abstractmethod
from itertools import islice
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from .. import _native
from .._arrays import SEQUENCES, Array, Outputs
from .._native import FIELDS
from .._options import current_options, is_planning
from .base import CPU, CUDA, Fields, Framework, Layout
from .inputs import as_array
from .retry import retried, run_converting
from .torch_algebra import TorchAlgebra
from .torch_internals import (
    FunctionalTensorMode,
    allocate_on_cpu,
    allocate_on_gpu,
    compiler,
    current_gpu,
    dispatch_modes,
    dual_levels,
    get_base,
    in_transform,
    is_tracing,
    is_wrapped,
)
from .torch_lists import tensor_of
from .torch_recording import is_postponed, records_gradient
from .torch_views import rebuilt, write_through_bases
from .torch_vmap import mapped_as_any, refusal_to_write, refuse_if_mapped, run_mapped

# These are not imported, because an old release lacks them and must get as far as its refusal.
is_compiling = torch.compiler.is_compiling
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
increment_version = torch.autograd.graph.increment_version

_exchange = getattr(Tensor, "__dlpack_c_exchange_api__", None)
_FAST = (Tensor, torch.nn.Parameter, _exchange) if type(_exchange).__name__ == "PyCapsule" else None

_WRITES_VIEWS = FunctionalTensorMode is not None and get_base is not None

# Where the operator finds a field's value. Integers are kept apart from other scalars, because
# torch.export cannot save a list that mixes them. _ABSENT is 0, so it also stands for the zero of a
# field whose number is its value or length.
_ABSENT, _IN_TENSORS, _IN_SCALARS, _AFTER_NUMBERS = range(4)


def _new_empty(like: Tensor, outputs: Outputs) -> list[Tensor]:
    arrays = []
    for shape, dtype in outputs:
        if type(dtype) is str:
            dtype = getattr(torch, dtype)
        arrays.append(like.new_empty(size=shape, dtype=dtype))  # a third faster by keyword
    return arrays


def _as_stored(tensor: Tensor) -> Tensor:
    """A lazily negated or conjugated view's memory does not hold its values."""
    resolved = tensor.detach().resolve_neg()
    return resolved.resolve_conj() if resolved.is_complex() else resolved


class Torch(Framework):
    array_type = Tensor
    array_name = "PyTorch tensor"
    algebra = TorchAlgebra()
    index_types = {  # noqa: RUF012
        "int32": torch.int32,
        "int64": torch.int64,
        torch.int32: torch.int32,
        torch.int64: torch.int64,
    }

    def reading(self, *inputs: object) -> Framework:
        return MappedTorch(inputs) if in_transform() else self

    def empty(self, like: Array, outputs: Outputs) -> list[Array]:
        return (EAGER.empty if current_framework() is EAGER else _new_empty)(like, outputs)

    def uniform(self, like: Array, shape: list[int]) -> Array:
        try:
            return torch.rand(shape, dtype=torch.float32, device=like.device)
        except RuntimeError as error:
            if "randomness" not in str(error):
                raise
            raise RuntimeError(
                "sample: without uniform or a seed, torch.vmap's randomness must be 'different' "
                "or 'same'"
            ) from None

    def move_last(self, array: Array, axis: int) -> Array:
        return array.movedim(axis, -1)

    def move_first(self, array: Array, axis: int) -> Array:
        return array.movedim(axis, 0)

    def dtype_from(self, spelling: Any) -> object | None:
        dtype = getattr(torch, spelling, None) if isinstance(spelling, str) else spelling
        return dtype if isinstance(dtype, torch.dtype) else None

    def is_integer(self, dtype: Any) -> bool:
        return not dtype.is_floating_point

    def dtype_name(self, dtype: object) -> str:
        return str(dtype).removeprefix("torch.")

    def layout(self, array: Array) -> Layout:
        strides = tuple(stride * array.element_size() for stride in array.stride())
        kind, index = (CUDA, array.device.index) if array.is_cuda else (CPU, 0)
        return array.data_ptr(), kind, index, array.shape, strides

    def is_on_gpu(self, array: Array) -> bool:
        return bool(array.is_cuda)

    def can_read(self, array: Array) -> bool:
        return array.is_cpu and current_framework() is EAGER

    def can_convert(self, value: object) -> bool:
        return isinstance(value, SEQUENCES)

    def convert(self, function: str, name: str, value: Any, like: Array) -> Array:
        return tensor_of(function, name, value, like)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(torch, dtype))

    def broadcast(self, array: Array, shape: list[int]) -> Array:
        return array.expand(shape)

    def stream(self, device_id: int) -> int:
        return int(torch.cuda.current_stream(device_id).cuda_stream)

    def allocate(self, device_id: int, size: int) -> tuple[int, object]:
        memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device_id))
        return memory.data_ptr(), memory

    def is_planning(self) -> bool:
        return not is_compiling() and is_planning()

    records_gradient = staticmethod(records_gradient)

    def is_postponed(self) -> bool:
        return is_compiling() and is_postponed()

    def call_later(self, operator: str, *arguments: object) -> Any:
        import rowfold._frameworks.torch_operators  # noqa: F401 (it defines them)

        return getattr(torch.ops.rowfold, operator).default(*arguments)

    def require_output(self, function: str, name: str, value: Array) -> None:
        if type(value) is not Tensor:
            self.require_array(function, name, value)
        if self.records_gradient(value):
            self.refuse(value, f"{function}: {name} must not record a gradient, but does")
        if not is_compiling() and (value.is_neg() or value.is_conj()):
            kind = "negated" if value.is_neg() else "conjugated"
            raise ValueError(f"{function}: {name} must not be a {kind} view, but is")
        if self.may_map and in_transform():
            self._refuse_if_mapped(value, refusal_to_write(function, name))

    def refuse_mapped(self, function: str, **inputs: object) -> None:
        for name, value in inputs.items():
            if in_transform() and isinstance(value, Tensor):
                rule = "must not be mapped by torch.vmap, but is"
                self._refuse_if_mapped(value, f"{function}: {name} {rule}")

    def _refuse_if_mapped(self, tensor: Tensor, message: str) -> None:
        if is_dynamo_compiling():
            self.call_later("refuse_mapped", tensor, message)
        else:
            refuse_if_mapped(tensor, message)

    def mark_written(self, arrays: tuple[Array, ...]) -> None:
        if not is_compiling():
            increment_version(arrays)
        elif is_postponed():
            self.call_later("mark_written", [*arrays])

    def run(self, operation: str, fields: Fields) -> None:
        compiling = is_compiling()
        if not compiling and is_tracing():  # it would record the outputs' allocation only
            raise RuntimeError(f"{operation}: torch.jit.trace is not supported; use torch.compile")
        if compiling and not _WRITES_VIEWS:
            raise RuntimeError(
                f"{operation}: this release of rowfold cannot be compiled by PyTorch "
                f"{torch.__version__}: upgrade rowfold, or call it outside the compiled function"
            )
        if compiling or dispatch_modes():
            torch.ops.rowfold.run(operation, *self._pack(operation, fields))
        else:
            EAGER.run(operation, fields)

    def _require_strided(self, function: str, name: str, value: Any) -> None:
        self.require_array(function, name, value)
        # torch.compile takes no sparse tensors, and forbids asking in a backward pass.
        if value.is_nested or not (is_compiling() or value.layout == torch.strided):
            raise TypeError(
                f"{function}: {name} must be a dense tensor, got a nested or sparse one"
            )
        if value.device.type not in ("cpu", "cuda", "meta"):
            raise ValueError(
                f"{function}: {name} must be on the CPU or a CUDA device, got {value.device}"
            )

    def _pack(
        self, operation: str, fields: Fields
    ) -> tuple[list[Tensor], list[Tensor], list[int], list[float] | None]:
        """The operator's arguments. Each field has a number: its value, length or place."""
        inputs, outputs, numbers, scalars = [], [], [], []
        integers: list[Any] = []
        given = dict(zip(fields[::2], fields[1::2], strict=True))
        for name, kind, choices in FIELDS[operation]:
            is_given = name in given
            value: Any = given.pop(name, None)
            if not is_given:
                numbers.append(_ABSENT)
            elif kind == "choice":
                if value not in choices:
                    error = ValueError if isinstance(value, str) else TypeError
                    raise error(f"{operation}: {name} must be one of {choices}, got {value!r}")
                numbers.append(choices.index(value))
            elif kind in ("integer", "flag"):
                numbers.append(value if kind == "integer" else int(value))
            elif kind in ("tensors", "outputs"):
                numbers.append(len(value))
                for tensor in value:
                    self._require_strided(operation, name, tensor)
                    if kind == "outputs":
                        outputs.append(tensor)
                    else:
                        inputs.append(_as_stored(tensor))
            elif kind == "numbers":
                numbers.append(len(value))
                scalars += value
            elif value is None:
                numbers.append(_ABSENT)
            elif isinstance(value, SEQUENCES) and kind in ("tensor", "number or tensor"):
                numbers.append(_IN_TENSORS)
                like = [each for each in fields if isinstance(each, Tensor)][0]  # noqa: RUF015
                inputs.append(as_array(operation, name, value, like, self))
            elif kind == "number" or (kind == "number or tensor" and not torch.is_tensor(value)):
                number = self.number(operation, name, value, kind != "number")
                if isinstance(number, (int, torch.SymInt)) and number < 2**63:
                    numbers.append(_AFTER_NUMBERS)
                    integers.append(number)
                else:
                    numbers.append(_IN_SCALARS)
                    scalars.append(number)
            else:
                numbers.append(_IN_TENSORS)
                self._require_strided(operation, name, value)
                if kind == "output":
                    outputs.append(value)
                else:
                    inputs.append(_as_stored(value))
        if given:
            raise TypeError(f"{operation}: there is no field {next(iter(given))!r}")
        return inputs, outputs, numbers + integers, scalars or None

    def number(self, function: str, name: str, value: Any, takes_array: bool = False) -> Any:
        numpy = sys.modules.get("numpy")
        if is_compiling() and numpy and isinstance(value, numpy.ndarray) and value.ndim == 0:
            return value.item()  # that is how torch.compile sees a NumPy scalar
        if not isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
            value = self.scalar(function, name, value, takes_array)
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise ValueError(f"{function}: {name} must fit in 64 bits, got {value}")
        return value


class _DirectTorch(Torch):
    """The same for real tensors, which go straight to C if PyTorch's exchange can describe them."""

    def run(self, operation: str, fields: Fields) -> None:
        try:
            if _FAST and _native.call(operation, fields, self, _FAST, current_options.get()):
                return
        except TypeError:
            if retried(self, operation, fields):
                return
            raise
        self._run_slowly(operation, fields)

    @abstractmethod
    def _run_slowly(self, operation: str, fields: Fields) -> None:
        """Run a call that the exchange cannot take."""


class EagerTorch(_DirectTorch):
    """The same for a call that no tracer, mode or transform watches, without asking again."""

    named: Any = staticmethod(tuple.__new__)  # this skips the class's constructor, in Python

    def empty(self, like: Array, outputs: Outputs) -> list[Array]:
        if type(like) is Tensor:
            if like.is_cuda and allocate_on_gpu and like.get_device() == current_gpu():
                return _native.allocate(outputs, allocate_on_gpu, torch)
            if like.is_cpu and allocate_on_cpu:
                return _native.allocate(outputs, allocate_on_cpu, torch)
        return _new_empty(like, outputs)

    def records_gradient(self, array: Array) -> bool:
        return (
            is_grad_enabled()
            and (array.requires_grad or is_wrapped(array))
            and records_gradient(array)
        )

    def refuse_gradient(self, function: str, **inputs: object) -> None:
        if not is_grad_enabled():
            return
        for value in inputs.values():
            if value is None or not isinstance(value, Tensor):  # the first test is the faster
                continue
            if value.requires_grad or is_wrapped(value):
                super().refuse_gradient(function, **inputs)
                return

    def mark_written(self, arrays: tuple[Array, ...]) -> None:
        increment_version(arrays)

    def _run_slowly(self, operation: str, fields: Fields) -> None:
        torch.ops.rowfold.run(operation, *self._pack(operation, fields))


class MappedTorch(Torch):
    """The same for one call within a transform, where torch.vmap may map any of its inputs."""

    def __init__(self, inputs: tuple[object, ...]) -> None:
        super().__init__()
        self.may_map = True
        self._inputs = inputs

    def empty(self, like: Array, outputs: Outputs) -> list[Array]:
        return _new_empty(mapped_as_any(like, self._inputs), outputs)


class _BelowOperator(_DirectTorch):
    """The same within the operator, whose tensors are real whatever is watching."""

    def can_read(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def _run_slowly(self, operation: str, fields: Fields) -> None:
        run_converting(self, operation, fields)


TORCH, EAGER, _BELOW = Torch(), EagerTorch(), _BelowOperator()
TORCH.may_map = True


def current_framework() -> Torch:
    """The result serves the call under way. TORCH serves any, such as a later backward pass."""
    if (
        is_dynamo_compiling()
        or compiler._is_compiling_flag
        or dispatch_modes()
        or in_transform()
        or is_tracing()
        or dual_levels._current_level >= 0
    ):
        return TORCH
    return EAGER


def operator_fields(
    operation: str,
    inputs: list[Tensor],
    outputs: list[Tensor],
    numbers: list[int],
    scalars: list[float] | None = None,
    *,
    views: list[int] | None = None,
) -> Fields:
    """The fields that `Torch._pack` made the operator's arguments of."""
    next_input, next_scalar = iter(inputs), iter(scalars or ())
    next_output = iter(outputs) if views is None else rebuilt(outputs, views)
    named: list[object] = []
    next_number = iter(numbers[len(FIELDS[operation]) :])
    for (name, kind, choices), number in zip(FIELDS[operation], numbers, strict=False):
        if kind in ("choice", "integer", "flag"):
            named += name, choices[number] if kind == "choice" else number
        elif kind in ("tensors", "outputs"):
            named += name, tuple(islice(next_output if kind == "outputs" else next_input, number))
        elif kind == "numbers":
            named += name, tuple(islice(next_scalar, number))
        elif number == _IN_TENSORS:
            tensor = next(next_output if kind == "output" else next_input)
            if tensor.is_neg():
                raise ValueError(f"{operation}: {name} must not be a negated view, got one")
            named += name, tensor
        elif number != _ABSENT:
            named += name, next(next_scalar if number == _IN_SCALARS else next_number)
    return tuple(named)


def _run_operator(operation: str, *arguments: Any, views: list[int] | None = None) -> None:
    _BELOW.run(operation, operator_fields(operation, *arguments, views=views))


def _tensor_fields(operation: str, numbers: list[int]) -> tuple[list[str], list[str]]:
    """The field of each of the operator's inputs, and of each of its outputs."""
    inputs: list[str] = []
    outputs: list[str] = []
    for (name, kind, _), number in zip(FIELDS[operation], numbers, strict=False):
        if kind in ("tensors", "outputs"):
            (inputs if kind == "tensors" else outputs).extend([name] * number)
        elif kind in ("tensor", "number or tensor", "output") and number == _IN_TENSORS:
            (outputs if kind == "output" else inputs).append(name)
    return inputs, outputs


def _run_batch(
    info: Any, in_dims: Any, operation: str, inputs: list[Tensor], outputs: list[Tensor],
    numbers: list[int], scalars: list[float] | None = None,
) -> tuple[None, None]:  # fmt: skip
    """The operator's rule for torch.vmap."""
    read, written = _tensor_fields(operation, numbers)
    run_mapped(
        operation,
        [*zip(read, inputs, in_dims[1], strict=True)],
        [*zip(written, outputs, in_dims[2], strict=True)],
        info.batch_size,
        lambda *tensors: torch.ops.rowfold.run(operation, *tensors, numbers, scalars),
    )
    return None, None


def _check_meta(
    operation: str,
    inputs: list[Tensor],
    outputs: list[Tensor],
    *_: object,
    **__: object,
) -> None:
    """One meta tensor among real ones would otherwise leave the outputs unwritten."""
    if not all(tensor.is_meta for tensor in (*inputs, *outputs)):
        raise ValueError(f"{operation}: all tensors must be on one device, got meta among others")


_library = torch.library.Library("rowfold", "DEF")
_library.define(
    "run(str operation, Tensor[] inputs, Tensor(a!)[] outputs, SymInt[] numbers, "
    "Scalar[]? scalars=None, *, SymInt[]? views=None) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)
for _key, _kernel in (
    ("CPU", _run_operator),
    ("CUDA", _run_operator),
    ("Meta", _check_meta),
    ("Negative", torch.library.fallthrough_kernel),
):
    _library.impl("run", _kernel, _key)
torch.library.register_vmap("rowfold::run", _run_batch, lib=_library)
if _WRITES_VIEWS:
    torch.library.register_torch_dispatch(
        "rowfold::run", FunctionalTensorMode, write_through_bases, lib=_library
    )
