"""The example engine, against Transformers and against itself."""

import random

import pytest
import torch

transformers = pytest.importorskip("transformers")

import rowfold  # noqa: E402
from examples import generate  # noqa: E402
from examples.engine import Engine, Limits, Request, Sampling, batch, pages_for  # noqa: E402
from examples.engine.scheduler import Scheduler  # noqa: E402
from tests.examples.engine_runs import (  # noqa: E402
    KINDS,
    PROMPT,
    SIZES,
    logits_by_length,
    ours_from,
    outputs,
    random_model,
    some_logits,
)

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("kind", KINDS)
def test_logits_in_float32_are_transformers(device, kind):
    tokens, positions, logits = some_logits(ours_from(random_model(kind), device), torch.float32)
    expected = random_model(kind)(tokens).logits[0, positions]
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_logits_in_bfloat16_are_as_accurate_as_transformers(device):
    theirs = random_model("qwen3")
    for weight in theirs.parameters():
        weight.data = weight.bfloat16()
    tokens, positions, logits = some_logits(ours_from(theirs, device), torch.bfloat16)
    exact = theirs.float()(tokens).logits[0, positions]
    rough = theirs.to(device, torch.bfloat16)(tokens.to(device)).logits[0, positions].cpu()
    assert (logits - exact).norm() <= (rough - exact).norm() < 0.05 * exact.norm()


def mixed_requests():
    draw = random.Random(0)
    settings = [
        Sampling(),
        Sampling(seed=1, temperature=1),
        Sampling(seed=2**64 - 1, temperature=2, top_k=20, top_p=0.9),
        Sampling(repetition_penalty=1.5),
        Sampling(seed=-5, temperature=1, min_p=0.05, frequency_penalty=2, presence_penalty=1),
        Sampling(),
        Sampling(seed=7, temperature=0.7),
    ]
    lengths = [(1, 15), (40, 9), (16, 17), (7, 12), (23, 14), (3, 1), (33, 6)]
    return [
        Request(draw.choices(range(300), k=prompt), count, sampling)
        for (prompt, count), sampling in zip(lengths, settings, strict=True)
    ]


@pytest.mark.parametrize(
    ("kind", "dtype", "quantize"),
    [
        ("qwen3", torch.bfloat16, None),
        ("qwen3", torch.bfloat16, "int4"),
        ("mistral", torch.float32, None),
        ("experts", torch.bfloat16, "int8"),
    ],
    ids=str,
)
def test_a_requests_text_is_the_same_whatever_it_is_batched_with(device, kind, dtype, quantize):
    model = ours_from(random_model(kind).to(dtype), device, quantize)
    requests = mixed_requests()
    unstopped = outputs(model, dtype, requests[1:2], Limits(4))[0]
    stops = [unstopped[4]]
    alone = [outputs(model, dtype, [each], Limits(pages_for(each)), stops)[0] for each in requests]
    assert alone[1] == unstopped[: unstopped.index(stops[0])]
    assert len({token for output in alone for token in output}) > 20

    for limits, order, gap in [
        (Limits(pages=32), 1, 0),
        (Limits(pages=32, batch=3, step_tokens=5), -1, 0),
        (Limits(pages=6, step_tokens=19), 1, 0),
        (Limits(pages=9, step_tokens=32), -1, 3),
    ]:
        assert outputs(model, dtype, requests[::order], limits, stops, gap)[::order] == alone


def test_each_token_is_drawn_with_its_requests_settings_history_and_position(device):
    theirs, requests = random_model("qwen3"), mixed_requests()
    found = outputs(ours_from(random_model("qwen3"), device), torch.float32, requests, Limits(12))
    for request, output in zip(requests, found, strict=True):
        assert len(output) == request.max_tokens
        tokens, start = torch.tensor(request.prompt + output), len(request.prompt)
        logits, settings = theirs(tokens[None]).logits[0], request.sampling._asdict()
        assert output == [
            rowfold.sample(
                logits[n - 1], step=n, history=tokens[:n], prompt_lengths=start, **settings
            )
            for n in range(start, len(tokens))
        ]


def test_idle_rows_change_nothing(device):
    """They pad the steps that a GPU replays."""
    model, requests = ours_from(random_model("experts"), device), mixed_requests()[2:5]

    def state_after_a_decode(rows):
        engine = Engine(model, torch.float32, Limits(8))
        runner = engine.runner
        caches = [part.zero_() for cache in runner.caches for part in cache]
        for request in requests:
            engine.submit(request)
        engine.step()
        shape = batch.Shape(rows, rows, engine.scheduler.most_pages, has_penalties=True)
        buffer = batch.pack(engine.scheduler.next_step(), shape, blank_page=8)
        logits, _ = runner._compute(buffer.to(device), shape)
        rowfold.check()
        return logits[:3], runner.tokens[:-1], caches

    torch.testing.assert_close(state_after_a_decode(8), state_after_a_decode(3), atol=0, rtol=0)


