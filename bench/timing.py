"""The clocks. Each returns the median microseconds a call, rotating over copies of the inputs."""

import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from bench.capture import capture

Inputs = tuple[torch.Tensor, ...]
Run = Callable[..., object]
Clock = Callable[[Run, Sequence[Inputs]], float]

REPEATS = 7
FEW_REPEATS = 3
VERY_SLOW_US = 30_000  # a GPU call that takes longer gets FEW_REPEATS
ROTATION_BYTES = 256 << 20  # five times an H100's L2
MOST_COPIES = 32
REPLAY_US = 2_000
BRIEF_REPLAY_US = 1_000
SLOW_REPLAY_US = 10_000  # a rotation that takes longer is cut short
CPU_REPEAT_US = 20_000
HOST_CALLS = 200  # few enough that the launch queue never fills


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def clock_for(device: str, capturable: bool = True) -> Clock:
    if device == "cpu":
        return wall_time
    return graph_time if capturable else event_time


def copies_of(inputs: Inputs) -> list[Inputs]:
    count = min(ROTATION_BYTES // sum(tensor.nbytes for tensor in inputs), MOST_COPIES)
    return [inputs, *(tuple(tensor.clone() for tensor in inputs) for _ in range(count - 1))]


def calls_per_replay(call_us: float, copies: int, replay_us: float = REPLAY_US) -> int:
    """Return whole rotations that take about `replay_us`, or part of one for a slow call."""
    rotation_us = call_us * copies
    if rotation_us > SLOW_REPLAY_US:
        return max(1, int(SLOW_REPLAY_US / call_us))
    return copies * max(1, round(replay_us / rotation_us))


def graph_time(run: Run, copies: Sequence[Inputs]) -> float:
    """Time the GPU's work alone, as many calls in one CUDA graph."""
    return _gpu_time(lambda calls: capture(lambda: _rotate(run, copies, calls)).replay, len(copies))


def brief_graph_time(run: Run, copies: Sequence[Inputs]) -> float:
    """As graph_time, in a quarter of the time: the replays are fewer and shorter."""
    estimate = _batch_time(lambda: _rotate(run, copies, 1), repeats=1)
    calls = calls_per_replay(max(estimate, 1.0), len(copies), BRIEF_REPLAY_US)
    return _batch_time(capture(lambda: _rotate(run, copies, calls)).replay, FEW_REPEATS) / calls


def event_time(run: Run, copies: Sequence[Inputs]) -> float:
    """Time GPU calls made one by one. The GPU's waits for the host count."""
    return _gpu_time(lambda calls: lambda: _rotate(run, copies, calls), len(copies))


def wall_time(run: Run, copies: Sequence[Inputs]) -> float:
    """Time a CPU call. The warm-up also lets the last contender's threads stop spinning."""
    rotation = itertools.cycle(copies)

    def repeat() -> float:
        start = time.perf_counter()
        calls, elapsed_us = 0, 0.0
        while elapsed_us < CPU_REPEAT_US:
            run(*next(rotation))
            calls, elapsed_us = calls + 1, (time.perf_counter() - start) * 1e6
        return elapsed_us / calls

    repeat()
    return statistics.median(repeat() for _ in range(REPEATS))


def host_time(run: Run, copies: Sequence[Inputs]) -> float:
    """Time how long Python takes to enqueue a GPU call."""
    rotation = list(itertools.islice(itertools.cycle(copies), HOST_CALLS))

    def repeat() -> float:
        start = time.perf_counter()
        for inputs in rotation:
            run(*inputs)
        elapsed = time.perf_counter() - start
        torch.cuda.synchronize()
        return elapsed * 1e6 / HOST_CALLS

    repeat()
    return statistics.median(repeat() for _ in range(REPEATS))


@functools.cache
def copy_rate() -> float:
    """Return the GB/s of a large copy on the GPU, counting bytes read plus bytes written."""
    source = torch.empty(2 * ROTATION_BYTES, dtype=torch.uint8, device="cuda")
    source.random_(generator=torch.Generator("cuda"))
    target = torch.empty_like(source)
    # In a graph the driver's copy can be slower than an element-wise kernel's, so take the faster.
    by_driver = graph_time(target.copy_, [(source,)])
    by_kernel = graph_time(
        lambda x: torch.neg(x, out=target.view(x.dtype)), [(source.view(torch.int32),)]
    )
    return 2 * source.nbytes / min(by_driver, by_kernel) / 1e3


def _gpu_time(batch_of: Callable[[int], Callable[[], None]], copies: int) -> float:
    """`batch_of(n)` gives a function that enqueues n calls."""
    estimate = _batch_time(batch_of(1), repeats=1)
    calls = calls_per_replay(max(estimate, 1.0), copies)
    repeats = REPEATS if estimate < VERY_SLOW_US else FEW_REPEATS
    return _batch_time(batch_of(calls), repeats) / calls


def _rotate(run: Run, copies: Sequence[Inputs], calls: int) -> None:
    for inputs in itertools.islice(itertools.cycle(copies), calls):
        run(*inputs)


def _batch_time(enqueue: Callable[[], None], repeats: int) -> float:
    """The first batch warms up, and the rest queue behind it, which hides their launches."""
    new_event: Callable[..., torch.cuda.Event] = torch.cuda.Event
    events = [new_event(enable_timing=True) for _ in range(repeats + 1)]
    for event in events:
        enqueue()
        event.record()
    torch.cuda.synchronize()
    milliseconds: list[float] = [a.elapsed_time(b) for a, b in itertools.pairwise(events)]
    return 1e3 * statistics.median(milliseconds)
