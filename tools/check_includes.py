"""Checks that the includes under src/ point one way, and prints each one that does not.

api -> ops -> engines -> cpu, cuda -> core
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

#: A file may include its own layer and any with a greater depth.
DEPTHS = {"api": 0, "ops": 1, "engines": 2, "cpu": 3, "cuda": 3, "core": 4}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')

Includes = dict[Path, list[tuple[int, Path]]]


def includes_in(src: Path, file: Path) -> Iterator[tuple[int, Path]]:
    """Each line's number and the file that it names. Headers from outside `src` are left out."""
    for number, line in enumerate((src / file).read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            for folder in (file.parent, Path()):
                target = Path(os.path.normpath(folder / match[1]))
                if target.parts[0] != ".." and (src / target).is_file():
                    yield number, target
                    break


def host_files(includes: Includes) -> set[Path]:
    """The .c files, and the headers that they reach."""
    found: set[Path] = set()
    waiting = [file for file in includes if file.suffix == ".c"]
    while waiting:
        file = waiting.pop()
        if file not in found and file.suffix in (".c", ".h"):
            found.add(file)
            waiting += [target for _, target in includes[file]]
    return found


def broken_rule(file: Path, target: Path, is_host: bool) -> str | None:
    layer, other = file.parts[0], target.parts[0]
    if not {layer, other} <= DEPTHS.keys():
        return f"every file must lie in one of {', '.join(DEPTHS)}"
    if layer != other and DEPTHS[other] <= DEPTHS[layer]:
        return f"{layer} may not include {other}"
    if layer == other == "ops" and file.parts[1] != target.parts[1]:
        return "an operation may not include another"
    if is_host and target.suffix in (".cuh", ".cu"):
        return "host code may not include device code"
    return None


def violations(src: Path) -> list[str]:
    paths = sorted(path for path in src.rglob("*") if path.suffix in (".c", ".h", ".cu", ".cuh"))
    files = [path.relative_to(src) for path in paths]
    includes = {file: [*includes_in(src, file)] for file in files}
    host = host_files(includes)
    return [
        f"{src / file}:{number}: includes {target}, but {rule}"
        for file in files
        for number, target in includes[file]
        if (rule := broken_rule(file, target, file in host))
    ]


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]))) or None)
