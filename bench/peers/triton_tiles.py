"""The launch shapes that the Triton peer may choose from. Naming them does not need Triton."""

import math
from typing import NamedTuple

# Elements in a tile and the warps that share it: few, since each costs a compilation.
TILES = ((1024, 4), (4096, 4), (4096, 8))
ENOUGH_PROGRAMS = 1024  # about eight for each multiprocessor of an H100


class Tiling(NamedTuple):
    rows: int
    columns: int
    parts: int = 1  # of a row
    warps: int = 4

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}w{self.warps}"


def tilings(rows: int, length: int) -> list[Tiling]:
    found = []
    for elements, warps in TILES:
        columns = min(elements, 1 << (length - 1).bit_length())
        tiles_in_part = math.ceil(length / columns / math.ceil(ENOUGH_PROGRAMS / rows))
        parts = math.ceil(length / (tiles_in_part * columns))
        found.append(Tiling(elements // columns, columns, parts, warps))
    return found
