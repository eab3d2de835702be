"""The results of sampling. A pickle names the module of its class, so these must not move."""

from typing import NamedTuple

from ._arrays import Array


class Sampled(NamedTuple):
    tokens: Array
    logprobs: Array


class Logprobs(NamedTuple):
    logprobs: Array
    ranks: Array
    top_logprobs: Array
    top_tokens: Array
