"""Time top-k on a grid of shapes and on random ones, and list those furthest from their floors.

Every result is checked before it is timed. The exit status is 1 if a cell failed.
"""

import argparse
import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import rowfold
from bench.sweep import cells, run
from bench.sweep.results import Sweep, Timing, median_and_worst, worst_first

RANDOM_MEDIAN_LIMIT, RANDOM_WORST_LIMIT = 1.5, 4  # of time over floor


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("--only", metavar="REGEX", default="", help="run the cells that match, as 'bf16 axis=0'")
    add("--strategy", help="force this GPU strategy")
    add("--order", choices=["any", "value", "index"], default="any", help="default: any")
    add("--worst", type=int, default=20, metavar="N", help="list N cells of each part")
    add("--json", type=Path, metavar="FILE", help="save every cell, for bench.publish")
    return parser


def summary(title: str, timings: Sequence[Timing], worst: int) -> Iterator[str]:
    failed = sum(timing.error is not None for timing in timings)
    line = f"{title}: {len(timings)} cells, {failed} failed"
    if found := median_and_worst(timings):
        line += f"; time over floor: median {found[0]:.2f}, worst {found[1]:.2f}"
    yield line
    yield from (f"  {timing}" for timing in worst_first(timings)[: max(worst, failed)])


def verdict(timings: Sequence[Timing]) -> str:
    found = median_and_worst(timings)
    met = found and found[0] <= RANDOM_MEDIAN_LIMIT and found[1] <= RANDOM_WORST_LIMIT
    word = "NOT MET" if any(t.error for t in timings) or (found and not met) else "met"
    rule = f"a median of at most {RANDOM_MEDIAN_LIMIT} and a worst of {RANDOM_WORST_LIMIT}"
    return f"random shapes, against {rule}: {word if found else 'no verdict'}"


def describe_machine() -> str:
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    return f"{card}, with rowfold {rowfold.__version__} as of {datetime.date.today()}"


def main(command_line: Sequence[str] | None = None) -> int:
    parser = make_parser()
    arguments = parser.parse_args(command_line)
    try:
        pattern = re.compile(arguments.only)
    except re.error as error:
        parser.error(f"cannot read --only: {error}")
    grid, random = (
        [cell for cell in part if pattern.search(str(cell))]
        for part in (cells.grid(), cells.random_cells())
    )
    if not grid and not random:
        parser.error("no cell matches --only")

    strategy, order = arguments.strategy, arguments.order
    sweep = Sweep(describe_machine(), order, whole=not arguments.only and not strategy)
    print(f"{sweep.machine}. Times are microseconds a call, with order={order}.", flush=True)
    run.warm([*grid, *random], strategy, order)
    for title, part, timings in (("grid", grid, sweep.grid), ("random", random, sweep.random)):
        timings.extend(run.measure(cell, strategy, order) for cell in part)
        print(*summary(title, timings, arguments.worst), sep="\n", flush=True)
    print(verdict(sweep.random))
    if arguments.json:
        sweep.save(arguments.json)
    return int(any(timing.error for timing in (*sweep.grid, *sweep.random)))
