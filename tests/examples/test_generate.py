"""examples/generate.py and its engine, against Transformers and against themselves."""

import json
import random
import re
import runpy
import shutil
import sys

import pytest
import torch

transformers = pytest.importorskip("transformers")

import rowfold  # noqa: E402
from examples import generate  # noqa: E402
from examples.engine import Engine, Limits, Request, Sampling, batch, pages_for  # noqa: E402
from examples.engine.scheduler import Scheduler  # noqa: E402
from rowfold.transformers import Model  # noqa: E402

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "vocab_size": 300,
    "hidden_size": 192,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.1,
    "eos_token_id": None,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
KINDS = {
    "qwen3": ("qwen3", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA_3}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "experts": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    ),
    "biased": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0},
        },
    ),
}
PROMPT = list(range(3, 40))


def random_model(kind):
    """Its norms and biases are random too."""
    torch.manual_seed(0)
    model_type, settings = KINDS[kind]
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.add_(0.2 * torch.randn_like(weight))
    return model


def greedy_tokens(model, prompt, count):
    found = model.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=count, eos_token_id=None
    )
    return found[0, len(prompt) :].tolist()


def ours_from(theirs, device="cpu", quantize=None):
    return Model(theirs, quantize).to(device)


def logits_by_length(model, dtype, request, step_tokens):
    """Return the request's tokens, and the logits that follow each of its chunks."""
    engine = Engine(model, dtype, Limits(pages_for(request), step_tokens=step_tokens))
    sequence, logits = engine.submit(request), {}
    engine.step()
    while engine.in_flight:
        logits[engine.in_flight.chunks[0].end] = engine.in_flight.logits[0].to("cpu", copy=True)
        engine.step()
    return request.prompt + sequence.output, logits


def some_logits(model, dtype):
    """Return the input of a short generation, some of its positions, and their logits."""
    tokens, logits = logits_by_length(model, dtype, Request(PROMPT, 12), step_tokens=20)
    return (
        torch.tensor([tokens]),
        [length - 1 for length in logits],
        torch.stack([*logits.values()]),
    )


def outputs(model, dtype, requests, limits, stops=(), gap=0):
    """The requests arrive `gap` steps apart."""
    engine, sequences = Engine(model, dtype, limits, stops), []
    for request in requests:
        sequences.append(engine.submit(request))
        for _ in range(gap):
            engine.step()
    found = [list(engine.stream(sequence)) for sequence in sequences]
    assert sorted(engine.scheduler.free_pages) == list(range(limits.pages))
    rowfold.check()
    return found


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A Qwen3 in several files, whose words are numbers."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("checkpoint")
    model = random_model("qwen3")
    model.save_pretrained(folder, max_shard_size="1MB")
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(SIZES["vocab_size"])}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "1 {{ messages[0].content }}{% if add_generation_prompt %} 2{% endif %}"
    (folder / "chat_template.jinja").write_text(template)
    return folder, model


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["generate.py", *map(str, arguments)])
        capsys.readouterr()
        generate.main()
        return capsys.readouterr()

    return run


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


def test_a_request_that_would_spoil_a_shared_step_is_refused(checkpoint):
    engine = Engine(ours_from(checkpoint[1]), torch.float32, Limits(8))
    for token in (-1, checkpoint[1].config.vocab_size, 2.0):
        with pytest.raises(ValueError, match=f"tokens must be in range.* got {token}"):
            engine.submit(Request([1, token], 2))
    for name in ("seed", "top_k"):
        with pytest.raises(TypeError, match=f"{name} must be an integer, got 2.0"):
            Request([1], 2, Sampling(**{name: 2.0}))


def test_the_command_streams_the_greedy_text(run, checkpoint, device):
    folder, model = checkpoint
    options = ("--max-tokens", 30, "--device", device, "--dtype", "float32")
    printed = run(folder, "--prompt", "5 6 7", *options)
    assert list(map(int, printed.out.split())) == [5, 6, 7, *greedy_tokens(model, [5, 6, 7], 30)]
    assert re.search(r"[\d.]+ tokens a second\n$", printed.err)


def test_a_seed_decides_the_sampled_text(run, checkpoint, device):
    def sampled(seed, where=device):
        options = ("--temperature", 2, "--top-p", 0.9, "--max-tokens", 12, "--dtype", "float32")
        return run(checkpoint[0], "--prompt", "5", "--seed", seed, "--device", where, *options).out

    assert sampled(1) == sampled(1, "cpu") != sampled(2)
    assert len(set(sampled(1).split())) > 6


