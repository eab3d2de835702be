"""Write the docs' tables and charts from bench/published*.json, after merging any run given.

In a page, whatever lies between `<!-- bench: BLOCK -->` and `<!-- bench: end -->` is rewritten.
BLOCK is a function of bench/tables.py, followed by its argument if it takes one.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bench import chart, tables
from bench.published import Outside, Published
from bench.results import Results
from bench.sweep import heat_map
from bench.sweep.results import Sweep

ROOT = Path(__file__).parent.parent
FIGURES, CHART = "bench/published.json", "docs/performance.svg"
PAGES = ("README.md", "docs/performance.md")
MARKED = re.compile(r"(<!-- bench: (?!end)(.+?) -->)(?s:.*?)(<!-- bench: end -->)")
BLOCKS: dict[str, Callable[..., Iterator[str]]] = {
    "headlines": tables.headlines,
    "table": tables.table,
    "shapes": tables.shapes,
    "sweep": tables.sweep,
    "runs": tables.runs,
}


def filled(page: str, published: Published) -> str:
    def block(marked: re.Match[str]) -> str:
        name, *arguments = marked[2].split()
        return "\n".join([marked[1], *BLOCKS[name](published, *arguments), marked[3]])

    return MARKED.sub(block, page)


def documents(published: Published, root: Path) -> dict[Path, str]:
    """Return the text that each file should hold."""
    pages = {root / page: filled((root / page).read_text(), published) for page in PAGES}
    charts = {root / CHART: chart.svg(published)}
    if published.sweep:
        charts[root / "docs" / tables.HEAT_MAP] = heat_map.svg(published.sweep.grid)
    return pages | {path: "\n".join(lines) + "\n" for path, lines in charts.items()}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    add = parser.add_argument
    add("results", nargs="?", type=Path, metavar="FILE.json", help="from python -m bench --json")
    add("--machine", metavar="NAME", help="a new name for the tables to give that run's machine")
    add(
        "--outside",
        type=Path,
        metavar="FILE.json",
        help="times of other peers on the same card, as "
        '{"releases": ["Library 1.0"], "times": {"WORKLOAD": {"Library": MICROSECONDS}}}',
    )
    add("--sweep", type=Path, metavar="FILE.json", help="from python -m bench.sweep --json")
    return parser


def main(command_line: Sequence[str] | None = None, root: Path = ROOT) -> None:
    parser = make_parser()
    arguments = parser.parse_args(command_line)
    merges = arguments.results or arguments.machine or arguments.outside
    if merges and not (arguments.results and arguments.machine):
        parser.error("to merge a run, give both its results file and --machine")
    try:
        published = Published.load(root / FIGURES)
        if arguments.results:
            outside = json.loads(arguments.outside.read_text()) if arguments.outside else {}
            published.merge(arguments.machine, Results.load(arguments.results), Outside(**outside))
        if arguments.sweep:
            published.replace_sweep(Sweep.load(arguments.sweep))
        texts = documents(published, root)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    published.save(root / FIGURES)
    for path, text in texts.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
