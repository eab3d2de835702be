"""A training step of GraphSAGE with max aggregation, on rowfold's layer and on PyG's."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

import rowfold
from bench import data, graphs, timing
from bench.references import sage as reference
from bench.targets import faster_than
from bench.workload import Call, Settings, Trial, Workload

LEGEND = (
    "Train: forward, cross-entropy, backward and Adam for two SAGEConv layers with max, timed by "
    "events. rowfold's layers take a shuffled int64 edge_index, or a Graph built beforehand; PyG's "
    "take that edge_index in both rows. Peak memory includes the inputs."
)
SPEEDUP = 3
FORMS = ("edges", "graph")


@dataclass(frozen=True)
class Task:
    """Classifying nodes into as many classes as there are features."""

    labels: torch.Tensor
    edge_index: torch.Tensor
    initial: reference.Weights
    expected: reference.Outcome


def workloads(settings: Settings) -> Iterator[Workload]:
    return (workload("arxiv", graphs.ARXIV, form) for form in FORMS)


def workload(name: str, case: graphs.Case, form: str) -> Workload:
    return Workload(
        f"aggregate/{name}.train-{form}",
        case.device,
        str(case),
        faster_than(SPEEDUP, "pyg"),
        timing.clock_for(case.device, capturable=False),
        functools.partial(_trial, case, form),
        skipped=None if importlib.util.find_spec("torch_geometric") else "needs torch_geometric",
    )


@functools.lru_cache(maxsize=1)
def _task(case: graphs.Case) -> Task:
    problem = graphs.problem_of(case)
    generator = torch.Generator(case.device).manual_seed(1)
    labels = data.uniform_indices(case.destinations, case.width, generator).long()
    edges = torch.randperm(int(problem.row_ptr[-1]), generator=generator, device=case.device)
    edge_index = torch.stack([problem.sources_of(edges), problem.edge_destinations()[edges]]).long()
    square = (case.width, case.width)
    shapes = {"lin_l.weight": square, "lin_l.bias": square[:1], "lin_r.weight": square}
    initial = {
        f"{layer}.{name}": data.normal(shape, generator) / (2 * case.width) ** 0.5
        for layer in range(reference.LAYERS)
        for name, shape in shapes.items()
    }
    return Task(labels, edge_index, initial, reference.first_step(problem, labels, initial))


def _trial(case: graphs.Case, form: str) -> Trial:
    import torch_geometric.nn

    from rowfold import pyg

    problem, task = graphs.problem_of(case), _task(case)

    def ours() -> Call:
        if form == "edges":
            return _training(pyg.SAGEConv, case, task)
        graph = rowfold.Graph(problem.row_ptr, problem.col_idx, len(problem.x))
        call = _training(pyg.SAGEConv, case, task)
        return Call(lambda x, labels, _: call.run(x, labels, graph), call.check)

    return Trial(
        inputs=(problem.x, task.labels, task.edge_index),
        rowfold=ours,
        plan=None,
        peers={"pyg": lambda: _training(torch_geometric.nn.SAGEConv, case, task)},
        reports_memory=True,
    )


def _training(new_layer: Callable[..., torch.nn.Module], case: graphs.Case, task: Task) -> Call:
    """The check holds for the first step only, since each step moves the weights."""
    layers = torch.nn.ModuleList(
        new_layer(case.width, case.width, aggr="max") for _ in range(reference.LAYERS)
    )
    layers.to(case.device).load_state_dict(task.initial)
    weights = dict(layers.named_parameters())
    optimizer = torch.optim.Adam(weights.values())

    def step(x: torch.Tensor, labels: torch.Tensor, graph: object) -> Any:
        optimizer.zero_grad()  # which drops the gradients, so an earlier step's stay as they were
        for number, layer in enumerate(layers):
            x = layer(x.relu() if number else x, graph)
        loss = torch.nn.functional.cross_entropy(x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach(), {name: weight.grad for name, weight in weights.items()}

    return Call(step, lambda found: reference.check(found, task.expected))
