"""The result of `qkv_prepare`. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Prepared(NamedTuple):
    q_out: Array
    k_out: Array
