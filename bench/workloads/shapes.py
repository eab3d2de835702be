"""The search for cliffs: random shapes beside eager PyTorch, and inputs that grow tenfold."""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

import rowfold
from bench import data, timing
from bench.peers.aggregate import embedding_bag_of
from bench.references.compare import Sums, require_equal, require_near
from bench.targets import Target, faster_than, times_workload
from bench.views import LAYOUTS, TYPES, Matrix, for_torch, log_uniform
from bench.workload import Call, Settings, Trial, Workload

LEGEND = (
    "Random shapes: PyTorch widens fp8 first, and takes the wider unsigned types as signed. Its "
    "scatter is given each edge's destination."
)
FEWEST_ELEMENTS, MOST_ELEMENTS = 1 << 8, 1 << 26
GROWTH, GROWTH_LIMIT = 10, 12

Recipe = tuple[str, Callable[[], Trial]]  # a shape in words, and its data


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, draw in (("topk", _any_topk), ("reduce", _any_reduce), ("aggregate", _any_aggregate)):
        for seed in range(settings.shapes):
            recipe = draw(random.Random(f"{name} {seed}"))
            yield _workload(f"random-{name}/{seed}", recipe, faster_than(1, "torch", "scatter"))
    for name, of_size in GROWING.items() if settings.shapes else ():
        target = None
        for size in (GROWTH**power for power in range(4, 9)):
            yield (row := _workload(f"growth/{name}-{size:.0e}", of_size(size), target))
            target = times_workload(GROWTH_LIMIT, row.name)


def _workload(name: str, recipe: Recipe, target: Target | None) -> Workload:
    return Workload(name, "cuda", recipe[0], target, timing.graph_time, recipe[1])


