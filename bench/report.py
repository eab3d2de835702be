"""Print saved results as Markdown: python -m bench.report FILE.json."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bench.results import MEAN_LIMIT, WORST_LIMIT, Cell, Results, Row, fastest, judge, ratio

LEGEND = (
    "Times are microseconds a call. On CUDA, fixed targets are H100 figures on any card. "
    "/target is time over target, gain is the best peer's time over rowfold's, and space is the "
    "workspace as a share of its limit. A peer marked * cannot be captured in a CUDA graph, and is "
    "timed by events. A table is met if, over its H100 figures, /target has a geometric mean of at "
    f"most {MEAN_LIMIT:.2f} and is never over {WORST_LIMIT:.2f}, and if it is never over 1 for a "
    "ratio or a limit."
)
COLUMNS = {
    "workload": "<31",
    "shape": "<29",
    "strategy": "<10",
    "time": ">7",
    "floor": ">6",
    "target": ">7",
    "/target": ">7",
    "space": ">5",
    "gain": ">5",
    "peers": "",
}
ERROR_WIDTH = 150


def cells(row: Row) -> list[str]:
    """Return the row's text for each of COLUMNS."""
    return [
        row.name,
        row.shape,
        row.rowfold.name,
        "skipped" if row.skipped else _time(row.rowfold),
        _number(row.floor_us),
        _number(row.target_us),
        _format(row.over_target, ".2f"),
        _format(row.workspace_share, ".0%"),
        _number(row.gain),
        ", ".join(f"{cell.name} {_time(cell)}" for cell in _best_of_each_library(row.peers)),
    ]


def aligned(texts: Iterable[str]) -> str:
    return " ".join(map(format, texts, COLUMNS.values())).rstrip()


def notes(row: Row) -> Iterator[str]:
    """Yield what does not fit the columns: peak memory, swept strategies by speed, and failures."""
    if row.skipped:
        yield row.skipped
    peaks = [(_who(row, cell), cell.peak_bytes) for cell in (row.rowfold, *row.peers)]
    if sizes := [f"{who} {peak / 2**20:.0f} MiB" for who, peak in peaks if peak]:
        yield f"peak memory: {', '.join(sizes)}"
    for cell in sorted(row.forced, key=lambda cell: cell.microseconds or 0):
        if cell.microseconds:
            over_default = _format(ratio(cell.microseconds, row.rowfold.microseconds), ".2f")
            yield f"{_time(cell):>7} {over_default}x {cell.name}"
    for cell in (row.rowfold, *row.forced, *row.peers):
        if cell.error:
            yield f"{_who(row, cell)}: {cell.error[:ERROR_WIDTH]}"


def verdict(title: str, rows: Sequence[Row]) -> str:
    found = judge(rows)
    is_judged = found.scored or found.missed or found.failed
    word = "met" if found.met else "NOT MET" if is_judged else "no verdict"
    parts = [f"{title}: {word}"]
    if found.worst:
        parts.append(f"time over target {found.mean:.2f} (geometric mean of {found.scored})")
        parts.append(f"worst {found.worst.over_target:.2f} ({found.worst.name})")
    if found.held:
        parts.append(f"ratios and limits held: {len(found.held)}")
    if found.missed:
        worst = max(found.missed, key=lambda row: row.over_target or 0)
        parts.append(f"missed: {len(found.missed)}, worst {worst.over_target:.2f} ({worst.name})")
    if found.failed:
        parts.append(f"{len(found.failed)} failed or over the workspace limit")
    if found.unscored:
        parts.append(f"{len(found.unscored)} not scored")
    return "; ".join(parts)


def machine(results: Results) -> str:
    """Describe the hardware by name, and the versions."""
    facts = {k: v["name"] if isinstance(v, dict) else v for k, v in results.machine.items()}
    return "; ".join(f"{name} {fact}" for name, fact in facts.items())


def markdown(results: Results) -> Iterator[str]:
    yield f"Measured with: {machine(results)}.\n"
    yield " ".join([LEGEND, *results.legends])
    for title, rows in results.tables().items():
        yield f"\n### {title}\n"
        yield _markdown_row([*COLUMNS, "target's basis"])
        yield _markdown_row(
            [*("---:" if ">" in spec else "---" for spec in COLUMNS.values()), "---"]
        )
        yield from (_markdown_row([*cells(row), row.target_rule or "-"]) for row in rows)
        yield f"\n{verdict(title, rows)}."
        yield from (f"- `{row.name}`: {note.strip()}" for row in rows for note in notes(row))


def _best_of_each_library(peers: Sequence[Cell]) -> Iterator[Cell]:
    """Peers named library.first, library.second are one library's candidates."""
    libraries: dict[str, list[Cell]] = {}
    for cell in peers:
        libraries.setdefault(cell.name.partition(".")[0], []).append(cell)
    return (fastest(candidates) or candidates[0] for candidates in libraries.values())


def _markdown_row(texts: Iterable[str]) -> str:
    return f"| {' | '.join(texts)} |"


def _who(row: Row, cell: Cell) -> str:
    return "rowfold" if cell is row.rowfold else cell.name


def _time(cell: Cell) -> str:
    if cell.microseconds is None:
        return "FAILED"
    return _number(cell.microseconds) + ("*" if cell.by_events else "")


def _number(value: float | None) -> str:
    size = value or 0
    return _format(value, ".2f" if size < 10 else ".1f" if size < 1000 else ".0f")


def _format(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", type=Path, metavar="FILE.json")
    print(*markdown(Results.load(parser.parse_args().results)), sep="\n")


if __name__ == "__main__":
    main()
