"""The figures that the docs quote, their file, and how a run is merged into them.

Times are microseconds a call. All the times in one figure are from one run, on one machine.
"""

import itertools
import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.peer_names import does_the_same_job, public_name
from bench.results import Results, Row, ratio
from bench.sweep.results import Sweep

RANDOM, GROWTH = "random-", "growth/"  # the rows that are kept only as summaries
SWEEP_FILE = "published_sweep.json"  # beside the figures' own


@dataclass(frozen=True)
class Run:
    device: str  # "cpu" or "cuda"
    processor: str
    details: str
    software: str


@dataclass(frozen=True)
class Figure:
    name: str
    run: str
    shape: str
    time: float
    floor: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    outside: dict[str, float] = field(default_factory=dict)  # peers that bench/ does not run
    peak_mib: dict[str, int] = field(default_factory=dict)  # by peer, and under "rowfold"

    @property
    def rivals(self) -> dict[str, float]:
        return self.peers | self.outside

    @property
    def strongest(self) -> str | None:
        return min(self.rivals, key=self.rivals.__getitem__, default=None)

    @property
    def gain(self) -> float | None:
        return self.rivals[self.strongest] / self.time if self.strongest else None


@dataclass(frozen=True)
class Spread:
    """An operation's gains over its random shapes."""

    run: str
    shapes: int
    mean: float  # geometric
    least: float


@dataclass(frozen=True)
class Growth:
    """The most that ten times the input multiplies the time and the workspace by."""

    run: str
    time: float
    workspace: float


@dataclass(frozen=True)
class Outside:
    """Other libraries' times, taken beside a run on the same card and by the same method."""

    releases: list[str] = field(default_factory=list)
    times: dict[str, dict[str, float]] = field(default_factory=dict)  # by workload, then by peer


@dataclass
class Published:
    runs: dict[str, Run] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    spreads: dict[str, Spread] = field(default_factory=dict)  # by operation
    growth: Growth | None = None
    sweep: Sweep | None = None

    @staticmethod
    def load(path: Path) -> "Published":
        saved, sweep = json.loads(path.read_text()), path.with_name(SWEEP_FILE)
        return Published(
            {name: Run(**run) for name, run in saved["runs"].items()},
            [Figure(**figure) for figure in saved["figures"]],
            {name: Spread(**spread) for name, spread in saved["spreads"].items()},
            Growth(**saved["growth"]) if saved["growth"] else None,
            Sweep.load(sweep) if sweep.exists() else None,
        )

    def save(self, path: Path) -> None:
        """Give each record one line, so that a diff shows which figures moved."""

        def named(records: Mapping[str, Any]) -> str:
            return ",\n".join(f"{json.dumps(name)}: {_line(r)}" for name, r in records.items())

        figures = ",\n".join(map(_line, self.figures))
        path.write_text(
            f'{{"runs": {{\n{named(self.runs)}\n}},\n'
            f'"figures": [\n{figures}\n],\n'
            f'"spreads": {{\n{named(self.spreads)}\n}},\n'
            f'"growth": {_line(self.growth) if self.growth else "null"}}}\n'
        )
        if self.sweep:
            self.sweep.save(path.with_name(SWEEP_FILE))

    def replace_sweep(self, sweep: Sweep) -> None:
        """A sweep that lacked a cell would hide what may be the worst."""
        if not sweep.whole:
            raise ValueError("a published sweep must be run without --only or --strategy")
        if lacking := [t for t in (*sweep.grid, *sweep.random) if not t.over_floor]:
            raise ValueError(f"{lacking[0].cell}: {lacking[0].error or 'no floor on this card'}")
        self.sweep = sweep

    def merge(self, run: str, results: Results, outside: Outside) -> None:
        """Replace the figures that a run timed, and keep the rest. A refusal changes nothing."""
        rows = [row for row in results.rows if row.rowfold.microseconds and not row.failed]
        devices = {row.device for row in rows}
        if len(devices) != 1:
            raise ValueError("a run must have timed rows on one device: see bench's --device")
        if run in self.runs:
            raise ValueError(f"there is already a run named {run!r}")
        if unknown := outside.times.keys() - {row.name for row in rows}:
            raise ValueError(f"outside times for rows not timed: {', '.join(sorted(unknown))}")

        runs = self.runs | {run: _describe(devices.pop(), results.machine, outside.releases)}
        figures = {_place(figure, runs): figure for figure in self.figures}
        new = [_figure(r, run, outside) for r in rows if not r.name.startswith((RANDOM, GROWTH))]
        _require_strongest_peers((figures.get(_place(f, runs), f), f) for f in new)

        self.figures = list((figures | {_place(figure, runs): figure for figure in new}).values())
        self.spreads |= _spreads(rows, run)
        self.growth = _growth(rows, run) or self.growth
        used = {r.run for r in (*self.figures, *self.spreads.values(), self.growth) if r}
        self.runs = {name: facts for name, facts in runs.items() if name in used}


