"""Top-k as PyTorch and NumPy offer it, and the list of peers that apply to a problem."""

from functools import partial
from typing import Any

import numpy as np
import torch

from bench.peers import cub_topk
from bench.references.topk import Problem
from bench.workload import Call, Contender, Settings


def peers(problem: Problem, order: str, settings: Settings) -> dict[str, Contender]:
    found: dict[str, Contender] = {}
    if problem.offsets is None:  # padded to the longest, power-law segments would not fit
        found["torch"] = partial(torch_topk, problem, order == "value")
    if not problem.x.is_cuda:
        found["numpy"] = partial(numpy_argpartition, problem, order == "value")
    elif settings.cub and problem.axis == -1:
        found |= cub_topk.candidates(settings.cub, problem)
    return found


def torch_topk(problem: Problem, by_value: bool) -> Call:
    k, lengths = problem.k, problem.lengths
    columns = torch.arange(0 if lengths is None else problem.x.shape[1], device=problem.x.device)

    def run(x: torch.Tensor) -> Any:
        if lengths is not None:
            x = torch.where(columns < lengths[:, None], x, -torch.inf)
        return torch.topk(x, k, problem.axis, sorted=by_value)

    return Call(run, lambda result: problem.check_values(result.values))


def numpy_argpartition(problem: Problem, by_value: bool) -> Call:
    k, axis = problem.k, problem.axis

    def run(x: torch.Tensor) -> Any:
        keys = x.numpy()
        indices = np.argpartition(keys, -k, axis).swapaxes(axis, -1)[..., -k:].swapaxes(axis, -1)
        values = np.take_along_axis(keys, indices, axis)
        if by_value:
            order = np.argsort(-values, axis)
            return np.take_along_axis(values, order, axis), np.take_along_axis(indices, order, axis)
        return values, indices

    return Call(run, lambda result: problem.check_values(torch.from_numpy(result[0])))
