"""Attention over the slots of the prefix cache, plugged into Transformers' own layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from transformers import AttentionInterface

from unsettled.engines.embedded.cache import Slots
from unsettled.engines.embedded.packing import Span, pack


class Gather(NamedTuple):
    """A block, as indices of head-sized rows."""

    queries: torch.Tensor
    memory: torch.Tensor
    mask: torch.Tensor  # [family, query, key], added to the scores


class SlotAttention:
    """One step's attention. Its layout is worked out once and serves every layer."""

    def __init__(self, memory: torch.Tensor, spans: Sequence[Span], writes: Slots, fused: bool) -> None:
        """`memory` is [layer, key or value, head, slot, channel]."""
        self.memory, self.spans, self.fused = memory, spans, fused
        _, _, self.heads, slots, self.size = memory.shape
        self.planes = np.arange(2 * self.heads)[:, None] * slots
        self.writes = self._tensor((self.planes + writes).ravel())
        self.layouts: dict[int | None, tuple[list[Gather], torch.Tensor]] = {}

    def __call__(
        self,
        layer: int,
        query: torch.Tensor,  # [1, head, token, channel], like key and value
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        window: int | None,
        sinks: torch.Tensor | None,
    ) -> torch.Tensor:
        _, query_heads, tokens, size = query.shape
        memory = self.memory[layer].view(-1, size)
        memory.index_copy_(0, self.writes, torch.cat((key, value)).reshape(-1, size))
        if window not in self.layouts:
            self.layouts[window] = self._lay_out(window, query_heads, tokens)
        blocks, order = self.layouts[window]
        query, outputs = (query.transpose(1, 2) * scale).reshape(-1, size), []
        for block in blocks:
            shape = (self.heads, len(block.mask), -1, size)
            queries = query.index_select(0, block.queries).view(shape)
            keys, values = memory.index_select(0, block.memory).view(2, *shape)
            outputs.append(self._weigh(queries, keys, values, block.mask, sinks).reshape(-1, size))
        return torch.cat(outputs).index_select(0, order).view(1, tokens, query_heads, size)

    def _weigh(self, queries: Any, keys: Any, values: Any, mask: Any, sinks: Any) -> torch.Tensor:
        if sinks is not None:  # a sink takes its share of the softmax and adds nothing
            scores = (queries @ keys.mT).float().add_(mask)
            sink = sinks.view(self.heads, -1).repeat(1, queries.shape[2] * self.heads // len(sinks))
            total = torch.logaddexp(scores.logsumexp(-1, keepdim=True), sink.float()[:, None, :, None])
            return (scores - total).exp().to(values.dtype) @ values
        if self.fused:
            return functional.scaled_dot_product_attention(queries, keys, values, mask[None], scale=1.0)
        return (queries @ keys.mT).add_(mask).softmax(-1) @ values

    def _lay_out(
        self, window: int | None, query_heads: int, tokens: int
    ) -> tuple[list[Gather], torch.Tensor]:
        """The query heads that share a key head become further queries of it, so keys are never repeated."""
        blocks, sources = [], []
        within = np.arange(query_heads).reshape(self.heads, 1, 1, -1)
        for block in pack(self.spans, window):
            rows = (block.rows[..., None] * query_heads + within).ravel()  # negative for padding
            sources.append(rows)
            mask = torch.where(self._tensor(block.visible), 0.0, -torch.inf).to(self.memory.dtype)
            slots = self._tensor((self.planes + block.slots.ravel()).ravel())
            blocks.append(
                Gather(self._tensor(rows.clip(0)), slots, mask.repeat_interleave(within.shape[-1], 1))
            )
        return blocks, self._tensor(np.argsort(np.concatenate(sources))[-tokens * query_heads :])

    def _tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, device=self.memory.device)


def _attend(module: Any, query: Any, key: Any, value: Any, _mask: Any, **given: Any) -> tuple[Any, None]:
    options = given["scaling"], given.get("sliding_window"), given.get("s_aux")
    return given["slot_attention"](module.layer_idx, query, key, value, *options), None


AttentionInterface.register("slots", _attend)