def _line(record: Any) -> str:
    return json.dumps({name: value for name, value in asdict(record).items() if value})


def _place(figure: Figure, runs: Mapping[str, Run]) -> tuple[str, str]:
    """A GPU row has one figure, and a CPU row has one for each model of processor."""
    run = runs[figure.run]
    return figure.name, run.processor if run.device == "cpu" else ""


def _require_strongest_peers(old_and_new: Iterable[tuple[Figure, Figure]]) -> None:
    """A run that left a peer out would otherwise turn a lost row into a won one."""
    lacking = [
        f"{old.name} ({old.strongest})"
        for old, new in old_and_new
        if old.strongest and old.strongest not in new.rivals
    ]
    if lacking:
        raise ValueError(f"the run lacks the strongest published peer of {', '.join(lacking)}")


def _describe(device: str, machine: Mapping[str, Any], releases: Sequence[str]) -> Run:
    info = machine[device]
    software = [f"rowfold {machine['rowfold']} as of {machine['date']}"]
    software.append(f"PyTorch {machine['torch'].partition('+')[0]}")
    if device == "cpu":
        details = f"{info['instruction_set']}, {machine['threads']} threads, "
        details += f"reads {machine['CPU read GB/s']:.0f} GB/s"
        software.append(f"NumPy {machine['numpy']}")
    else:
        details = f"copies {machine['copy GB/s']} GB/s"
        major, minor = divmod(info["nvrtc_version"] // 10, 100)
        software.append(f"NVRTC {major}.{minor}")
        software += [f"CUB {machine['cub']}"] if "cub" in machine else []
    return Run(device, info["name"], details, ", ".join([*software, *releases]))


def _rounded(time: float) -> float:
    return round(time, 2) if time < 2 else round(time, 1) if time < 100 else round(time)


def _fastest_first(times: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Keep the best time under each name."""
    best: dict[str, float] = {}
    for name, time in sorted(times, key=lambda pair: pair[1]):
        best.setdefault(name, _rounded(time))
    return best


def _figure(row: Row, run: str, outside: Outside) -> Figure:
    assert row.rowfold.microseconds
    peers = [(public_name(row.name, c.name), c) for c in row.peers]
    peers = [(name, c) for name, c in peers if does_the_same_job(row.name, c.name)]
    peaks = [("rowfold", row.rowfold), *peers]
    return Figure(
        row.name,
        run,
        row.shape,
        _rounded(row.rowfold.microseconds),
        _rounded(row.floor_us or 0) or None,
        _fastest_first((name, c.microseconds) for name, c in peers if c.microseconds),
        _fastest_first(outside.times.get(row.name, {}).items()),
        {name: round(c.peak_bytes / 2**20) for name, c in peaks if c.peak_bytes},
    )


def _spreads(rows: Sequence[Row], run: str) -> dict[str, Spread]:
    gains: dict[str, list[float]] = {}
    for row in rows:
        if row.name.startswith(RANDOM) and row.gain:
            gains.setdefault(row.name.removeprefix(RANDOM).partition("/")[0], []).append(row.gain)
    return {
        name: Spread(run, len(g), round(statistics.geometric_mean(g), 1), round(min(g), 2))
        for name, g in gains.items()
    }


def _growth(rows: Sequence[Row], run: str) -> Growth | None:
    """A row is named growth/SERIES-SIZE, and follows the one a tenth of its size."""
    steps = [
        (small, large)
        for small, large in itertools.pairwise(r for r in rows if r.name.startswith(GROWTH))
        if small.name.rpartition("-")[0] == large.name.rpartition("-")[0]
    ]
    if not steps:
        return None
    time = max(ratio(b.rowfold.microseconds, a.rowfold.microseconds) or 1 for a, b in steps)
    workspace = max(ratio(b.workspace_bytes, a.workspace_bytes) or 1 for a, b in steps)
    return Growth(run, round(time, 1), round(workspace, 1))
