"""The loss and gradients of GraphSAGE with max aggregation, written out in plain PyTorch."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch.nn import functional

from bench.references.aggregate import Problem
from bench.references.compare import require_near

LAYERS = 2

# Rounding flips a few ReLUs and near ties, and each flip moves a whole term of the gradient.
GRADIENT_ERROR = 1e-2
LOSS_ERROR = 1e-5

Weights = Mapping[str, torch.Tensor]  # by their names in a ModuleList of SAGEConv layers
Outcome = tuple[torch.Tensor, Weights]  # a step's loss and gradients


def first_step(problem: Problem, labels: torch.Tensor, initial: Weights) -> Outcome:
    """Every node must have a neighbour."""
    weights = {name: tensor.clone().requires_grad_() for name, tensor in initial.items()}
    x = problem.x
    for layer in range(LAYERS):
        x = x.relu() if layer else x
        winners = replace(problem, x=x.detach()).maxima.edges
        pooled = x.gather(0, problem.sources_of(winners).long())
        neighbours = pooled @ weights[f"{layer}.lin_l.weight"].T + weights[f"{layer}.lin_l.bias"]
        x = neighbours + x @ weights[f"{layer}.lin_r.weight"].T
    loss = functional.cross_entropy(x, labels)
    gradients = torch.autograd.grad(loss, list(weights.values()))
    return loss.detach(), dict(zip(weights, gradients, strict=True))


def check(found: Outcome, expected: Outcome) -> None:
    require_near("the loss", found[0], expected[0], LOSS_ERROR)
    for name, gradient in expected[1].items():
        require_near(f"the gradient of {name}", found[1][name], gradient, GRADIENT_ERROR)
