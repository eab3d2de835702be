"""Calls in a context that has only some of the GPU's multiprocessors."""

import pytest
import torch

import rowfold
from tests.support.gpu_checks import assert_as_on_cpu

pytestmark = pytest.mark.usefixtures("gpu")


def green_context(multiprocessors):
    torch.zeros(1, device="cuda")  # PyTorch makes one only beside a primary context
    return torch.cuda.green_contexts.GreenContext.create(multiprocessors, 0)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def whole(*shape, dtype=torch.float32):
    """Sums of these are exact in any order."""
    return torch.randint(-2, 3, shape, device="cuda").to(dtype)


def exact_calls():
    """Each is planned with clusters, a cooperative grid or persistent blocks on a whole H100."""
    offsets = (torch.linspace(0, 1, 41, device="cuda") ** 12 * 400000).long()
    row_ptr, col_idx = offsets // 4, torch.randint(999, (100000,), device="cuda")
    bf16 = torch.bfloat16
    return [
        (rowfold.topk, (normal(1, 151936), 50), {}),
        (rowfold.topk, (normal(1, 1 << 24), 50), {}),
        (rowfold.topk, (normal(1, 1 << 20), 1 << 19), {}),
        (rowfold.topk, (normal(400000), 7), {"offsets": offsets}),
        (rowfold.sample, (normal(1, 151936), 0.3), {"top_p": 0.9}),
        (rowfold.argmax, (normal(1, 151936),), {}),
        (rowfold.reduce, (whole(400000), "sum"), {"offsets": offsets}),
        (rowfold.reduce, (whole(20000, 64), "sum"), {"axis": 0}),
        (rowfold.aggregate, (row_ptr, col_idx, whole(999, 16), "sum"), {}),
        (rowfold.linear, (whole(1, 512, dtype=bf16), whole(2048, 512, dtype=bf16)), {}),
        (rowfold.linear, (whole(1024, 256, dtype=bf16), whole(4096, 256, dtype=bf16)), {}),
        (rowfold.linear_argmax, (whole(32, 256, dtype=bf16), whole(9000, 256, dtype=bf16)), {}),
        (rowfold.add, (normal(1 << 20), 1), {}),
    ]


@pytest.mark.parametrize("multiprocessors", [8, 32, 64])
def test_every_plan_fits_a_green_stream(multiprocessors):
    context, exact = green_context(multiprocessors), exact_calls()
    keys = normal(1, 1024, 2, 128, dtype=torch.float16)
    near = [
        (rowfold.attention, (normal(1, tokens, 8, 128, dtype=keys.dtype), keys, keys))
        for tokens in (1, 1024)
    ]
    near.append((rowfold.rms_norm, (normal(100, 4096),)))
    torch.cuda.synchronize()
    with torch.cuda.stream(context.Stream()):
        for function, args, options in exact:
            assert_as_on_cpu(function(*args, **options), function, *args, **options)
        found = [function(*args).cpu() for function, args in near]
    for result, (function, args) in zip(found, near, strict=True):
        torch.testing.assert_close(result, function(*args).cpu(), atol=2e-3, rtol=2e-3)


def test_a_call_follows_the_default_stream_of_the_current_green_context():
    a, x = normal(4096, 4096), torch.zeros(1000, device="cuda")
    context = green_context(32)
    torch.cuda.synchronize()
    context.set_context()
    try:
        for i in range(1, 16):
            a @ a
            x.fill_(i)
            assert rowfold.reduce(x, "max").item() == i
        logits = normal(1, 151936)
        assert_as_on_cpu(rowfold.topk(logits, 50), rowfold.topk, logits, 50)
    finally:
        context.pop_context()


def test_a_green_stream_can_be_captured():
    context, x = green_context(16), normal(1, 151936)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=context.Stream()):
        found = rowfold.topk(x, 50)
    graph.replay()
    torch.cuda.synchronize()
    assert_as_on_cpu(found, rowfold.topk, x, 50)


def test_check_waits_for_a_green_stream():
    context, table = green_context(8), normal(2, 2)
    ids = torch.tensor([7], device="cuda")
    with torch.cuda.stream(context.Stream()):
        rowfold.gather_rows(table, ids.clamp(max=1))
        torch.cuda._sleep(500_000_000)
        rowfold.gather_rows(table, ids)
    with pytest.raises(ValueError, match=r"gather_rows: ids must .* got 7"):
        rowfold.check()
