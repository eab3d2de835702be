"""What a workloads module hands to the harness."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from bench.targets import Target
from bench.timing import Clock, Inputs


class WrongResultError(Exception):
    """A result differs from the reference, so its time would mean nothing."""


@dataclass(frozen=True)
class Settings:
    """What the command line chose for all workloads."""

    options: Mapping[str, Any] = field(default_factory=dict)  # for rowfold.options
    peers: bool = True
    logits: Path | None = None
    cub: ctypes.CDLL | None = None
    shapes: int = 0  # random ones, for each operation


@dataclass(frozen=True)
class Call:
    """One way to compute a result."""

    run: Callable[..., Any]  # takes a copy of the inputs
    check: Callable[[Any], None]  # takes what `run` returned, and raises WrongResultError
    capturable: bool = True  # false for a peer that waits for the GPU, which no CUDA graph can hold


# A call is set up only when its turn comes, so that a failure to do so is recorded as its own.
Contender = Callable[[], Call]


def writing_to(out: torch.Tensor | tuple[torch.Tensor, ...], call: Call) -> Contender:
    """Spoil a reused output first, so that no strategy is credited with the last one's answer."""

    def contender() -> Call:
        for tensor in out if isinstance(out, tuple) else (out,):
            tensor.fill_(torch.nan if tensor.is_floating_point() else -2)
        return call

    return contender


@dataclass(frozen=True)
class Trial:
    """A workload's data, and the contenders for it."""

    inputs: Inputs
    rowfold: Contender
    plan: Callable[[], Any] | None  # rowfold.plan of the same call, if it is one operation
    peers: Mapping[str, Contender]
    bytes_moved: int | None = None  # the least that must be read and written
    flops: int = 0  # of a bf16 product, whose floor may be its arithmetic
    workspace_limit: int | None = None
    reports_memory: bool = False  # each contender's peak, on a GPU


@dataclass(frozen=True)
class Workload:
    """One row of a table. Nothing is allocated before `prepare`."""

    name: str  # operation/row
    device: str  # "cpu" or "cuda"
    shape: str
    target: Target | None
    clock: Clock
    prepare: Callable[[], Trial]
    skipped: str | None = None  # why it cannot run
    options: Mapping[str, Any] = field(default_factory=dict)  # over those of the Settings
    part: str = ""  # names rows that are judged apart from their operation's others
