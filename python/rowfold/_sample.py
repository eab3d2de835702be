"""The result of `sample`. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Sampled(NamedTuple):
    tokens: Array
    logprobs: Array
