"""Runs the code of docs/serving.md, as the page has it."""

import os
import re
import subprocess
import sys

import pytest
import torch

import rowfold

EXPERTS, WIDTH, INNER, SWITCHED = 6, 128, 64, 2
MAKE_ONES = {  # NumPy starts several times sooner than PyTorch
    "cpu": "import numpy; ones = lambda *shape: numpy.ones(shape, numpy.float16)",
    "cuda": "import torch; ones = lambda *shape: torch.ones(shape, device='cuda').half()",
}
TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.fixture(scope="module")
def blocks(root):
    text = (root / "docs" / "serving.md").read_text()
    found = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return dict(
        zip(
            ["decoder", "capture", "warming", "replay", "speculation", "experts"],
            found,
            strict=True,
        )
    )


@pytest.fixture
def page(blocks):
    """The page's decoder, its speculation and its mixture of experts."""
    names = {}
    for name in ("decoder", "speculation", "experts"):
        exec(blocks[name], names)
    torch.manual_seed(0)
    return names


def test_decoder_advances_all_but_an_idle_row(page, device):
    decoder = page["Decoder"](torch.tensor([5, 17, 42], device=device))
    decoder.active[1] = 0
    decoder.counters[1:, 1] = torch.tensor([-1, 0], device=device)
    for _ in range(4):
        decoder.step()
    rowfold.check()
    assert decoder.counters.tolist() == [[4, 0, 4], [4, -1, 516], [5, 0, 5]]
    is_written = (decoder.caches != 0).flatten(3).any(3)
    assert is_written.sum(2).tolist() == is_written[..., :4].sum(2).tolist() == [[4, 0, 4]] * 2
    assert (decoder.tokens >= 0).all()


def test_replays_decode_as_plain_steps_do(page, blocks, gpu):
    exec(blocks["capture"], page)
    decoder, graph = page["decoder"], page["graph"]
    assert decoder.counters.tolist() == [[16] * 3, [16, 272, 528], [17] * 3]
    assert torch.stack(page["generated"]).unique().numel() > 3

    state = (decoder.tokens, decoder.counters, decoder.caches)
    draws = set()
    for _ in range(4):
        before = [array.clone() for array in state]
        graph.replay()
        replayed = [array.clone() for array in state]
        draws.add(tuple(decoder.counters[0].tolist()))
        for array, saved in zip(state, before, strict=True):
            array.copy_(saved)
        decoder.step()
        assert all(map(torch.equal, state, replayed))
    assert len(draws) == 4
    rowfold.check()


def test_a_cpus_replays_do_too(page, blocks):
    exec(blocks["replay"], page)
    torch.manual_seed(0)
    plain, replayed = page["Decoder"](torch.tensor([5, 17, 42])), page["decoder"]
    for _ in range(16):
        plain.step()
    assert replayed.counters.tolist() == [[16] * 3, [16, 272, 528], [17] * 3]
    assert torch.equal(replayed.tokens, plain.tokens)
    assert torch.equal(replayed.caches, plain.caches)


