"""Every operation on tensors that reach past element 2^31 and byte 2^32.

Each case runs on small tensors, and then with the same numbers far apart or repeated. The numbers
are small and whole, so that no order of summing can change a result.
"""

import numpy as np
import pytest
import torch

import rowfold
from tests.call_examples import CALLS
from tests.support.backends import require_gpu_memory
from tests.support.calls import ROWS, WIDTH

FAR_BYTES = 2**32
LANE_BYTES, LANES = 2**15, 16  # far tensors share one allocation, each in a lane of its own
BF16 = torch.bfloat16

FAR_AXES = {case: axes for calls in CALLS.values() for case, axes in calls.far.items()}
DENSE_GIBIBYTES = {case: size for calls in CALLS.values() for case, size in calls.dense.items()}


@pytest.fixture(autouse=True)
def _gpu_memory_is_given_back(device):
    yield
    if device == "cuda":
        rowfold.check()
        torch.cuda.empty_cache()


class Tensors:
    """Makes the same tensors whatever their layout. Each letter of `axes` names an axis."""

    def __init__(self, device):
        self.device, self.made = device, []
        self.random = torch.Generator().manual_seed(0)

    def __call__(self, axes, *shape, dtype=BF16, most=4):
        return self.of(axes, torch.randint(-most, most + 1, shape, generator=self.random).to(dtype))

    def signs(self, *shape):
        return (2 * torch.randint(2, shape, generator=self.random) - 1).to(BF16)

    def of(self, axes, values):
        self.made.append(self.lay_out(axes, torch.as_tensor(values).to(self.device)))
        return self.made[-1]

    def lay_out(self, axes, tensor):
        return tensor.clone()


class FarApart(Tensors):
    """Along one axis the last entry is 2^32 bytes from the first, which is 2^31 16-bit elements.

    On the CPU a page takes no memory until it is written."""

    def __init__(self, device, axis):
        super().__init__(device)
        if device == "cuda":
            require_gpu_memory(5)
        self.axis, self.lanes = axis, 0
        self.memory = torch.empty(FAR_BYTES + 2**27, dtype=torch.uint8, device=device)

    def lay_out(self, axes, tensor):
        if self.axis not in axes:
            return tensor.clone()
        axis, size, period = axes.index(self.axis), tensor.itemsize, LANES * LANE_BYTES
        entry = tensor.select(axis, 0).clone(memory_format=torch.contiguous_format)
        assert entry.nbytes <= LANE_BYTES
        assert self.lanes < LANES
        strides = [*entry.stride()]
        strides.insert(axis, -(-FAR_BYTES // period // (tensor.shape[axis] - 1)) * period // size)
        start = self.lanes * LANE_BYTES // size
        self.lanes += 1
        far = self.memory.view(tensor.dtype).as_strided(tensor.shape, strides, start)
        return far.copy_(tensor).data  # or autograd would take a write to one for a write to all


def results_of(case, tensors):
    """What it returns, and then its inputs and outputs."""
    returned = case(tensors) or []
    return [tensor.detach().cpu().double().numpy() for tensor in (*returned, *tensors.made)]


@pytest.mark.parametrize("case", FAR_AXES, ids=lambda case: case.__name__)
def test_entries_may_lie_2_to_the_32_bytes_apart(device, case):
    expected = results_of(case, Tensors(device))
    for axis in FAR_AXES[case]:
        tensors = FarApart(device, axis)
        for place, pair in enumerate(zip(results_of(case, tensors), expected, strict=True)):
            np.testing.assert_array_equal(*pair, f"axis {axis}, tensor {place}")
        assert tensors.lanes > 0
        del tensors


class Repeated(Tensors):
    """Repeats the rows until a matrix of ROWS x WIDTH has more than so many elements."""

    def __init__(self, device, elements):
        super().__init__(device)
        self.repeats = elements // (ROWS * WIDTH) + 2

    def lay_out(self, axes, tensor):
        return tensor.repeat([self.repeats if axis == "r" else 1 for axis in axes])


@pytest.mark.parametrize("case", DENSE_GIBIBYTES, ids=lambda case: case.__name__)
def test_repeated_rows_give_repeated_results(device, case):
    """On a GPU they pass 2^31 elements. The CPU would take too long over as many."""
    expected = case(Tensors(device))
    if device == "cuda":
        require_gpu_memory(DENSE_GIBIBYTES[case])
    tensors = Repeated(device, 2**31 if device == "cuda" else 2**17)
    for found, once in zip(case(tensors), expected, strict=True):
        pieces = found.view(tensors.repeats, *once.shape).split(1024)
        assert [at for at, piece in enumerate(pieces) if (piece != once).any()] == []
