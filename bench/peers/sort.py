"""The stable sorts of PyTorch, NumPy and CUB, each giving values and indices."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.peers.cub_topk import Step
from bench.references.sort import Problem
from bench.workload import Call, Contender, Settings

LONGEST_FOR_ONE_BLOCK = 1 << 21  # CUB's segmented sorts give a segment to a block


def peers(problem: Problem, settings: Settings) -> dict[str, Contender]:
    x, found = problem.x, dict[str, Contender]()
    if problem.offsets is None:  # padded to the longest, power-law segments would not fit
        found["torch"] = lambda: Call(partial(torch.sort, stable=True), problem.check)
    if problem.offsets is None and not x.is_cuda:
        found["numpy"] = lambda: Call(numpy_sort, problem.check)
    if x.is_cuda and settings.cub and x.dtype == torch.float32:
        names = ["radix"] if len(problem.cuts) == 2 else []
        if int(problem.cuts.diff().max()) <= LONGEST_FOR_ONE_BLOCK:
            names += ["segmented", "segmented_radix"]
        found |= {f"cub.{name}": partial(cub_sort, settings.cub, name, problem) for name in names}
    return found


def numpy_sort(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    indices = np.argsort(x.numpy(), kind="stable")
    return torch.from_numpy(np.take_along_axis(x.numpy(), indices, -1)), torch.from_numpy(indices)


def cub_sort(library: ctypes.CDLL, name: str, problem: Problem) -> Call:
    """Numbering the keys beforehand is not timed."""
    x, cuts = problem.x, problem.cuts
    ids = torch.arange(x.numel(), dtype=torch.int32, device=x.device) - problem.starts()
    fields: dict[str, Any] = {"ids": ids, "begins": cuts[:-1], "ends": cuts[1:]}
    step = Step(
        library, f"cub_sort_{name}", x, x.shape, rows=len(cuts) - 1, length=len(ids), **fields
    )
    return Call(step, lambda values: problem.check((values, step.indices)), name != "segmented")