def test_no_call_loads_a_kernel_after_warming(blocks, device):
    """In a process of its own, which has loaded none yet."""
    code = [
        "import rowfold",
        MAKE_ONES[device],
        blocks["warming"],
        "x, weight = ones(40, 128), ones(384, 128)",
        "warm_linear(x, weight)",
        "for rows in range(1, 41): rowfold.linear(ones(rows, 128), weight)",
    ]
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(code)],
        env=os.environ | {"ROWFOLD_LOG": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    plans, calls = (
        re.findall(rf"^rowfold: {name} .*", done.stderr, re.MULTILINE)
        for name in ("plan linear", "linear")
    )
    assert len(plans) == len(calls) == 40
    loads = re.compile("compiled in|disk cache hit")
    assert any(map(loads.search, plans)) == (device == "cuda")
    assert not any(map(loads.search, calls))


def tiny_model(device):
    """One attention layer. It can give its last position alone, as a decode step does."""
    embeddings, qkv = (torch.randn(rows, 128).to(device, torch.bfloat16) for rows in (50, 384))

    def model(tokens, only_last=False):
        x = rowfold.gather_rows(embeddings, tokens)
        q, k, v = rowfold.linear(x, qkv / 8).view(1, len(x), 3, 2, 64).unbind(2)
        attended = rowfold.attention(q[:, -1:] if only_last else q, k, v, causal=True)
        return rowfold.linear(attended[0].flatten(1), embeddings / 4)

    return model


def test_speculation_gives_the_text_of_plain_decoding(page, device):
    model, settings = tiny_model(device), {"seed": 11, "temperature": 1.5, "top_p": 0.95}
    plain = tokens = torch.tensor([3, 1, 4], device=device)
    while len(plain) < 60:
        token = rowfold.sample(model(plain, only_last=True), step=len(plain) - 1, **settings)
        plain = torch.cat([plain, token])
    gains = set()
    while len(tokens) < 55:
        draft = plain[len(tokens) :][:4]
        draft = (draft + (torch.rand(4) < 0.25).to(device)) % 50
        longer = page["extend"](model, tokens, draft, **settings)
        gains.add(len(longer) - len(tokens))
        tokens = longer
    assert tokens.tolist() == plain[: len(tokens)].tolist()
    assert {1, 5} <= gains
    assert len(plain.unique()) > 10


def expert_weights(dtype):
    """A token's first feature decides alone whether it goes to expert SWITCHED."""
    router = torch.randn(EXPERTS, WIDTH) / WIDTH**0.5
    router[SWITCHED, 0] = 20
    gate_up = torch.randn(EXPERTS, 2 * INNER, WIDTH) / WIDTH**0.5
    down = torch.randn(EXPERTS, WIDTH, INNER) / INNER**0.5
    return [array.to(dtype) for array in (router, gate_up, down)]


def activations(tokens, dtype, switch):
    x = torch.randn(tokens, WIDTH)
    x[:, 0] = 1 if switch else -1
    return x.to(dtype)


def assert_as_a_loop_over_experts(found, x, weights, k, switch):
    assert found.dtype == x.dtype
    tolerance = 1e-4 if x.dtype == torch.float32 else 4e-2
    x, router, gate_up, down = (array.double() for array in (x, *weights))
    scores, chosen = (x @ router.T).topk(k)
    assert (chosen == SWITCHED).sum() == (len(x) if switch else 0)
    expected = torch.zeros_like(x)
    for expert in range(EXPERTS):
        tokens, ranks = torch.where(chosen == expert)
        gate, up = (x[tokens] @ gate_up[expert].T).chunk(2, -1)
        result = (gate * gate.sigmoid() * up) @ down[expert].T
        expected[tokens] += scores.softmax(-1)[tokens, ranks, None] * result
    torch.testing.assert_close(found.cpu().double(), expected, rtol=0, atol=tolerance)


@TYPES
@pytest.mark.parametrize(("tokens", "k"), [(37, 2), (1, 3), (9, 1)])
def test_experts_match_a_loop(page, device, dtype, tokens, k):
    weights = expert_weights(dtype)
    for switch in (False, True):
        x = activations(tokens, dtype, switch)
        found = page["expert_layer"](*(array.to(device) for array in (x, *weights)), k)
        assert_as_a_loop_over_experts(found, x, weights, k, switch)
    rowfold.check()


@TYPES
def test_captured_experts_follow_new_routing(page, gpu, dtype):
    weights = expert_weights(dtype)
    inputs = [array.to(gpu) for array in (activations(37, dtype, False), *weights)]
    layer = page["expert_layer"]
    layer(*inputs, 2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = layer(*inputs, 2)
    for switch in (False, True, False):
        x = activations(37, dtype, switch)
        inputs[0].copy_(x)
        graph.replay()
        assert_as_a_loop_over_experts(found, x, weights, 2, switch)
        assert torch.equal(found, layer(*inputs, 2))
    rowfold.check()