def test_a_few_graphs_serve_every_batch(device):
    engine = Engine(ours_from(random_model("qwen3"), device), torch.float32, Limits(6, batch=6))
    sequences = [engine.submit(Request([5, 6], count)) for count in range(2, 8)]
    assert len(list(engine.stream(sequences[-1]))) == 7
    expected = [4, 3, 2, 1] if device == "cpu" else [6, 4, 2, 1]
    assert [shape.rows for shape in engine.runner.graphs] == expected


@pytest.mark.parametrize(
    "limits", [Limits(32, 2, 100), Limits(32, 8, 3), Limits(5, 8, 100)], ids=str
)
def test_requests_wait_their_turn_within_the_limits(limits):
    scheduler, seen = Scheduler(limits), {}
    sequences = [scheduler.add(request) for request in mixed_requests()]
    while chunks := scheduler.next_step():
        pages = [page for chunk in chunks for page in chunk.sequence.pages]
        assert len(set(pages)) == len(pages) <= limits.pages
        assert len(chunks) <= limits.batch
        assert sum(end - start for _, start, end in chunks) <= limits.step_tokens
        assert {*scheduler.running} <= {chunk.sequence for chunk in chunks}
        for sequence, start, end in chunks:
            seen.setdefault(sequence, []).extend(range(start, end))
    assert [*seen.items()] == [(each, [*range(each.request.length - 1)]) for each in sequences]


def test_a_request_joins_those_that_are_running():
    scheduler = Scheduler(Limits(8, step_tokens=10))
    first = scheduler.add(Request([1, 2], 9))
    scheduler.next_step()
    second = scheduler.add(Request(PROMPT[:12], 1))
    assert scheduler.next_step() == [(first, 2, 3), (second, 0, 9)]
    assert scheduler.next_step() == [(first, 3, 4), (second, 9, 12)]
    assert scheduler.next_step() == [(first, 4, 5)]
    with pytest.raises(ValueError, match="need 9 pages of 16, but the cache has 8"):
        scheduler.add(Request([1], 128))


def test_a_request_that_would_spoil_a_shared_step_is_refused():
    engine = Engine(ours_from(random_model("qwen3")), torch.float32, Limits(8))
    for token in (-1, SIZES["vocab_size"], 2.0):
        with pytest.raises(ValueError, match=f"tokens must be in range.* got {token}"):
            engine.submit(Request([1, token], 2))
    for name in ("seed", "top_k"):
        with pytest.raises(TypeError, match=f"{name} must be an integer, got 2.0"):
            Request([1], 2, Sampling(**{name: 2.0}))


@pytest.fixture(scope="module")
def real_model():
    try:
        return generate.load(REAL_MODEL, torch.float32)[0]
    except OSError as error:
        pytest.skip(f"cannot download {REAL_MODEL}: {error}")


def test_a_real_models_greedy_tokens_are_transformers(real_model):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    prompts = [tokenizer.encode(text) for text in ("The tides are caused by", "def fibonacci(n):")]
    requests = [Request(prompt, 32) for prompt in prompts]
    found = outputs(real_model, torch.float32, requests, Limits(8, step_tokens=4))
    for prompt, output in zip(prompts, found, strict=True):
        logits = theirs(torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1]
        assert len(output) == 32
        assert output == logits.argmax(1).tolist()


def assert_chunks_change_no_bit(model, dtype, length, sizes):
    request = Request(random.Random(0).choices(range(300), k=length), max_tokens=1)
    _, by_token = logits_by_length(model, dtype, request, 1)
    for size in sizes:
        _, logits = logits_by_length(model, dtype, request, size)
        assert [*logits] == [*range(size, length + 1, size)]
        assert all(torch.equal(logits[end], by_token[end]) for end in logits)


def test_a_real_models_logits_are_the_same_whole_in_chunks_and_token_by_token(real_model):
    assert_chunks_change_no_bit(real_model, torch.bfloat16, 72, (8, 72))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_long_prompts_logits_are_too(device, dtype):
    model = ours_from(random_model("qwen3").to(dtype), device)
    assert_chunks_change_no_bit(model, dtype, 600, (5, 100, 600))
