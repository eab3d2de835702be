"""How calls run, as opposed to what they compute."""

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec

Arguments = ParamSpec("Arguments")


class Plan(NamedTuple):
    strategy: str
    workspace_bytes: int
    launches: int


class Options(NamedTuple):
    """The extension reads these by position."""

    strategy: str | None = None
    threads: int = 0
    instruction_set: str | None = None
    plans: list[tuple[str, int, int]] | None = None  #: when set, calls only plan, into this


current_options: ContextVar[Options | None] = ContextVar("rowfold.options", default=None)


def is_planning() -> bool:
    chosen = current_options.get()
    return chosen is not None and chosen.plans is not None


def is_compiling() -> bool:
    """Whether torch.compile is tracing the call. It cannot read a ContextVar."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def plan_no_work() -> None:
    """Record the plan of a call on empty lists, which has no array to say who would run it."""
    chosen = None if is_compiling() else current_options.get()
    if chosen is not None and chosen.plans is not None:
        chosen.plans.append(("none", 0, 0))


@contextmanager
def _using(chosen: Options) -> Iterator[None]:
    token = current_options.set(chosen)
    try:
        yield
    finally:
        current_options.reset(token)


@contextmanager
def options(
    *, strategy: str | None = None, threads: int | None = None, instruction_set: str | None = None
) -> Iterator[None]:
    """Change how this thread's calls run within a `with` block.

    A strategy or instruction set may change the last bits of float arithmetic, and nothing else.

    strategy: forces a GPU strategy, such as "cluster".
    threads: the most CPU threads to use; 0 allows all.
    instruction_set: runs as if on an older chip: "avx2" or "portable" for CPU arrays, "sm_80" or
        "sm_75" for GPU arrays.
    """
    for name, text in (("strategy", strategy), ("instruction_set", instruction_set)):
        if not isinstance(text, str | None):
            raise TypeError(f"options: {name} must be a string, got {text!r}")
    if threads is not None and not hasattr(threads, "__index__"):
        raise TypeError(f"options: threads must be an integer, got {threads!r}")
    if threads is not None and not 0 <= threads < 2**31:
        raise ValueError(f"options: threads must be at least 0 and under 2^31, got {threads}")
    outer = current_options.get() or Options()
    inner = Options(
        strategy or outer.strategy,
        outer.threads if threads is None else operator.index(threads),
        instruction_set or outer.instruction_set,
        outer.plans,
    )
    with _using(inner):
        yield


def plan(
    function: Callable[Arguments, object], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Plan:
    """Check a call and compile its kernels without running it, and say how it would run."""
    plans: list[tuple[str, int, int]] = []
    with _using((current_options.get() or Options())._replace(plans=plans)):
        function(*args, **kwargs)
    if not plans:
        raise TypeError(f"plan: function must be a rowfold operation, got {function!r}")
    return Plan(*plans[0])
