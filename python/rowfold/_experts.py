"""The result of `route`. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Routed(NamedTuple):
    weights: Array
    experts: Array
