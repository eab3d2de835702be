"""The device's side of the engine: the cache, the model's step, and its graphs.

Nothing here makes the host wait, except a capture. Each token is kept on the device, in the same
slot as its keys and values, so a step reads what the last one sampled without the host's help.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

import rowfold
from rowfold.capture import Captured

from .batch import Batch, Shape, pack, unpack
from .request import Sequence
from .scheduler import PAGE_SIZE, Chunk, Limits

if TYPE_CHECKING:
    from rowfold.transformers import Model

#: A CPU's graph keeps all its activations, and with more rows Python's share of a step is small.
MOST_CPU_GRAPH_ROWS = 4


class Step(NamedTuple):
    """A step that has been launched. Row i is of chunk i."""

    chunks: list[Chunk]
    logits: Tensor  # The next launch may overwrite them.
    tokens: Tensor  # These are on the host, once `done` has happened.
    done: torch.cuda.Event


class Graph(NamedTuple):
    replay: Callable[[], None]
    buffer: Tensor  # its input
    results: tuple[Tensor, Tensor]


class Runner:
    def __init__(self, model: "Model", dtype: torch.dtype, limits: Limits) -> None:
        self.model, self.dtype, self.limits = model, dtype, limits
        self.device = model.norm.device
        self.is_on_gpu = self.device.type == "cuda"
        self.graphs: dict[Shape, Graph] = {}
        self.graph_memory = torch.cuda.graph_pool_handle() if self.is_on_gpu else None
        layer: Any = model.layers[0]
        shape = (2, limits.pages, PAGE_SIZE, layer.kv_heads, layer.dim)
        with torch.device(self.device):
            self.caches = [torch.empty(shape, dtype=dtype).unbind() for _ in model.layers]
            # Of the two extra pages, one stays blank to pad histories, and one has the slot -1.
            self.tokens = torch.full((limits.pages + 2, PAGE_SIZE), -1)

    @torch.no_grad()  # This spares each call a search for gradients.
    def launch(self, chunks: list[Chunk], width: int) -> Step:
        for sequence, start, _ in chunks:
            if start == 0:
                self._store_prompt(sequence)
        tokens, rows = sum(end - start for _, start, end in chunks), len(chunks)
        is_replayed = tokens == rows and (self.is_on_gpu or rows <= MOST_CPU_GRAPH_ROWS)
        if is_replayed and self.is_on_gpu:  # Idle rows pad it, so that a few graphs serve.
            tokens = rows = min(1 << (rows - 1).bit_length(), self.limits.batch)
        has_penalties = any(chunk.sequence.request.sampling.has_penalties for chunk in chunks)
        shape = Shape(tokens, rows, width, has_penalties)
        buffer = pack(chunks, shape, blank_page=self.limits.pages)
        if is_replayed:
            logits, sampled = self._replay(buffer, shape)
        else:
            logits, sampled = self._compute(self._upload(buffer), shape)
        done = torch.get_device_module(self.device).Event()
        step = Step(chunks, logits, sampled.to("cpu", non_blocking=True, copy=True), done)
        done.record()
        return step

    def _upload(self, array: Tensor) -> Tensor:
        """Only a copy from pinned memory is sure not to wait for the GPU."""
        return array.pin_memory().to(self.device, non_blocking=True) if self.is_on_gpu else array

    def _store_prompt(self, sequence: Sequence) -> None:
        """The rest of its pages get -1, which the penalties take for padding."""
        prompt = sequence.request.prompt
        padded = torch.tensor(prompt + [-1] * (len(sequence.slots) - len(prompt)))
        pages = self._upload(torch.tensor(sequence.pages))
        self.tokens.index_copy_(0, pages, self._upload(padded).view(-1, PAGE_SIZE))

    def _replay(self, buffer: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
        if shape not in self.graphs:
            self.graphs[shape] = self._capture(torch.empty_like(buffer, device=self.device), shape)
        replay, on_device, results = self.graphs[shape]
        on_device.copy_(buffer.pin_memory() if self.is_on_gpu else buffer, non_blocking=True)
        replay()
        return results

    def _capture(self, buffer: Tensor, shape: Shape) -> Graph:
        """Capturing runs nothing."""
        if not self.is_on_gpu:
            captured = Captured(lambda: self._compute(buffer, shape))
            return Graph(captured.replay, buffer, captured.result)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.graph_memory):
            results = self._compute(buffer, shape)
        return Graph(graph.replay, buffer, results)

    def _compute(self, buffer: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
        """Return each row's logits, and the token sampled from them."""
        batch = unpack(buffer, shape)
        logits = self._forward(batch, shape)
        penalties: dict[str, Any] = {}
        if shape.has_penalties:  # They choose a slower kernel, even where they change nothing.
            history = rowfold.gather_rows(self.tokens, batch.page_table).flatten(1)
            penalties = batch.penalties | {"history": history}
        sampled = rowfold.sample(logits, **batch.sampling, **penalties)
        self.tokens.put_(batch.next_slots, sampled)
        return logits, sampled

    def _forward(self, batch: Batch, shape: Shape) -> Any:
        def attend(cache: tuple[Tensor, ...], q: Tensor, *_: Tensor, **settings: Any) -> Any:
            # Offsets cost attention a second launch, so rows of one length go without them.
            is_ragged = 1 < shape.rows < len(q)
            return rowfold.attention(
                q if is_ragged else q.view(shape.rows, -1, *q.shape[1:]),
                *cache,
                q_offsets=batch.q_offsets if is_ragged else None,
                kv_lengths=batch.lengths,
                page_table=batch.page_table,
                **settings,
            )

        model, last_layer = self.model, self.model.layers[-1]
        x = model.embed(rowfold.gather_rows(self.tokens.view(-1), batch.slots), self.dtype)
        for layer, cache in zip(model.layers, self.caches, strict=True):
            is_cut = layer is last_layer and shape.tokens > shape.rows
            x = layer(
                x, batch.positions, model.inv_freq, partial(attend, cache),
                k_cache=cache[0], v_cache=cache[1], slots=batch.slots,
                wanted=batch.last_tokens if is_cut else None,
            )  # fmt: skip
        return model.logits(x)
