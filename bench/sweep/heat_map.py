"""The sweep's grid as an SVG heat map: a band for each type, of a panel for each axis and size."""

import bisect
import math
from collections.abc import Iterator, Sequence

from bench.chart import INK, PAPER, WIDTH, opening, text
from bench.sweep.results import LENGTH_OVER_K, MIB, Timing

LEFT, TOP, GAP, LINE, HEADS = 76, 58, 12, 18, 48  # in pixels
SMALL = 'font-size="11"'
STEPS = (1.25, 1.5, 2, 3, 4, 8)  # of time over floor, at which the shade changes
SHADES = ("#e9f1f8", "#fdf0d5", "#fbd79b", "#f5a962", "#e67a3c", "#b63c14", "#6e1a0c")
DARK_FROM = 4

Panel = tuple[bool, int]  # whether the axis is strided, and the input's MiB


def svg(grid: Sequence[Timing]) -> Iterator[str]:
    panels = sorted({_panel(timing) for timing in grid})
    drawn, bottom = [], TOP
    for name in dict.fromkeys(timing.cell.type for timing in grid):
        band = [timing for timing in grid if timing.cell.type == name]
        lengths = sorted({timing.cell.length for timing in band})
        drawn += list(_band(name, band, lengths, panels, bottom))
        bottom += HEADS + LINE * len(lengths) + GAP
    yield opening(bottom)
    yield text(WIDTH / 2, 20, "Top-k's time over its floor, by length n (down) and k (across)")
    yield from _key()
    yield from drawn
    yield "</svg>"


def _panel(timing: Timing) -> Panel:
    """Whole rows fill more than half of the size that they were fitted to."""
    return timing.cell.axis != -1, 2 ** math.ceil(math.log2(timing.input_bytes / MIB))


def _key() -> Iterator[str]:
    width = 72
    left = (WIDTH - width * len(SHADES)) / 2
    labels = [f"under {STEPS[0]}", *(f"from {step}" for step in STEPS)]
    yield f"<g {SMALL}>"
    for number, (least, label) in enumerate(zip((0, *STEPS), labels, strict=True)):
        yield _box(left + number * width, 32, width, least, label)
    yield "</g>"


def _band(
    name: str, band: Sequence[Timing], lengths: Sequence[int], panels: Sequence[Panel], top: int
) -> Iterator[str]:
    """The last column holds each length's greatest k."""
    ratios = {(_panel(t), t.cell.length, t.cell.k): t.over_floor for t in band}
    ks = sorted({k for _, length, k in ratios if k < length // LENGTH_OVER_K})
    heads = [*(f"{k / 1000:g}k" if k >= 1000 else str(k) for k in ks), f"n/{LENGTH_OVER_K}"]
    pitch = (WIDTH - LEFT) / len(panels)
    width = (pitch - GAP) / len(heads)
    for number, (strided, mib) in enumerate(panels):
        title = f"{name}, {'axis=0' if strided else 'last axis'}, {mib} MiB"
        yield text(LEFT + number * pitch + (pitch - GAP) / 2, top + 24, title)

    yield f"<g {SMALL}>"
    tops = [top + HEADS + LINE * line for line in range(len(lengths))]
    for y, length in zip(tops, lengths, strict=True):
        yield text(LEFT - 6, y + 13, str(length), "end")
    for number, panel in enumerate(panels):
        lefts = [LEFT + number * pitch + column * width for column in range(len(heads))]
        for x, head in zip(lefts, heads, strict=True):
            yield text(x + width / 2, top + HEADS - 6, head)
        for y, length in zip(tops, lengths, strict=True):
            for x, k in zip(lefts, [*ks, length // LENGTH_OVER_K], strict=True):
                if ratio := ratios.get((panel, length, k)):
                    yield _box(x, y, width, ratio, _two_digits(ratio))
    yield "</g>"


def _two_digits(ratio: float) -> str:
    return f"{ratio:.1f}" if round(ratio, 1) < 10 else f"{ratio:.0f}"


def _box(x: float, y: float, width: float, ratio: float, label: str) -> str:
    shade, ink = SHADES[bisect.bisect(STEPS, ratio)], PAPER if ratio >= DARK_FROM else INK
    box = f'<rect x="{x:.1f}" y="{y}" width="{width - 1:.1f}" height="{LINE - 1}" fill="{shade}"/>'
    return box + text(x + (width - 1) / 2, y + 13, label, ink=ink)