def test_the_script_runs_from_any_folder(checkpoint, root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(root)])
    for name in [name for name in sys.modules if name.partition(".")[0] == "examples"]:
        monkeypatch.delitem(sys.modules, name)
    options = ["--prompt", "5", "--max-tokens", "2", "--device", "cpu"]
    monkeypatch.setattr(sys, "argv", ["generate.py", str(checkpoint[0]), *options])
    runpy.run_path(str(root / "examples/generate.py"), run_name="__main__")
    assert [*map(int, capsys.readouterr().out.split())] == [
        5,
        *greedy_tokens(checkpoint[1], [5], 2),
    ]


def test_several_prompts_give_their_own_texts_in_order(run, checkpoint, device, tmp_path):
    common = (checkpoint[0], "--device", device, "--temperature", 1, "--max-tokens", 6)
    first = run(*common, "--prompt", "5 6 7", "--seed", 1).out
    second = run(*common, "--prompt", "8", "--seed", 2).out
    seeds, both = ("--seed", 1, "--seed", 2), f"==> 1 <==\n{first}==> 2 <==\n{second}"
    assert run(*common, "--prompt", "5 6 7", "--prompt", "8", *seeds).out == both
    (tmp_path / "a.txt").write_text("5 6 7\n\n8\n", "utf-8-sig")  # with a byte order mark
    assert run(*common, "--prompts", tmp_path / "a.txt", *seeds, "--pages", 1).out == both

    lines = '{"prompt": "5 6 7", "seed": 1}\n{"prompt": "8", "max_tokens": 2}\n'
    (tmp_path / "a.jsonl").write_text(lines)
    printed = run(*common, "--prompts", tmp_path / "a.jsonl", "--seed", 2, "--json").out
    assert [*map(json.loads, printed.splitlines())] == [
        {"text": first.strip(), "tokens": 6, "finish_reason": "length"},
        {"text": " ".join(second.split()[:3]), "tokens": 2, "finish_reason": "length"},
    ]


def test_a_chat_prints_the_answer_to_the_templates_prompt(run, checkpoint):
    expected = greedy_tokens(checkpoint[1], [1, 5, 6, 2], 8)
    assert printed_tokens(run, checkpoint[0], [5, 6], "--chat") == expected


def test_quantised_text_is_that_of_the_rounded_weights(run, checkpoint):
    rounded = random_model("qwen3")
    for weight in rounded.parameters():
        if weight.ndim == 2:
            weight.copy_(rowfold.quantize(weight, "int4").dequantize())
    found = printed_tokens(run, checkpoint[0], PROMPT, "--quantize", "int4")[len(PROMPT) :]
    assert found == greedy_tokens(rounded, PROMPT, 8) != greedy_tokens(checkpoint[1], PROMPT, 8)


@pytest.fixture
def folder(checkpoint, tmp_path):
    """A copy of the checkpoint, to alter."""
    return shutil.copytree(checkpoint[0], tmp_path / "copy")


def amend(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def printed_tokens(run, folder, prompt, *more):
    options = ("--max-tokens", 8, "--device", "cpu", *more)
    return [*map(int, run(folder, "--prompt", " ".join(map(str, prompt)), *options).out.split())]


def test_it_stops_at_an_end_token(run, checkpoint, folder):
    tokens = greedy_tokens(checkpoint[1], [5], 8)
    amend(folder / "generation_config.json", eos_token_id=[1, tokens[-1]])
    assert printed_tokens(run, folder, [5]) == [5, *tokens[: tokens.index(tokens[-1])]]


def test_logits_that_are_not_numbers_end_only_their_request(run, folder, capsys):
    model = random_model("llama3")
    model.model.embed_tokens.weight[9] = torch.nan
    model.save_pretrained(folder)
    options = ("--max-tokens", 3, "--device", "cpu", "--json")
    with pytest.raises(SystemExit, match="logits that are not numbers"):
        run(folder, "--prompt", "9", "--prompt", "5", *options)
    results = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(each["tokens"], each["finish_reason"]) for each in results] == [
        (0, "nan"),
        (3, "length"),
    ]


@pytest.mark.parametrize("setting", ["padding", "truncation"])
def test_padding_or_truncation_saved_in_the_tokenizer_is_off(run, checkpoint, folder, setting):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(length=64) if setting == "padding" else tokenizer.enable_truncation(2)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert printed_tokens(run, folder, PROMPT) == PROMPT + greedy_tokens(checkpoint[1], PROMPT, 8)


