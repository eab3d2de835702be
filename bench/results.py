"""What a run measured, the verdict on it, and its JSON form. Times are microseconds a call."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

MEAN_LIMIT = 1.10
WORST_LIMIT = 1.30


@dataclass
class Cell:
    """One contender's time, or why it has none."""

    name: str
    microseconds: float | None = None
    error: str | None = None
    by_events: bool = False  # in a row of CUDA graphs, this peer could not be captured
    peak_bytes: int | None = None  # of GPU memory, with one copy of the inputs


@dataclass
class Row:
    name: str
    device: str
    shape: str
    rowfold: Cell = field(default_factory=lambda: Cell("-"))  # named after its strategy
    peers: list[Cell] = field(default_factory=list)
    forced: list[Cell] = field(default_factory=list)  # rowfold under each swept strategy
    bytes_moved: int | None = None
    floor_us: float | None = None
    target_us: float | None = None
    target_rule: str | None = None
    has_slack: bool = True
    launches: int | None = None
    workspace_bytes: int | None = None
    workspace_limit: int | None = None
    skipped: str | None = None
    part: str = ""

    @property
    def table(self) -> str:
        title = f"{self.name.partition('/')[0]} on {self.device}"
        return f"{title}, {self.part}" if self.part else title

    @property
    def over_target(self) -> float | None:
        return ratio(self.rowfold.microseconds, self.target_us)

    @property
    def gain(self) -> float | None:
        best = fastest(self.peers)
        return ratio(best.microseconds if best else None, self.rowfold.microseconds)

    @property
    def workspace_share(self) -> float | None:
        return ratio(self.workspace_bytes, self.workspace_limit)

    @property
    def failed(self) -> bool:
        return self.rowfold.error is not None or (self.workspace_share or 0) > 1


@dataclass(frozen=True)
class Verdict:
    """Fixed times have the slack of the two limits. A ratio, or a limit of its own, has none."""

    scored: int  # rows with slack
    mean: float | None  # geometric, of their time over target
    worst: Row | None  # of them
    held: list[Row]  # rows without slack that are within their targets
    missed: list[Row]  # and those that are not
    failed: list[str]  # rows with an error, or a workspace over its limit
    unscored: list[str]  # rows whose target could not be applied

    @property
    def met(self) -> bool:
        if self.failed or self.missed:
            return False
        if self.mean is None or self.worst is None:
            return bool(self.held)
        return self.mean <= MEAN_LIMIT and (self.worst.over_target or 0) <= WORST_LIMIT


@dataclass
class Results:
    machine: dict[str, Any]
    legends: list[str]
    rows: list[Row] = field(default_factory=list)

    def tables(self) -> dict[str, list[Row]]:
        titles = dict.fromkeys(row.table for row in self.rows)
        return {title: [row for row in self.rows if row.table == title] for title in titles}

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text())
        for row in saved["rows"]:
            row["rowfold"] = Cell(**row["rowfold"])
            for cells in ("peers", "forced"):
                row[cells] = [Cell(**cell) for cell in row[cells]]
        return Results(saved["machine"], saved["legends"], [Row(**row) for row in saved["rows"]])


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator


def fastest(cells: Iterable[Cell]) -> Cell | None:
    timed = [cell for cell in cells if cell.microseconds is not None]
    return min(timed, key=lambda cell: cell.microseconds or 0, default=None)


def judge(rows: Sequence[Row]) -> Verdict:
    lenient = [row for row in rows if row.has_slack]
    ratios = [row.over_target for row in lenient if row.over_target]
    strict = [(row, row.over_target) for row in rows if row.over_target and not row.has_slack]
    return Verdict(
        scored=len(ratios),
        mean=statistics.geometric_mean(ratios) if ratios else None,
        worst=max(lenient, key=lambda row: row.over_target or 0) if ratios else None,
        held=[row for row, over_target in strict if over_target <= 1],
        missed=[row for row, over_target in strict if over_target > 1],
        failed=[row.name for row in rows if row.failed],
        unscored=[r.name for r in rows if r.target_rule and not r.over_target and not r.failed],
    )
