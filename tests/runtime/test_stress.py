"""Threads, forks and long runs, over a mix of operations whose shapes change with every call."""

import contextlib
import gc
import multiprocessing
import random
import re
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

import rowfold
from rowfold._forking import LATE_IMPORTS
from rowfold._frameworks import LIBRARIES

ROWS, LENGTH, DIM = 32, 2048, 64


def make_inputs():
    """Whole numbers, so that every answer is exact."""
    rng = np.random.default_rng(0)
    return {
        "x": rng.integers(-100, 100, (ROWS, LENGTH)).astype(np.float32),
        "signs": rng.choice(np.float32([-1, 1]), (LENGTH, DIM)),
        "table": rng.integers(-4, 5, (LENGTH, DIM)).astype(np.float32),
        "ids": rng.integers(LENGTH, size=LENGTH),
        "offsets": np.arange(0, LENGTH + 1, LENGTH // ROWS),
    }


INPUTS = make_inputs()
EXACT = SimpleNamespace(**INPUTS)


def inputs_on(device):
    """With floats as bfloat16. Without a device they are NumPy's."""

    def moved(array):
        is_float = array.dtype == np.float32
        if device is None:
            return array.astype(bfloat16) if is_float else array
        return torch.tensor(array, dtype=torch.bfloat16 if is_float else None, device=device)

    return SimpleNamespace(**{name: moved(array) for name, array in INPUTS.items()})


def topk(on, rows, length):
    found = rowfold.topk(on.x[:rows, :length], min(rows, length)).indices
    return found, lambda: np.argsort(-EXACT.x[:rows, :length], kind="stable")[:, :rows]


def reduce(on, rows, length):
    found = rowfold.reduce(on.x[:rows, :length], "sum", dtype="float32")
    return found, lambda: EXACT.x[:rows, :length].sum(1)


def sample(on, rows, length):
    found = rowfold.sample(on.x[:rows, :length], 0.5, top_k=1)
    return found, lambda: EXACT.x[:rows, :length].argmax(1)


def aggregate(on, rows, length):
    edges, width = EXACT.offsets[rows], 8 * (length % 8 + 1)
    found = rowfold.aggregate(on.offsets[: rows + 1], on.ids[:edges], on.table[:, :width], "max")
    return found, lambda: EXACT.table[EXACT.ids[:edges], :width].reshape(rows, -1, width).max(1)


def add(on, rows, length):
    found = rowfold.add(on.table[:length], rows)
    return found, lambda: EXACT.table[:length] + rows


def rms_norm(on, rows, length):
    found = rowfold.rms_norm(on.signs[:length], on.table[rows], eps=0)
    return found, lambda: EXACT.signs[:length] * EXACT.table[rows]


def linear(on, rows, length):
    found = rowfold.linear(on.signs[:rows], on.table[:length])
    return found, lambda: EXACT.signs[:rows] @ EXACT.table[:length].T


def attention(on, rows, length):
    """The query equals the last key, which so gets all the weight."""
    k, v = on.signs[None, :length, None], on.table[None, :length, None]
    found = rowfold.attention(k[:, -1:], k, v, scale=16.0)
    return found, lambda: EXACT.table[None, length - 1 : length, None]


FAMILIES = [topk, reduce, sample, aggregate, add, rms_norm, linear, attention]


def calls(on, seed, count):
    """Takes the families in turn, and gives each call's result with a way to the right one.

    Most shapes are small, so that the CPU keeps up."""
    rng = random.Random(seed)
    for call in range(count):
        family = FAMILIES[(seed + call) % len(FAMILIES)]
        rows, length = int((ROWS + 1) ** rng.random()), int((LENGTH + 1) ** rng.random())
        yield (family.__name__, rows, length), *family(on, rows, length)


def assert_right(call, found, expected):
    found = found.cpu().float().numpy() if torch.is_tensor(found) else found.astype(np.float32)
    assert np.array_equal(found, expected()), call


def wait_for(device):
    if device == "cuda":
        torch.cuda.synchronize()
    rowfold.check()


def test_eight_threads_on_their_own_streams(device):
    on, start = inputs_on(device), threading.Barrier(8)
    wait_for(device)

    def work(seed):
        own = torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else None
        start.wait(60)
        with own or contextlib.nullcontext():
            return [*calls(on, seed, 200)]

    with ThreadPoolExecutor(8) as threads:
        results = [*threads.map(work, range(8))]
    wait_for(device)
    for result in (result for of_thread in results for result in of_thread):
        assert_right(*result)


def work_in_child(on):
    gc.disable()  # the parent's garbage may hold GPU objects
    for result in calls(on, 1, 200):
        assert_right(*result)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_forked_during_calls_work_on_the_cpu(device):
    assert_right("in the parent", *reduce(inputs_on(device), ROWS, LENGTH))
    on, is_over = inputs_on(None), threading.Event()
    long_row = np.arange(2**21, dtype=np.float32)

    def keep_the_pool_busy():
        while not is_over.is_set():
            assert rowfold.argmax(long_row) == len(long_row) - 1

    forking = multiprocessing.get_context("fork")
    children = [forking.Process(target=work_in_child, args=(on,), daemon=True) for _ in range(3)]
    with ThreadPoolExecutor(1) as thread:
        busy = thread.submit(keep_the_pool_busy)
        try:
            for child in children:
                child.start()
        finally:
            is_over.set()
    busy.result()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert_right("in the parent", *reduce(inputs_on(device), ROWS, LENGTH))


def test_a_child_forked_during_the_very_first_call_works():
    """The thread's import of the NumPy adapter is held up until the fork has begun."""
    code = """if True:
        import os, signal, sys, threading, numpy, rowfold
        importing, forking = threading.Event(), threading.Event()

        def hold_up(event, arguments):
            if event == "open" and os.path.basename(str(arguments[0])).startswith("numpy."):
                importing.set()
                forking.wait()

        sys.addaudithook(hold_up)
        os.register_at_fork(before=forking.set)
        threading.Thread(target=rowfold.argmax, args=(numpy.arange(9),)).start()
        assert importing.wait(60)
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int(rowfold.argmax(numpy.arange(9)) != 8))
        print(os.wait()[1])
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "0\n", done.stderr


def test_a_fork_waits_for_every_late_import(root):
    sources = "".join(path.read_text() for path in (root / "python" / "rowfold").rglob("*.py"))
    late = re.findall(r"^ +import rowfold\.([\w.]+)", sources, re.MULTILINE)
    late += (f"_frameworks.{library}" for library in LIBRARIES)
    assert {*late} == {module for modules in LATE_IMPORTS.values() for module in modules}


def usage(device, cache):
    wait_for(device)
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "resident bytes": resident_pages * resource.getpagesize(),
        "Python objects": sys.getallocatedblocks(),
        "GPU bytes in use": torch.cuda.memory_allocated() if device == "cuda" else 0,
        "GPU bytes reserved": torch.cuda.memory_reserved() if device == "cuda" else 0,
        "kernels": len([*cache.iterdir()]),
    }


#: Over 80,000 calls. A leak of one object in one family's calls would be 10,000.
MOST_GROWTH = {
    "resident bytes": 16 << 20,
    "Python objects": 2000,
    "GPU bytes in use": 0,
    "GPU bytes reserved": 2 << 20,  # one of PyTorch's segments for small tensors
    "kernels": 0,
}
MOST_KERNELS = 24


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_100000_calls_of_changing_shapes_stop_growing(device, tmp_path, monkeypatch):
    monkeypatch.setenv("ROWFOLD_CACHE_DIR", str(tmp_path))
    on = inputs_on(device)

    def run(seed, count):
        for number, result in enumerate(calls(on, seed, count)):
            if number % 47 == 0:  # a check waits for the GPU
                assert_right(*result)

    run(0, 20_000)
    warm = usage(device, tmp_path)
    run(1, 80_000)
    growth = {name: now - warm[name] for name, now in usage(device, tmp_path).items()}
    assert {name: grown for name, grown in growth.items() if grown > MOST_GROWTH[name]} == {}
    assert warm["kernels"] <= (MOST_KERNELS if device == "cuda" else 0)
