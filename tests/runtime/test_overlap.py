"""Outputs that share memory with other arguments, in eager and in compiled calls."""

import numpy as np
import pytest
import torch

import rowfold


def rows(device, *shape):
    return torch.arange(1.0, np.prod(shape) + 1, device=device).reshape(shape)


def ids(like, *numbers):
    return torch.tensor(numbers, device=like.device)


def as_cache(x):
    return x.view(1, -1, 1, x.shape[-1])


#: Steps on one [6, 2] matrix, what each is refused with, and the rows that it was meant to leave.
OVERLAPS = {
    "broadcast": (
        lambda x: rowfold.add(x, x[1], out=x),
        "add: out must have its own memory or the input's very layout, got an overlap with b",
        lambda x: x + x[1],
    ),
    "shifted": (
        lambda x: rowfold.add(x[:-1], 1, out=x[1:]),
        "add: out must .* an overlap with a",
        lambda x: torch.cat([x[:1], x[:-1] + 1]),
    ),
    "gather": (
        lambda x: rowfold.gather_rows(x, ids(x, 0, 1, 2, 3, 4), out=x[1:]),
        "gather_rows: out must have its own memory, got an overlap with table",
        lambda x: x[[0, 0, 1, 2, 3, 4]],
    ),
    "cache": (
        lambda x: rowfold.kv_cache_write(
            x[1:4, None], x[1:4, None] * 2, as_cache(x), as_cache(x * 2), 2
        ),
        "kv_cache_write: k_cache must have its own memory, got an overlap with k",
        lambda x: x[[0, 1, 1, 2, 3, 5]],
    ),
    "source": (
        lambda x: rowfold.copy_blocks([x[:2]], [x[1:3]]),
        r"copy_blocks: destinations\[0\] must .* an overlap with sources\[0\]",
        lambda x: x[[0, 0, 1, 3, 4, 5]],
    ),
    "one destination twice": (
        lambda x: rowfold.copy_blocks([x[0] * 2, x[1] * 2], [x[2], x[2]]),
        r"copy_blocks: destinations\[1\] must .* an overlap with destinations\[0\]",
        None,
    ),
    "two outputs": (
        lambda x: rowfold.rms_norm(x[1:] * 2, residual=x[1:] * 3, out=(x[1:], x[:-1])),
        "rms_norm: out must have its own memory, got an overlap with residual_out",
        None,
    ),
    "itself": (
        lambda x: rowfold.add(x * 2, 1, out=x.as_strided((6, 2), (1, 1))),
        r"add: out is written, so it must not overlap itself, got shape \[6, 2\] with strides",
        None,
    ),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_an_overlap_is_refused_and_nothing_is_written(device, name):
    step, message, _ = OVERLAPS[name]
    x = rows(device, 6, 2)
    with pytest.raises(ValueError, match=f"^{message}"):
        step(x)
    assert torch.equal(x, rows(device, 6, 2))


@pytest.mark.parametrize("name", OVERLAPS)
def test_a_compiled_overlap_is_refused_or_reads_the_inputs_as_they_were(name):
    step, message, meant = OVERLAPS[name]
    x = rows("cpu", 6, 2)
    torch.compiler.reset()
    try:
        torch.compile(step, fullgraph=True, backend="aot_eager")(x)
    except ValueError as error:
        assert error.args[0].startswith(message.partition(" must")[0].replace("\\", ""))  # noqa: PT017
        assert torch.equal(x, rows("cpu", 6, 2))
    else:
        assert torch.equal(x, meant(rows("cpu", 6, 2)))


def test_one_half_of_each_row_may_be_written_from_the_other(device):
    x = rows(device, 5, 8)
    expected = torch.cat([x[:, :4], x[:, :4] + 1], 1)
    rowfold.add(x[:, :4], 1, out=x[:, 4:])
    assert torch.equal(x, expected)


def test_a_caches_interleaved_halves_are_written_together(device):
    k, cache = rows(device, 4, 2, 3), torch.zeros(2, 2, 2, 2, 3, device=device)
    rowfold.kv_cache_write(k, -k, cache[:, 0], cache[:, 1], 0)
    assert torch.equal(cache.transpose(0, 1).flatten(1, 2), torch.stack([k, -k]))


def test_pages_move_within_a_cache_of_many_layers(device):
    cache = rows(device, 3, 600, 4)
    expected = cache[:, :300].repeat(1, 2, 1)
    pages = cache.unbind(1)
    rowfold.copy_blocks(pages[:300], pages[300:])
    assert torch.equal(cache, expected)
