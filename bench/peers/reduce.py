"""Max, argmax and sum as other libraries offer them, and which of them apply to a problem."""

from functools import partial

import numpy as np
import torch

from bench.peers.compiled import compiled
from bench.peers.triton_tiles import Tiling, tilings
from bench.references.reduce import Problem
from bench.workload import Call, Contender


def peers(problem: Problem, op: str) -> dict[str, Contender]:
    x = problem.x
    if problem.offsets is not None:
        return {} if op == "argmax" else {"segment_reduce": partial(segment_reduce, problem, op)}
    found: dict[str, Contender] = {"torch": partial(eager, problem, op)}
    if not x.is_cuda:
        if x.dtype != torch.bfloat16:  # which NumPy lacks
            found["numpy"] = partial(numpy, problem, op)
    elif op != "sum":  # a sum is held to the max's target, and compiling takes seconds
        found["compiled"] = lambda: compiled(eager(problem, op))
        if problem.axis == -1:
            for tiling in tilings(*x.shape):
                found[f"triton.{tiling}"] = partial(triton_kernel, problem, op, tiling)
    return found


def eager(problem: Problem, op: str) -> Call:
    fold, axis = getattr(torch, "amax" if op == "max" else op), problem.axis
    return Call(lambda x: fold(x, axis), partial(problem.check, op))


def numpy(problem: Problem, op: str) -> Call:
    fold, axis = getattr(np, op), problem.axis
    return Call(
        lambda x: fold(x.numpy(), axis), lambda found: problem.check(op, torch.from_numpy(found))
    )


def triton_kernel(problem: Problem, op: str, tiling: Tiling) -> Call:
    from bench.peers.triton_max import row_max  # not every PyTorch comes with Triton

    return Call(lambda x: row_max(x, tiling, op == "argmax"), partial(problem.check, op))


def segment_reduce(problem: Problem, op: str) -> Call:
    return Call(
        lambda x, offsets: torch.segment_reduce(x, op, offsets=offsets, unsafe=True),
        partial(problem.check, op),
        capturable=False,
    )
