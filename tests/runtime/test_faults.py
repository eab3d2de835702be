"""Faults that need Python or a real GPU.

tests/c/test_allocations.c and test_driver_faults.c make every other one happen on any machine.
"""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import rowfold
from rowfold._frameworks.torch import TORCH


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_call_without_scratch_raises_memory_error_and_the_next_works():
    code = """if True:
        import resource, numpy, rowfold
        x = numpy.broadcast_to(numpy.float32(1), 1 << 26)
        out = numpy.empty(len(x), "float32"), numpy.empty(len(x), "int32")
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (64 << 20),) * 2)
        try:
            rowfold.topk(x, len(x), out=out)
        except MemoryError as error:
            print(error)
        print(rowfold.topk(numpy.arange(9.0), 2).indices)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.startswith("topk: out of memory for "), done.stderr
    assert done.stdout.endswith("of scratch: free some, or ask for less at once\n[8 7]\n")


def test_an_output_too_large_raises_the_librarys_error_and_the_next_call_works(device):
    x = torch.arange(9.0, device=device)
    with pytest.raises(RuntimeError, match=r"out of memory|can't allocate memory"):
        rowfold.add(x[:1].expand(2**46), 1)
    assert rowfold.add(x, 1).tolist() == [*range(1, 10)]


def test_the_error_of_a_workspaces_allocator_arrives_and_the_next_call_works(gpu, monkeypatch):
    x = torch.arange(60000.0, device=gpu)
    out = torch.zeros(30000, device=gpu), torch.zeros(30000, dtype=torch.int64, device=gpu)
    allocate = TORCH.allocate
    with monkeypatch.context() as patch:
        patch.setattr(type(TORCH), "allocate", lambda _, device, size: allocate(device, 2**46))
        with pytest.raises(torch.OutOfMemoryError):
            rowfold.topk(x, 30000, out=out)
    assert not any(array.any() for array in out)
    rowfold.topk(x, 30000, out=out)
    assert np.array_equal(out[1].cpu().numpy(), np.arange(59999, 29999, -1))


def logs_of_examples(build, cache, count):
    """Runs that many at once."""
    variables = os.environ | {"ROWFOLD_CACHE_DIR": str(cache), "ROWFOLD_LOG": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    started = [
        subprocess.Popen([build / "example_topk"], env=variables, **pipes) for _ in range(count)
    ]
    logs = [process.communicate(timeout=120)[0] for process in started]
    assert all("7.5 at 4" in log for log in logs), logs
    return logs


def test_eight_processes_fill_one_cache(gpu, build, tmp_path):
    cache = tmp_path / "not" / "yet"
    assert any("compiled in" in log for log in logs_of_examples(build, cache, 8))
    assert [path.suffix for path in cache.iterdir()] == [".kernel"]
    assert "disk cache hit" in logs_of_examples(build, cache, 1)[0]


def test_a_cache_that_cannot_be_written_only_costs_a_compile(gpu, build):
    assert "compiled in" in logs_of_examples(build, "/dev/null/cache", 1)[0]
