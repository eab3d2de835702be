"""The kinds of target. Each turns what the run has measured into microseconds, where it can."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.read_rate import read_rate
from bench.results import Row, fastest
from bench.timing import copy_rate

H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
READ_RATES = {H100: 3100, H200: 4800}  # GB/s: the H100's as measured, and the H200's rated peak
BF16_RATE = 790  # TFLOP/s, the peak of a product on both


@dataclass(frozen=True)
class Target:
    rule: str
    microseconds: Callable[[Row, Mapping[str, Row]], float | None]  # given the earlier rows too
    baseline: str | None = None  # a workload that must run first
    has_slack: bool = False  # see bench.results.Verdict


def floor_us(bytes_moved: int | None, flops: int, card: str) -> float | None:
    """There is no floor on a card whose rates are not known."""
    if not bytes_moved or card not in READ_RATES:
        return None
    return max(bytes_moved / READ_RATES[card] / 1e3, flops / BF16_RATE / 1e6)


def at_most(microseconds: float) -> Target:
    return Target("H100 figure", lambda row, earlier: microseconds, has_slack=True)


def never_over(microseconds: float) -> Target:
    return Target("H100 limit", lambda row, earlier: microseconds)


def times_workload(factor: float, name: str) -> Target:
    def microseconds(row: Row, earlier: Mapping[str, Row]) -> float | None:
        return _scaled(earlier[name].rowfold.microseconds, factor) if name in earlier else None

    return Target(f"{factor:g} x {name.partition('/')[2]}", microseconds, baseline=name)


def faster_than(speedup: float, *peers: str) -> Target:
    """Beat the fastest of the named peers by this factor."""

    def microseconds(row: Row, earlier: Mapping[str, Row]) -> float | None:
        best = fastest(cell for cell in row.peers if cell.name in peers)
        return _scaled(best.microseconds, 1 / speedup) if best else None

    return Target(f"{speedup:g} x as fast as {' and '.join(peers)}", microseconds)


def of_copy_rate(fraction: float) -> Target:
    return _of_rate(fraction, "copy", copy_rate)


def of_read_rate(fraction: float) -> Target:
    return _of_rate(fraction, "read", read_rate)


def _of_rate(fraction: float, name: str, rate: Callable[[], float]) -> Target:
    def microseconds(row: Row, earlier: Mapping[str, Row]) -> float | None:
        return _scaled(row.bytes_moved, 1e-3 / (fraction * rate()))

    return Target(f"{fraction:.0%} of {name} rate", microseconds)


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