def _any_matrix(chance: random.Random) -> Matrix:
    elements = log_uniform(chance, FEWEST_ELEMENTS, MOST_ELEMENTS)
    length = log_uniform(chance, 1, elements)
    return Matrix(elements // length, length, chance.choice(TYPES), chance.choice(LAYOUTS))


def _any_topk(chance: random.Random) -> Recipe:
    matrix = _any_matrix(chance)
    k = matrix.columns if chance.random() < 0.1 else log_uniform(chance, 1, matrix.columns)
    return topk(matrix, k, chance.choice(("value", "any")))


def _any_reduce(chance: random.Random) -> Recipe:
    return reduce(_any_matrix(chance), chance.choice(("max", "sum", "argmax")))


def _any_aggregate(chance: random.Random) -> Recipe:
    width = log_uniform(chance, 1, 2048)
    edges = max(log_uniform(chance, FEWEST_ELEMENTS, MOST_ELEMENTS) // width, 1)
    sources, destinations = (log_uniform(chance, 1, edges) for _ in range(2))
    matrix = Matrix(sources, width, chance.choice(TYPES), chance.choice(LAYOUTS))
    return aggregate(matrix, destinations, edges, chance.choice(("max", "sum")))


def _plain(rows: int, columns: int) -> Matrix:
    return Matrix(rows, columns, torch.float32)


GROWING: dict[str, Callable[[int], Recipe]] = {
    "topk-rows": lambda size: topk(_plain(size // 1000, 1000), 50, "value"),
    "topk-length": lambda size: topk(_plain(4, size // 4), 50, "value"),
    "topk-k": lambda size: topk(_plain(1, size), size // 10, "value"),
    "reduce-rows": lambda size: reduce(_plain(size // 1000, 1000), "argmax"),
    "reduce-length": lambda size: reduce(_plain(4, size // 4), "argmax"),
    "aggregate-edges": lambda size: aggregate(_plain(10000, 50), size // 500, size // 50, "max"),
    "aggregate-degree": lambda size: aggregate(_plain(10000, 50), 100, size // 50, "max"),
}


def _generator() -> torch.Generator:
    return torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(0)


def _trial(memory: torch.Tensor, ours: Call, **peers: Call) -> Trial:
    return Trial(
        inputs=(memory,),
        rowfold=lambda: ours,
        plan=lambda: rowfold.plan(ours.run, memory),
        peers={name: functools.partial(replace, call) for name, call in peers.items()},
    )


def topk(matrix: Matrix, k: int, order: Any) -> Recipe:
    def trial() -> Trial:
        memory = matrix.memory(_generator())
        x = for_torch(matrix.view(memory))
        indices = (x + 0).argsort(dim=1, descending=True, stable=True)[:, :k]  # -0 becomes +0

        def check_values(found: Any) -> None:
            values = for_torch(found[0]).sort(descending=True).values
            require_equal("values", values, x.gather(1, indices))

        def check(found: Any) -> None:
            require_equal("values", for_torch(found[0]), x.gather(1, found[1]))
            if order == "any":
                require_equal("indices", found[1].sort().values, indices.sort().values)
            else:
                require_equal("indices", found[1], indices)

        def theirs(memory: torch.Tensor) -> Any:
            return for_torch(matrix.view(memory)).topk(k, sorted=order == "value")

        ours = Call(lambda memory: rowfold.topk(matrix.view(memory), k, order=order), check)
        return _trial(memory, ours, torch=Call(theirs, check_values))

    return f"{matrix} k={k} {order}", trial


def _sum_type(dtype: torch.dtype) -> torch.dtype:
    """One in which the sums neither wrap sooner than PyTorch's, nor saturate."""
    if not dtype.is_floating_point:
        return torch.int64
    return torch.float32 if dtype.itemsize == 1 else dtype


def _sum_check(add: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> Any:
    if not x.is_floating_point():
        return functools.partial(require_equal, "sums", expected=add(x.long()))
    return Sums(add(x.double()), add(x.double().abs())).check


def _equal_check(expected: torch.Tensor) -> Any:
    return lambda found: require_equal("results", for_torch(found), expected)


def reduce(matrix: Matrix, op: Any) -> Recipe:
    keywords: dict[str, Any] = {"dtype": _sum_type(matrix.dtype)} if op == "sum" else {}

    def ours(memory: torch.Tensor) -> Any:
        x = matrix.view(memory)
        return rowfold.argmax(x) if op == "argmax" else rowfold.reduce(x, op, **keywords)

    def theirs(memory: torch.Tensor) -> Any:
        fold = getattr(torch, "amax" if op == "max" else op)
        return fold(for_torch(matrix.view(memory)), 1, **keywords)

    def trial() -> Trial:
        memory = matrix.memory(_generator())
        if op == "sum":
            check = _sum_check(lambda x: x.sum(1), for_torch(matrix.view(memory)))
        else:
            check = _equal_check(theirs(memory))
        return _trial(memory, Call(ours, check), torch=Call(theirs, check))

    return f"{matrix} {op}", trial


def aggregate(matrix: Matrix, destinations: int, edges: int, op: Any) -> Recipe:
    dtype = _sum_type(matrix.dtype) if op == "sum" else matrix.dtype
    added_in = torch.float32 if dtype.itemsize == 2 else dtype  # or a scatter's sums would stall

    def trial() -> Trial:
        generator = _generator()
        memory = matrix.memory(generator)
        if matrix.dtype.is_floating_point:  # in quarters, since few sources' roundings add up
            memory = ((memory.float() * 4).round() / 4).to(matrix.dtype)
        row_ptr = data.power_law_offsets(edges, destinations, generator, cap=edges)
        col_idx = data.uniform_indices(int(row_ptr[-1]), matrix.rows, generator)
        targets = torch.repeat_interleave(row_ptr.diff()).long()[:, None].expand(-1, matrix.columns)

        def scatter(x: torch.Tensor) -> torch.Tensor:
            out, rows = x.new_zeros(destinations, matrix.columns), x.index_select(0, col_idx)
            if op == "sum":
                return out.scatter_add_(0, targets, rows)
            return out.scatter_reduce_(0, targets, rows, "amax", include_self=False)

        def ours(memory: torch.Tensor) -> Any:
            x = matrix.view(memory)
            return rowfold.aggregate(row_ptr, col_idx, x, op, empty=0, dtype=dtype)

        def by_scatter(memory: torch.Tensor) -> Any:
            x = for_torch(matrix.view(memory))
            return scatter(x.to(added_in)).to(dtype) if op == "sum" else scatter(x)

        def by_bags(memory: torch.Tensor) -> Any:
            return embedding_bag_of(row_ptr, col_idx, for_torch(matrix.view(memory)), op)

        x = for_torch(matrix.view(memory))
        check = _sum_check(scatter, x) if op == "sum" else _equal_check(scatter(x))
        peers = {"scatter": Call(by_scatter, check)}
        if dtype.is_floating_point:
            peers["torch"] = Call(by_bags, check)
        if dtype.is_floating_point and op == "sum":  # they add one by one, and so less exactly
            near = functools.partial(require_near, "sums", expected=scatter(x.double()), share=0.01)
            peers = {name: replace(call, check=near) for name, call in peers.items()}
        return _trial(memory, Call(ours, check), **peers)

    return f"{matrix} {edges} edges to {destinations} {op}", trial
