"""The result of `rms_norm`. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Normed(NamedTuple):
    out: Array
    residual_out: Array
