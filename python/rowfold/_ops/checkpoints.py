"""Reading the codes and zeros that checkpoints keep in int32 words.

Everything here uses only what the array libraries have in common. Any leading dimensions, such
as those of stacked experts, are kept.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays import Array
from .._frameworks.base import Framework
from .._frameworks.inputs import as_array
from .arguments import as_count, as_integer, require_shape
from .leading import leading as leading_array
from .quantized import pieces

#: Each says which element of a word each of its fields holds, from the low bits up.
_NIBBLES, _AWQ_NIBBLES, _BYTES = (0, 1, 2, 3, 4, 5, 6, 7), (0, 2, 4, 6, 1, 3, 5, 7), (0, 1, 2, 3)

_FOUR_BITS = "as in a checkpoint of 4 bits"


class Plain(NamedTuple):
    """These are the arguments of `Quantized`."""

    codes: Array
    scales: Array
    zeros: Array | None
    format: str
    block: tuple[int, int]


def read_gptq(
    function: str, qweight: Array, qzeros: Array, scales: Array, g_idx: Array | None,
    group_size: object, version: object,
) -> Plain:  # fmt: skip
    arrays, qweight = _leading_words(function, "qweight", qweight)
    qzeros = as_array(function, "qzeros", qzeros, qweight, arrays)
    scales = as_array(function, "scales", scales, qweight, arrays)
    if as_integer(function, "version", version) not in (1, 2):
        raise ValueError(f"{function}: version must be 1 or 2, got {version}")
    *leading, words, rows = qweight.shape
    columns = 8 * words
    group = _group_of(function, group_size, columns)
    _require_words(function, "qzeros", qzeros, arrays)
    shape = [*leading, qzeros.shape[-2], pieces(rows, 8)]
    require_shape(function, "qzeros", qzeros, shape, _FOUR_BITS)
    _require_groups(function, qzeros, scales, [*leading, pieces(columns, group), rows])
    if g_idx is not None:
        g_idx = as_array(function, "g_idx", g_idx, qweight, arrays)
        _require_natural_order(function, "g_idx", g_idx, columns, group)
    zeros = _elements(qzeros, _NIBBLES, rows, arrays)
    if version == 1:
        zeros = (zeros + 1) & 15
    codes = _elements(_transposed(qweight), _NIBBLES, columns, arrays)
    return Plain(codes, _transposed(scales), _transposed(zeros), "int4", (1, group))


def read_awq(
    function: str, qweight: Array, qzeros: Array, scales: Array, group_size: object
) -> Plain:
    arrays, qweight = _leading_words(function, "qweight", qweight)
    qzeros = as_array(function, "qzeros", qzeros, qweight, arrays)
    scales = as_array(function, "scales", scales, qweight, arrays)
    *leading, columns, words = qweight.shape
    group = _group_of(function, group_size, columns)
    _require_words(function, "qzeros", qzeros, arrays)
    rows = scales.shape[-1] if scales.ndim else 8 * words
    require_shape(function, "qweight", qweight, [*leading, columns, pieces(rows, 8)], _FOUR_BITS)
    _require_groups(function, qzeros, scales, [*leading, pieces(columns, group), rows])
    codes = _elements(qweight, _AWQ_NIBBLES, rows, arrays)
    zeros = _elements(qzeros, _AWQ_NIBBLES, rows, arrays)
    return Plain(_transposed(codes), _transposed(scales), _transposed(zeros), "int4", (1, group))


def read_compressed_tensors(
    function: str, packed: Array, scales: Array, weight_shape: Any, zero_point: Array | None,
    g_idx: Array | None, group_size: object,
) -> Plain:  # fmt: skip
    """The format keeps signed values, raised by half their range to make them unsigned."""
    arrays, packed = _leading_words(function, "weight_packed", packed)
    *leading, words = packed.shape
    columns = _columns_in(function, weight_shape, leading)
    group = _group_of(function, group_size, columns)
    if g_idx is not None:
        g_idx = as_array(function, "weight_g_idx", g_idx, packed, arrays)
        _require_natural_order(function, "weight_g_idx", g_idx, columns, group)
    if words not in (pieces(columns, 8), pieces(columns, 4)):
        raise ValueError(
            f"{function}: weight_packed must have 4 or 8 bits for each of a row's {columns} "
            f"elements, got {words} words"
        )
    shape = [*leading, pieces(columns, group)]
    scales = as_array(function, "weight_scale", scales, packed, arrays)
    require_shape(function, "weight_scale", scales, shape, "by group_size")
    if zero_point is not None:
        zero_point = as_array(function, "weight_zero_point", zero_point, packed, arrays)
    if words == pieces(columns, 8):
        zeros = None if zero_point is None else _zeros_of(function, zero_point, shape, arrays)
        return Plain(
            _elements(packed, _NIBBLES, columns, arrays), scales, zeros, "int4", (1, group)
        )
    if zero_point is not None and (not _is_int8(zero_point, arrays) or zero_point.any()):
        raise ValueError(
            f"{function}: weight_zero_point must be None for 8 bits, got an asymmetric weight"
        )
    codes = (_elements(packed, _BYTES, columns, arrays) ^ 128).view(arrays.dtype_from("int8"))
    return Plain(codes, scales, None, "int8", (1, group))


def _elements(words: Array, order: Sequence[int], count: int, arrays: Framework) -> Array:
    """The first `count` unsigned elements of each row of words, as uint8."""
    bits = 32 // len(order)
    parts = ((words >> bits * order.index(at)) & (2**bits - 1) for at in range(len(order)))
    found = arrays.interleaved(words, parts, len(order), arrays.dtype_from("uint8"))
    return found.reshape(*words.shape[:-1], words.shape[-1] * len(order))[..., :count]


def _transposed(array: Array) -> Array:
    return array.swapaxes(-1, -2)


def _is_int8(array: Array, arrays: Framework) -> bool:
    return arrays.dtype_name(array.dtype) == "int8"


def _zeros_of(function: str, zero_point: Array, shape: list[int], arrays: Framework) -> Array:
    """Zero points are packed along N, except in older files, which keep each in an int8."""
    name = "weight_zero_point"
    if _is_int8(zero_point, arrays):
        require_shape(function, name, zero_point, shape, "like weight_scale")
        return (zero_point + 8).view(arrays.dtype_from("uint8"))
    *leading, rows, groups = shape
    _require_words(function, name, zero_point, arrays)
    require_shape(function, name, zero_point, [*leading, pieces(rows, 8), groups], _FOUR_BITS)
    return _transposed(_elements(_transposed(zero_point), _NIBBLES, rows, arrays))


def _columns_in(function: str, weight_shape: Any, leading: list[int]) -> int:
    sizes = weight_shape.tolist() if hasattr(weight_shape, "tolist") else weight_shape
    if not isinstance(sizes, (tuple, list)):
        raise TypeError(f"{function}: weight_shape must be an array or a list, got {sizes!r}")
    if [*sizes[:-1]] != leading:
        raise ValueError(
            f"{function}: weight_shape must be weight_packed's {leading} and then K, got {[*sizes]}"
        )
    return as_count(function, "weight_shape's K", sizes[-1])


def _group_of(function: str, group_size: object, columns: int) -> int:
    size = -1 if group_size is None else as_integer(function, "group_size", group_size)
    if size < 1 and size != -1:
        raise ValueError(f"{function}: group_size must be positive, or -1 for all of K, got {size}")
    return max(columns, 1) if size == -1 else size


def _leading_words(function: str, name: str, words: Array) -> tuple[Framework, Array]:
    arrays, words = leading_array(function, name, words)
    _require_words(function, name, words, arrays)
    return arrays, words


def _require_words(function: str, name: str, words: Array, arrays: Framework) -> None:
    arrays.require_array(function, name, words)
    if arrays.dtype_name(words.dtype) != "int32":
        raise TypeError(f"{function}: {name} must be int32, got {arrays.dtype_name(words.dtype)}")
    if words.ndim < 2:
        raise ValueError(f"{function}: {name} must have at least 2 dimensions, got {words.ndim}")


def _require_groups(function: str, qzeros: Array, scales: Array, shape: list[int]) -> None:
    """`shape` is [..., groups, N]."""
    require_shape(function, "scales", scales, shape, "by group_size")
    require_shape(function, "qzeros", qzeros, [*shape[:-1], pieces(shape[-1], 8)], _FOUR_BITS)


def _require_natural_order(
    function: str, name: str, g_idx: Array, columns: int, group: int
) -> None:
    require_shape(function, name, g_idx, [*g_idx.shape[:-1], columns], "one for each of K")
    for position, found in enumerate(g_idx.reshape(-1).tolist()):
        if found != position % columns // group:
            raise ValueError(
                f"{function}: {name} must be arange(K) // group_size, since activation order "
                f"(desc_act) is not supported, got {found} at position {position}"
            )
