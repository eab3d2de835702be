"""Norms, rotations and caches whose offsets and slots pass 32 bits."""

import numpy as np
import pytest
import torch

import rowfold
from tests.norm import reference
from tests.rope.checks import frequencies
from tests.support.backends import require_gpu_memory
from tests.support.checks import assert_within
from tests.support.layers import BF16


def unwritten(device, count, dtype=torch.bfloat16):
    """On the CPU a page takes no memory until it is written."""
    if device == "cuda":
        require_gpu_memory(1 + (count * dtype.itemsize >> 30))
    return torch.empty(count, dtype=dtype, device=device)


def spread_out(device, axis, *shape):
    """Random bfloat16. Along `axis`, which has 3 entries, the last is 2^32 bytes from the first."""
    near = torch.randn(shape, generator=torch.Generator().manual_seed(axis)).bfloat16()
    strides = [*near.stride()]
    strides[axis] = 2**30
    return unwritten(device, 2**31 + near.numel()).as_strided(shape, strides).copy_(near)


def as_numpy(tensor):
    return tensor.float().cpu().numpy().astype(BF16)


def test_the_last_of_175000_rows_of_12288_is_right(gpu):
    """Row 174762 holds element 2^31."""
    x, out = unwritten(gpu, 2 * 175000 * 12288).view(2, 175000, 12288)
    weight = torch.randn(12288, dtype=torch.bfloat16, device=gpu)
    x.normal_()
    out.zero_()
    rowfold.rms_norm(x, weight, out=out)
    for rows in (np.s_[:2], np.s_[174761:174764], np.s_[-1:]):
        (expected,) = reference.rms_norm(as_numpy(x[rows]), as_numpy(weight), None, BF16)
        assert_within(as_numpy(out[rows]), expected, f"rows {rows}")


@pytest.mark.parametrize("axis", [0, 1], ids=["tokens", "heads"])
def test_heads_2_to_the_32_bytes_apart_are_normalised_and_turned(device, axis):
    x = spread_out(device, axis, 3, 3, 64)
    weight, inv_freq = x[0, 0].clone(), torch.tensor(frequencies(32), device=device)
    expected = rowfold.rope(rowfold.rms_norm(x.contiguous(), weight), 1000, inv_freq)
    rowfold.rope(rowfold.rms_norm(x, weight, out=x), 1000, inv_freq, out=x)
    assert torch.equal(x, expected)


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["pages", "rows", "heads"])
def test_a_cache_may_pass_2_to_the_32_bytes(device, axis):
    far = spread_out(device, axis, 3, 3, 3, 128)
    expected = far.contiguous()
    heads = torch.randn(2, 3, 128, dtype=torch.bfloat16, device=device)
    k, v, slots = heads[..., :64], heads[..., 64:], torch.tensor([8, 4], device=device)
    rowfold.kv_cache_write(k, v, far[..., :64], far[..., 64:], slots)
    expected[2, 2], expected[1, 1] = heads
    assert torch.equal(far, expected)

    caches = {"k_cache": far[..., :64], "v_cache": far[..., 64:]}
    rowfold.qkv_prepare(k, v, k, None, None, **caches, slots=7)
    expected[2, 1:] = heads.roll(64, -1)
    assert torch.equal(far, expected)


def test_a_slot_may_pass_2_to_the_32(device):
    memory = unwritten(device, 2**32 + 1024, torch.int8)
    memory[:8], memory[2**32 :] = 0, 0
    k, k_cache = (
        torch.tensor([[[1]], [[2]]], dtype=torch.int8, device=device),
        memory.view(-1, 1024, 1, 1),
    )
    v, v_cache = k.new_empty(2, 1, 0), k.new_empty(len(k_cache), 1024, 1, 0)
    rowfold.kv_cache_write(k, v, k_cache, v_cache, 2**32 + 1)
    rowfold.kv_cache_write(k, v, k_cache, v_cache, torch.tensor([2**32 + 5, 6], device=device))
    assert memory[2**32 : 2**32 + 8].tolist() == [0, 1, 2, 0, 0, 1, 0, 0]
    assert memory[:8].tolist() == [0, 0, 0, 0, 0, 0, 2, 0]
