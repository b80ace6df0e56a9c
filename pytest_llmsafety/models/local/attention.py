"""Runs tokens of many trees through the model's own layers at once.

The model sees one flat sequence with explicit positions, and no cache. Only attention looks across
tokens, and transformers lets us supply that function: ours keeps the keys and values on shelves.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from pytest_llmsafety.models.local.drafts import Draft
from pytest_llmsafety.models.local.trees import Query, Row

IMPLEMENTATION = "llmsafety_shelves"
ALIGNMENT = 64
"""Lengths are rounded up to this: kernels are built for each shape, and GPUs need aligned masks."""


class Span:
    """The queries of one attention call: some rows of one shelf, padded to a rectangle."""

    def __init__(self, rows: Sequence[tuple[Row, list[Query]]]) -> None:
        self.queries = [query for _, queries in rows for query in queries]
        self._shelf = rows[0][0].shelf
        row_of = np.array([row.index for row, queries in rows for _ in queries])
        column_of = np.array([column for _, queries in rows for column in range(len(queries))])
        self._rows = slice(row_of.min(), row_of.max() + 1)
        self._length = aligned(max(query.cell for query in self.queries) + 1)
        self._shape = (self._rows.stop - self._rows.start, int(column_of.max()) + 1)
        places = (row_of - self._rows.start) * self._shape[1] + column_of
        # Padding repeats the first query, so that no row of the mask is empty.
        sources = np.zeros(self._shape[0] * self._shape[1], np.int64)
        sources[places] = np.arange(len(places))
        self._indices = (row_of, np.array([query.cell for query in self.queries]), sources, places)
        self._on_device: dict[torch.device, list[Tensor]] = {}
        self._masks: dict[tuple[torch.device, int | None], Tensor] = {}

    @property
    def windows(self) -> set[int | None]:
        """The sliding windows that the layers asked for."""
        return {window or None for _, window in self._masks}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        """Take tensors shaped (tokens, heads, size), and return one."""
        if query.device not in self._on_device:
            self._on_device[query.device] = [_tensor(index, query) for index in self._indices]
        row_of, cells, sources, places = self._on_device[query.device]
        keys, values = self._shelf.layer(layer, key.transpose(0, 1), value.transpose(0, 1))
        keys[row_of, :, cells], values[row_of, :, cells] = key, value
        keys, values = keys[self._rows, :, : self._length], values[self._rows, :, : self._length]
        # Query heads that share a key head become extra queries of it, so no key is copied.
        (rows, width), heads, group = self._shape, key.shape[1], query.shape[1] // key.shape[1]
        grouped = query[sources].view(rows, width, heads, group, -1).transpose(1, 2).flatten(2, 3)
        mask = self._mask(query, group, window)
        mixed = scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
        mixed = mixed.unflatten(2, (width, group)).transpose(1, 2)
        return torch.index_select(mixed.reshape(rows * width, heads * group, -1), 0, places)

    def _mask(self, like: Tensor, group: int, window: int | None) -> Tensor:
        if (like.device, window) not in self._masks:
            facts = np.array([query[1:5] for query in self.queries], np.int32)[self._indices[2]]
            position, cell, branch, shared = _tensor(facts, like).T.reshape(4, *self._shape, 1)
            area = (self._rows, None, slice(self._length))
            cells = torch.arange(self._length, dtype=torch.int32, device=like.device)
            own = (_tensor(self._shelf.owner[area], like) == branch) & (cells < cell)
            seen = own | (cells < shared)
            if window:
                seen &= _tensor(self._shelf.position[area], like) > position - window
            seen |= cells == cell
            mask = like.new_zeros(seen.shape).masked_fill_(~seen, -torch.inf)
            self._masks[like.device, window] = mask.repeat_interleave(group, dim=1)[:, None]
        return self._masks[like.device, window]


_current: ContextVar[tuple[Sequence[Span], "count[int]"]] = ContextVar("pass")


def run_pass(model: Any, spans: Sequence[Span]) -> tuple[list[Draft], Tensor]:
    """Compute the spans' tokens. Return the drafts that wait for logits, and those logits."""
    queries = [query for span in spans for query in span.queries]
    waiting = {index: query.answers for index, query in enumerate(queries) if query.answers}
    reset = _current.set((spans, count()))
    try:
        output = model(
            input_ids=torch.tensor([[query.token for query in queries]], device=model.device),
            position_ids=torch.tensor([[query.position for query in queries]], device=model.device),
            # On the CPU, an index suits whichever GPU holds the last layer.
            logits_to_keep=torch.tensor(list(waiting) or [0]),
            use_cache=False,
        )
    finally:
        _current.reset(reset)
    return list(waiting.values()), output.logits[0, : len(waiting)]


def aligned(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


def _tensor(array: np.ndarray[Any, Any], like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like.device)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **unused: object,
) -> tuple[Tensor, None]:
    spans, layers = _current.get()
    layer, scale = next(layers), scaling or query.shape[-1] ** -0.5
    sizes = [len(span.queries) for span in spans]
    parts = [tensor[0].transpose(0, 1).split(sizes) for tensor in (query, key, value)]
    mixed = [
        span.attend(layer, queries, keys, values, scale, sliding_window)
        for span, queries, keys, values in zip(spans, *parts, strict=True)
    ]
    return torch.cat(mixed)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
