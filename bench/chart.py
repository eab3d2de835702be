"""The published figures as an SVG chart."""

import math
import statistics
from collections.abc import Iterator, Sequence
from html import escape

from bench.published import Published

WIDTH, LEFT, RIGHT, TOP, LINE = 880, 220, 130, 56, 30  # in pixels
LEAST, MOST = 0.25, 64  # a gain beyond these is drawn at the edge
WIN, LOSS, INK, GRID, PAPER = "#1f6fb2", "#c8501e", "#222", "#ddd", "#fff"


def opening(height: int) -> str:
    """A picture brings its own paper, so that it reads alike on a light page and a dark one."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        f'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="{PAPER}"/>'
    )


def text(x: float, y: float, words: str, anchor: str = "middle", ink: str = INK) -> str:
    place = f'x="{round(x, 1)}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} fill="{ink}">{escape(words)}</text>'


def _x(value: float) -> float:
    share = math.log(min(max(value, LEAST), MOST) / LEAST, MOST / LEAST)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def _axis(bottom: int) -> Iterator[str]:
    for power in range(round(math.log2(LEAST)), round(math.log2(MOST)) + 1):
        value = 2.0**power
        yield f'<path d="M{_x(value)} {TOP}V{bottom}" stroke="{GRID if power else INK}"/>'
        yield text(_x(value), TOP - 8, f"{value:g}x")


def _strip(title: str, gains: Sequence[float], y: int) -> Iterator[str]:
    yield text(LEFT - 14, y + 4, title, "end")
    for number, value in enumerate(gains):
        spread = (number * 7) % 15 - 7  # so that equal gains do not hide each other
        colour = WIN if value >= 1 else LOSS
        yield f'<circle cx="{_x(value)}" cy="{y + spread}" r="3" fill="{colour}" opacity=".6"/>'
    summary = f"{statistics.geometric_mean(gains):.1f}x over {len(gains)}"
    yield text(WIDTH - RIGHT + 14, y + 4, summary, "start")


def svg(published: Published) -> Iterator[str]:
    """A dot for each row that has a peer, and beside each family their geometric mean."""
    strips: dict[str, list[float]] = {}
    for figure in sorted(published.figures, key=lambda f: published.runs[f.run].device == "cpu"):
        if figure.gain:
            device = "CPU" if published.runs[figure.run].device == "cpu" else "GPU"
            strips.setdefault(f"{figure.name.partition('/')[0]}, {device}", []).append(figure.gain)
    bottom = TOP + LINE * len(strips)
    yield opening(bottom + 12)
    yield text(WIDTH / 2, 20, "The strongest peer's time over rowfold's, for each row")
    yield from _axis(bottom)
    for number, (title, gains) in enumerate(strips.items()):
        yield from _strip(title, gains, TOP + LINE * number + LINE // 2)
    yield "</svg>"
