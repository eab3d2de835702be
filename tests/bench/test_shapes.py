"""The benchmark's random shapes."""

import pytest
import torch

from bench import views
from bench.workload import Settings
from bench.workloads import shapes
from tests.bench.rows import run_once


def test_they_run_only_when_asked_and_repeat():
    def described(count):
        return [(row.name, row.shape) for row in shapes.workloads(Settings(shapes=count))]

    assert described(0) == []
    assert set(described(3)) < set(described(5))


def test_every_contender_agrees_with_the_reference(monkeypatch):
    monkeypatch.setattr(shapes, "MOST_ELEMENTS", 4096)
    count = 3 if torch.cuda.is_available() else 60  # a GPU compiles a kernel for each
    for workload in shapes.workloads(Settings(shapes=count)):
        if workload.name.startswith("random"):
            assert run_once(workload).target_us == 1


@pytest.mark.parametrize("layout", sorted(set(views.LAYOUTS)))
def test_a_copy_of_the_memory_keeps_the_layout(layout):
    matrix = views.Matrix(3, 5, torch.uint16, layout)
    view = matrix.view(matrix.memory(torch.Generator()).clone())
    assert (view.is_contiguous() and view.data_ptr() % 16 == 0) == (layout == "dense")
