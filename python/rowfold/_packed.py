"""A quantised weight as the operations see it: its packed bytes, and the fields of rf_quantized."""

import sys
from typing import Any, NamedTuple

from ._arrays import Array
from ._frameworks.base import Fields, Framework
from ._frameworks.lookup import framework_of

_MEMBERS = (
    "packed", "matrices", "rows", "columns", "block_rows", "block_columns", "format", "scale_type",
    "has_zeros",
)  # fmt: skip

#: The fields of each rf_quantized that an operation has. C finds an interned name fastest.
_FIELD_NAMES = {
    struct: tuple(sys.intern(f"{struct}.{member}") for member in _MEMBERS)
    for struct in ("quantized", "quantized_gate_up", "quantized_down")
}


class Description(NamedTuple):
    """This is an rf_quantized without its memory."""

    shape: tuple[int, ...]
    block: tuple[int, int]
    format: str
    scale_type: str
    has_zeros: bool


def matrix_count(weight: Description) -> int:
    count = 1
    for size in weight.shape[:-2]:
        count *= size
    return count


def fields_by_struct(weight: Description, packed: Array) -> dict[str, Fields]:
    """The weight's fields, under the name of each struct that may carry it."""
    values = (
        packed, matrix_count(weight), *weight.shape[-2:], *weight.block, weight.format,
        weight.scale_type, weight.has_zeros,
    )  # fmt: skip
    return {
        struct: tuple(item for pair in zip(names, values, strict=True) for item in pair)
        for struct, names in _FIELD_NAMES.items()
    }


class Packed:
    """This is the part of `Quantized` that runs no operation, so that operations can know it."""

    def _hold(self, description: Description, packed: Array) -> None:
        self._description, self._packed = description, packed
        self._fields = fields_by_struct(description, packed)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._description.shape

    @property
    def format(self) -> str:
        return self._description.format

    @property
    def block(self) -> tuple[int, int]:
        return self._description.block

    @property
    def dtype(self) -> Any:
        """The scales' type."""
        return framework_for(self).dtype_from(self._description.scale_type)

    @property
    def nbytes(self) -> int:
        size: int = self._packed.shape[0]
        return size


def framework_for(weight: Packed) -> Framework:
    return framework_of("Quantized", "codes", weight._packed)
