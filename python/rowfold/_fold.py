"""A fold's operators and result. A pickle names the module of its class, so this must not move."""

from typing import Literal, NamedTuple, TypeAlias

from ._arrays import Array

Op: TypeAlias = Literal["max", "min", "sum", "mean", "and", "or", "xor"]

#: These operators have a winner.
SELECTING = ("max", "min")


class Reduced(NamedTuple):
    values: Array
    indices: Array
