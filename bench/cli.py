"""Time rowfold's workloads beside their floors, their targets and their peers.

Every result is checked before it is timed. The exit status is 1 if rowfold failed on a row;
a missed target or a peer's failure is only reported.
"""

import argparse
import ctypes
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from bench import machine, report, workloads
from bench.compile_ahead import compile_ahead
from bench.measure import measure
from bench.peers import cub
from bench.results import Results
from bench.selection import Sweep, parse_sweeps, select, strategies_for
from bench.timing import usable_cores
from bench.workload import Settings, Workload

EVERYTHING = re.compile("")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", metavar="REGEX", help="run the workloads whose names hold a match")
    add("--device", choices=["cpu", "cuda"], help="default: all present")
    add("--list", action="store_true", help="name the workloads and run nothing")
    add("--no-peers", action="store_true", help="time rowfold alone")
    add("--compile-ahead", action="store_true", help="first compile GPU kernels on every core")
    add(
        "--json",
        type=Path,
        metavar="FILE",
        help="save the results, for bench.report or bench.publish",
    )
    add("--logits", type=Path, metavar="FILE.npy", help="from python -m bench.logits")
    add("--cub", type=Path, metavar="FILE.so", help="from python -m bench.peers.cub")
    add("--shapes", type=int, default=0, metavar="N", help="add N random shapes an operation")
    add("--threads", type=int, help="for rowfold and its peers alike (default: all)")
    add("--instruction-set", metavar="NAME", help="run as if on an older chip: avx2, sm_80...")
    add("--strategy", action="append", default=[], help="also time this GPU strategy; repeatable")
    add(
        "--sweep",
        type=Path,
        metavar="FILE",
        help="lines of `REGEX strategy strategy ...`; without --only, only their workloads run",
    )
    return parser


def load_cub(prebuilt: Path | None) -> ctypes.CDLL | None:
    try:
        major, minor = torch.cuda.get_device_capability()
        return cub.load(prebuilt or cub.build_once(f"sm_{major}{minor}"))
    except (OSError, ImportError, subprocess.CalledProcessError) as error:
        print(f"running without CUB: {error}", flush=True)
        return None


def make_settings(arguments: argparse.Namespace, devices: Sequence[str]) -> Settings:
    given = {"threads": arguments.threads, "instruction_set": arguments.instruction_set}
    options = {name: value for name, value in given.items() if value}
    wants_cub = "cuda" in devices and not arguments.no_peers and not arguments.list
    library = load_cub(arguments.cub) if wants_cub else None
    return Settings(options, not arguments.no_peers, arguments.logits, library, arguments.shapes)


def gpu_plans(chosen: Sequence[Workload]) -> Iterator[Callable[[], object]]:
    for workload in chosen:
        if workload.device == "cuda" and not workload.skipped:
            with suppress(Exception):  # its row will report it
                if plan := workload.prepare().plan:
                    yield plan


def run(
    chosen: Sequence[Workload], settings: Settings, sweeps: Sequence[Sweep], output: Path | None
) -> Results:
    """Print and save each row as it finishes, so that a run that is cut short still counts."""
    legends = [module.LEGEND for module in workloads.modules()]
    results = Results(machine.describe({w.device for w in chosen}, settings), legends)
    print(report.machine(results), report.LEGEND, *legends, sep="\n")
    print(report.aligned(report.COLUMNS), flush=True)
    for workload in chosen:
        earlier = {row.name: row for row in results.rows}
        row = measure(workload, settings, strategies_for(workload, sweeps), earlier)
        results.rows.append(row)
        print(report.aligned(report.cells(row)), *report.notes(row), sep="\n  ", flush=True)
        if output:
            results.save(output)
    for title, rows in results.tables().items():
        print(report.verdict(title, rows), flush=True)
    return results


def main(command_line: Sequence[str] | None = None) -> int:
    parser = make_parser()
    arguments = parser.parse_args(command_line)
    try:
        sweeps = parse_sweeps(arguments.sweep.read_text()) if arguments.sweep else []
        patterns = [re.compile(arguments.only)] if arguments.only else [s.names for s in sweeps]
    except (OSError, re.error) as error:
        parser.error(f"cannot read --only or --sweep: {error}")

    present = ["cpu", "cuda"] if arguments.list or torch.cuda.is_available() else ["cpu"]
    devices = [device for device in present if arguments.device in (None, device)]
    settings = make_settings(arguments, devices)
    offered = [w for module in workloads.modules() for w in module.workloads(settings)]
    chosen = select([w for w in offered if w.device in devices], patterns or [EVERYTHING])
    if not chosen:
        parser.error(f"no workload matches on the devices present ({', '.join(present)})")
    if arguments.list:
        print(*(report.aligned([w.name, w.shape]) for w in chosen), sep="\n")
        return 0

    torch.set_num_threads(arguments.threads or usable_cores())
    if arguments.compile_ahead:
        compile_ahead(gpu_plans(chosen), **settings.options)
    results = run(
        chosen, settings, [*sweeps, Sweep(EVERYTHING, arguments.strategy)], arguments.json
    )
    return int(any(row.failed for row in results.rows))
