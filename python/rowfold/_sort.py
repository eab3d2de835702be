"""The result of `sort`. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Sorted(NamedTuple):
    values: Array
    indices: Array
