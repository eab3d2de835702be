"""Runs an operation on NumPy arrays on any back end, with the same memory layout on each."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest

import rowfold

POISON = 0xA5
GUARD_BYTES = 64


def require_gpu():
    try:
        rowfold.device_info("cuda")
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")


def owner_of(view):
    while view.base is not None:
        view = view.base
    return view


def guarded(shape, dtype):
    """A poisoned array between guard bytes."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 2 * GUARD_BYTES, POISON, np.uint8)
    return memory[GUARD_BYTES : GUARD_BYTES + size].view(dtype).reshape(shape)


def assert_untouched_around(view):
    """Whatever its strides, nothing outside a view of a `guarded` array has changed."""
    kept = view.copy()
    view[...] = np.full(view.itemsize, POISON, np.uint8).view(view.dtype)[0]
    assert (owner_of(view) == POISON).all(), "bytes outside an output were written"
    view[...] = kept


class Mirror:
    """The whole allocation under a NumPy view, copied to the GPU, and the same view of that."""

    def __init__(self, view, with_cupy):
        import torch

        owner = owner_of(view)
        self.host = owner.ravel(order="K").view(np.uint8)
        self.memory = torch.tensor(self.host, device="cuda")
        offset = view.ctypes.data - owner.ctypes.data if view.size else 0
        if with_cupy:
            cupy = pytest.importorskip("cupy")
            start = cupy.from_dlpack(self.memory).data + offset
            self.view = cupy.ndarray(view.shape, view.dtype, start, view.strides)
            return
        dtype = getattr(torch, view.dtype.name)
        if view.size == 0:
            self.view = torch.empty(view.shape, dtype=dtype, device="cuda")
            return
        strides = [stride // view.itemsize for stride in view.strides]
        self.view = self.memory.view(dtype).as_strided(view.shape, strides, offset // view.itemsize)

    def copy_back(self):
        self.host[:] = self.memory.cpu().numpy()


@dataclass(frozen=True)
class Backend:
    device: str
    instruction_set: str | None = None
    strategy: str | None = None

    def __str__(self):
        return "-".join(filter(None, (self.device, self.instruction_set, self.strategy)))

    def require(self):
        if self.device == "cuda":
            require_gpu()
        try:
            self.call(
                rowfold.topk,
                np.zeros(2, np.float32),
                0,
                out=(np.zeros(0, np.float32), np.zeros(0, int)),
            )
        except RuntimeError as error:
            pytest.skip(str(error))
        if "cluster" in str(self) and int(rowfold.device_info("cuda").instruction_set[3:]) < 90:
            pytest.skip("this GPU has no clusters")

    def call(self, function, *args, out, **kwargs):
        """Writes `out`. A forced strategy that cannot serve the call gives way to the default."""
        if self.device == "cpu":
            with rowfold.options(instruction_set=self.instruction_set):
                function(*args, out=out, **kwargs)
            return

        arrays = [a for a in (*args, *kwargs.values(), *out) if isinstance(a, np.ndarray)]
        with_cupy = any(stride < 0 for array in arrays for stride in array.strides)
        mirrors = {id(array): Mirror(array, with_cupy) for array in arrays}

        def moved(value):
            return mirrors[id(value)].view if isinstance(value, np.ndarray) else value

        args = [moved(value) for value in args]
        kwargs = {name: moved(value) for name, value in kwargs.items()}
        kwargs["out"] = tuple(map(moved, out))
        try:
            with (
                rowfold.options(instruction_set=self.instruction_set),
                self._forcing(function, args, kwargs),
            ):
                function(*args, **kwargs)
            rowfold.check()
        finally:
            for array in out:
                mirrors[id(array)].copy_back()

    def _forcing(self, function, args, kwargs):
        try:
            with rowfold.options(strategy=self.strategy):
                planned = rowfold.plan(function, *args, **kwargs).strategy
        except ValueError as error:
            if f"strategy {self.strategy} needs" not in str(error):
                raise
            return contextlib.nullcontext()
        assert self.strategy is None or planned in (self.strategy.split(",")[0], "none")
        return rowfold.options(strategy=self.strategy)


BACKENDS = [
    *(Backend("cpu", name) for name in ("portable", "avx2", "avx512")),
    *(
        Backend("cuda", None, name)
        for name in (None, "warp", "block", "cluster", "grid", "ragged", "copy")
    ),
    *(Backend("cuda", "sm_80", name) for name in (None, "block", "grid")),
    Backend("cuda", "sm_75"),
]
