"""What a sweep measured, and its JSON form. Times are microseconds a call."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.results import ratio

MIB = 1 << 20
LENGTH_OVER_K = 8  # no cell's k is more than this part of its length


@dataclass(frozen=True)
class Cell:
    """The k largest along an axis of a contiguous array, with int32 indices."""

    shape: tuple[int, ...]
    k: int
    type: str = "f32"  # one of bench.data.TYPE_NAMES
    axis: int = -1

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def __str__(self) -> str:
        axis = "" if self.axis == -1 else f" axis={self.axis}"
        return f"{'x'.join(map(str, self.shape))} k={self.k} {self.type}{axis}"


@dataclass
class Timing:
    """A cell's time, or why it has none."""

    cell: Cell
    input_bytes: int
    floor_us: float | None = None
    strategy: str = "-"
    microseconds: float | None = None
    error: str | None = None

    @property
    def over_floor(self) -> float | None:
        return ratio(self.microseconds, self.floor_us)

    def __str__(self) -> str:
        start = f"{self.cell!s:<38} {self.strategy:<10}"
        if self.microseconds is None:
            return f"{start} FAILED {self.error}"
        over_floor = f" {self.over_floor:6.2f} x floor" if self.over_floor else ""
        return f"{start} {self.microseconds:8.1f}{over_floor}"


@dataclass
class Sweep:
    machine: str
    order: str
    grid: list[Timing] = field(default_factory=list)
    random: list[Timing] = field(default_factory=list)
    whole: bool = False  # it has every cell, by its default strategy

    def save(self, path: Path) -> None:
        """Give each cell one line, so that a diff shows which moved."""
        facts = json.dumps({"machine": self.machine, "order": self.order, "whole": self.whole})
        grid, random = (",\n".join(map(_line, part)) for part in (self.grid, self.random))
        path.write_text(f'{facts[:-1]},\n"grid": [\n{grid}\n],\n"random": [\n{random}\n]}}\n')

    @staticmethod
    def load(path: Path) -> "Sweep":
        saved = json.loads(path.read_text())
        timings = {part: list(map(_timing, saved[part])) for part in ("grid", "random")}
        return Sweep(**saved | timings)


def worst_first(timings: Iterable[Timing]) -> list[Timing]:
    """A failure is worse than any time."""
    return sorted(timings, key=lambda t: (t.error is not None, t.over_floor or 0), reverse=True)


def median_and_worst(timings: Sequence[Timing]) -> tuple[float, float] | None:
    """Of time over floor, if any cell has both."""
    ratios = [timing.over_floor for timing in timings if timing.over_floor]
    return (statistics.median(ratios), max(ratios)) if ratios else None


def _line(timing: Timing) -> str:
    fields = {name: value for name, value in asdict(timing).items() if value is not None}
    return json.dumps(fields)


def _timing(saved: dict[str, Any]) -> Timing:
    cell = saved.pop("cell")
    return Timing(Cell(tuple(cell.pop("shape")), **cell), **saved)
