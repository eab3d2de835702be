"""The result of `attention`. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Attended(NamedTuple):
    out: Array
    lse: Array
