"""Which workloads run, and under which forced strategies."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bench.workload import Workload


class Sweep(NamedTuple):
    names: re.Pattern[str]
    strategies: list[str]


def parse_sweeps(text: str) -> list[Sweep]:
    """Read lines of `REGEX strategy strategy ...`, where # starts a comment."""
    lines = (line.partition("#")[0].split() for line in text.splitlines())
    return [Sweep(re.compile(words[0]), words[1:]) for words in lines if words]


def strategies_for(workload: Workload, sweeps: Sequence[Sweep]) -> list[str]:
    if workload.device == "cpu":  # which ignores a forced strategy
        return []
    matching = [sweep for sweep in sweeps if sweep.names.search(workload.name)]
    return list(dict.fromkeys(strategy for sweep in matching for strategy in sweep.strategies))


def select(workloads: Sequence[Workload], patterns: Sequence[re.Pattern[str]]) -> list[Workload]:
    """Keep those that match a pattern, and those that their targets are measured against."""
    chosen = [w for w in workloads if any(pattern.search(w.name) for pattern in patterns)]
    names = {w.name for w in chosen} | {w.target.baseline for w in chosen if w.target}
    return [workload for workload in workloads if workload.name in names]