def test_the_tokenizers_first_token_is_added(run, checkpoint, folder):
    from tokenizers import Tokenizer, processors

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("1 $A", special_tokens=[("1", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert printed_tokens(run, folder, [5]) == [1, 5, *greedy_tokens(checkpoint[1], [1, 5], 8)]


def assert_loads_as(folder, expected):
    ours, _ = generate.load(str(folder), torch.float32)
    tokens, positions, logits = some_logits(ours, torch.float32)
    torch.testing.assert_close(logits, expected(tokens).logits[0, positions], atol=1e-4, rtol=0)
    return ours


def test_rope_scaling_applies_beside_rope_parameters(folder):
    amend(folder / "config.json", rope_scaling={"rope_type": "linear", "factor": 4.0})
    assert "rope_parameters" in (folder / "config.json").read_text()
    scaled = random_model("qwen3")
    scaled.model.rotary_emb.inv_freq /= 4
    assert_loads_as(folder, scaled)


def test_a_stored_head_is_used_though_the_config_ties_it(tmp_path):
    untied = random_model("llama3")
    untied.save_pretrained(tmp_path)
    amend(tmp_path / "config.json", tie_word_embeddings=True)
    assert_loads_as(tmp_path, untied)


@pytest.mark.parametrize(("stored", "named"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_weights_keep_their_type_whatever_the_config_names(tmp_path, stored, named):
    model = random_model("qwen3")
    for weight in model.parameters():
        weight.data = weight.to(getattr(torch, stored))
    model.save_pretrained(tmp_path)
    amend(tmp_path / "config.json", dtype=named)
    ours = assert_loads_as(tmp_path, model.float())
    assert ours.head is ours.embedding
    assert ours.head.weight.dtype == getattr(torch, stored)


def test_a_missing_weight_is_refused_by_name(folder):
    amend(folder / "config.json", tie_word_embeddings=False)
    with pytest.raises(ValueError, match=r"it has no weight lm_head\.weight"):
        generate.load(str(folder), torch.float32)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gpt2"}, "model_type must be llama or "),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type must be default or "),
        ({"quantization_config": {"bits": 4}}, "quantization_config must be None"),
        ({}, "model.safetensors"),
    ],
)
def test_a_model_that_it_cannot_run_is_refused_by_name(
    run, checkpoint, tmp_path, capsys, change, words
):
    shutil.copy(checkpoint[0] / "tokenizer.json", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | change))
    with pytest.raises(SystemExit):
        run(tmp_path, "--prompt", "5")
    message = capsys.readouterr().err
    assert f"cannot run {tmp_path}" in message
    assert words in message


@pytest.fixture
def refusal(run, checkpoint, tmp_path, capsys):
    """Its folder has no weights, so a refusal that names something else came before the loading."""
    shutil.copy(checkpoint[0] / "tokenizer.json", tmp_path)

    def refusal(*options):
        with pytest.raises(SystemExit):
            run(tmp_path, *options)
        return capsys.readouterr().err

    return refusal


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--prompt", ""), "request 2: prompt must have at least one token"),
        (("--max-tokens", 0), "max_tokens must"),
        (("--top-p", -1), "top_p must"),
        (("--repetition-penalty", 0), "repetition_penalty must"),
        (("--seed", 1, "--seed", 2), "--seed must"),
        (("--batch", 0), "batch must"),
        (("--pages", 8), "request 1: a prompt of 1 tokens and 128 more need 9 pages"),
        (("--chat",), "chat_template"),
    ],
)
def test_a_bad_option_is_named(refusal, options, words):
    assert words in refusal("--prompt", "5", *options)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "must have a prompt, got none"),
        ('{"prompt": "5"}\n5 6', "request 2: Extra data"),
        ('["5"]', 'an object with a string as its "prompt"'),
        ('{"prompt": "5", "heat": 1}', "presence_penalty, got heat"),
        ('{"prompt": "5", "top_p": null}', "top_p must be a number"),
        ('{"prompt": "5", "seed": 1.5}', "seed must"),
    ],
)
def test_a_bad_file_of_prompts_is_named(refusal, tmp_path, text, words):
    (tmp_path / "prompts.jsonl").write_text(text)
    assert words in refusal("--prompts", tmp_path / "prompts.jsonl")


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
