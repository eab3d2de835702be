"""Norms, rotations and cache writes in CUDA graphs, and their launches and faults."""

import pytest
import torch

import rowfold
from tests.rope.checks import frequencies
from tests.support.gpu_checks import on_gpu, replay_of

pytestmark = pytest.mark.usefixtures("gpu")

DIM, SLOTS = 128, 64


def random(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


class Layer:
    """What precedes one attention. The caches start with random rows, which must survive."""

    def __init__(self, tokens):
        torch.manual_seed(tokens)
        self.fused = random(tokens, 8 + 2 + 2, DIM)
        self.q, self.k, self.v = self.fused.split([8, 2, 2], dim=1)
        self.weights = {"q_weight": random(DIM), "k_weight": random(DIM)}
        self.inv_freq = on_gpu(frequencies(DIM // 2))
        self.caches = random(2, SLOTS // 16, 16, 2, DIM)
        self.expected = self.caches.clone()

    def prepare(self, positions, slots, **options):
        caches = {"k_cache": self.caches[0], "v_cache": self.caches[1], "slots": slots}
        heads = self.q, self.k, self.v
        options |= self.weights | caches
        return rowfold.qkv_prepare(*heads, positions, self.inv_freq, **options)

    def prepare_in_steps(self, positions, slots):
        q_out, k_out = self.turned(positions)
        rowfold.kv_cache_write(k_out, self.v, *self.caches, slots)
        return q_out, k_out

    def turned(self, positions):
        normed = map(rowfold.rms_norm, (self.q, self.k), self.weights.values())
        return [rowfold.rope(heads, positions, self.inv_freq) for heads in normed]

    def assert_prepared(self, found, positions, slots):
        """The rows in `slots`, a list, are new, and no others. The steps round once more."""
        for heads, expected in zip(found, self.turned(positions), strict=True):
            torch.testing.assert_close(heads, expected, rtol=2**-6, atol=2**-3)
        rows = self.expected.view(2, SLOTS, 2, DIM)
        for token, slot in enumerate(slots):
            if slot >= 0:
                rows[0, slot], rows[1, slot] = found[1][token], self.v[token]
        assert torch.equal(self.caches, self.expected)


each_way = pytest.mark.parametrize("way", [Layer.prepare, Layer.prepare_in_steps])


@each_way
def test_a_graph_replayed_with_new_positions_and_slots_writes_just_the_new_rows(way):
    layer, positions, slots = Layer(3), on_gpu([0, 1, 2]), on_gpu([0, 1, 2]).int()
    replay, found = replay_of(way, layer, positions, slots)
    for new_positions, new_slots in [
        ([7, 900, 31], [63, 15, 16]),
        ([10**6, 0, 5], [-1, 40, 3]),
        ([8, 901, 32], [-1, -1, -1]),
    ]:
        layer.fused.normal_()
        positions.copy_(on_gpu(new_positions))
        slots.copy_(on_gpu(new_slots))
        replay()
        layer.assert_prepared(found, on_gpu(new_positions), new_slots)


@each_way
@pytest.mark.parametrize("tokens", [1, 3])
def test_a_graph_advances_its_own_position_on_the_device(way, tokens):
    layer, position = Layer(tokens), on_gpu(13)

    def decode():
        found = way(layer, position, position)
        rowfold.add(position, tokens, out=position)
        return found

    replay, found = replay_of(decode)
    for first in range(13, 13 + 5 * tokens, tokens):
        layer.fused.normal_()
        replay()
        layer.assert_prepared(found, first, [*range(first, first + tokens)])
    assert position.item() == 13 + 5 * tokens


def test_each_call_sees_all_that_the_last_one_wrote():
    """With dependent launch, each starts before the last has ended."""
    layer, residual = Layer(4), random(4, 12, DIM)

    def chain(wait):
        x, total, position = (
            layer.fused.clone(),
            residual.clone(),
            layer.fused.new_zeros((), dtype=torch.int64),
        )
        caches = torch.zeros_like(layer.caches)
        for _ in range(8):
            rowfold.rms_norm(x, layer.weights["q_weight"], residual=total, out=(x, total))
            wait()
            rowfold.add(position, 4, out=position)
            wait()
            rowfold.rope(x, position, layer.inv_freq, out=x)
            wait()
            rowfold.kv_cache_write(x[:, 8:10], x[:, 10:], *caches, position)
            wait()
        return x, total, caches

    replay, found = replay_of(chain, lambda: None)
    for _ in range(5):
        layer.fused.normal_()
        replay()
        for array, expected in zip(found, chain(torch.cuda.synchronize), strict=True):
            assert torch.equal(array, expected)


def test_a_replay_skips_and_reports_a_bad_slot_and_the_next_is_sound():
    layer, slots = Layer(3), on_gpu([0, 1, 2])
    replay, found = replay_of(layer.prepare, 5, slots)
    slots[1] = SLOTS
    replay()
    with pytest.raises(ValueError, match=rf"^qkv_prepare: slots must .* got {SLOTS} at position 1"):
        rowfold.check()
    layer.assert_prepared(found, 5, [0, -1, 2])
    slots[1] = 9
    replay()
    rowfold.check()
    layer.assert_prepared(found, 5, [0, 9, 2])


def test_an_uncollected_fault_raises_at_the_next_call():
    layer = Layer(2)
    rowfold.kv_cache_write(layer.k, layer.v, *layer.caches, on_gpu([0, -7]))
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match=r"kv_cache_write: slots must .* got -7 at position 1"):
        rowfold.kv_cache_write(layer.k, layer.v, *layer.caches, 0)
    rowfold.check()


@pytest.mark.parametrize("tokens", [1, SLOTS])
def test_each_call_is_one_launch_without_a_workspace(tokens):
    layer, slots = Layer(tokens), torch.arange(tokens, device="cuda")
    plans = [
        rowfold.plan(layer.prepare, slots, slots, k_scale=0.5),
        rowfold.plan(rowfold.rms_norm, layer.q, random(DIM), residual=random(tokens, 8, DIM)),
        rowfold.plan(rowfold.rope, layer.q, slots, layer.inv_freq),
        rowfold.plan(rowfold.kv_cache_write, layer.k, layer.v, *layer.caches, slots),
    ]
    assert [(plan.launches, plan.workspace_bytes) for plan in plans] == [(1, 0)] * 4


@pytest.mark.parametrize("name", ["positions", "slots"])
def test_index_arrays_on_the_host_are_refused(name):
    given = {"positions": 0, "slots": 0, name: torch.arange(2)}
    with pytest.raises(ValueError, match=f"^qkv_prepare: {name} must be on cuda:0 like q, got cpu"):
        Layer(2).prepare(**given)
