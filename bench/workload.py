"""What a workloads module hands to the harness."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Call:
    """One way to compute a result."""

    run: Callable[..., Any]  # takes a copy of the inputs
    check: Callable[[Any], None]  # takes what `run` returned, and raises WrongResultError


# A call is set up only when its turn comes, so that a failure to do so is recorded as its own.
Contender = Callable[[], Call]


@dataclass(frozen=True)
class Trial:
    """A workload's data, and the contenders for it."""

    inputs: Inputs
    rowfold: Contender
    plan: Callable[[], Any]  # rowfold.plan of the same call
    peers: Mapping[str, Contender]
    bytes_moved: int | None = None  # the least that must be read and written
    workspace_limit: int | None = None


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
