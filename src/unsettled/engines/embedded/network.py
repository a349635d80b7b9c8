"""A Transformers model whose attention reads and writes the slots of the prefix cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from unsettled.engines.embedded.cache import ROOT, Slots
from unsettled.engines.embedded.packing import Span, pack
from unsettled.engines.settings import ModelProfile, TransformersSettings
from unsettled.errors import InputError

# Each is tested against its plain forward pass. Others may keep state outside attention.
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gpt_oss")
CPU_CACHE_GB = 2
GPU_CACHE_SHARE = 0.6  # of the memory that the weights leave


class Network:
    def __init__(
        self, settings: TransformersSettings, model: ModelProfile, gpus: tuple[int, ...] | None
    ) -> None:
        self.device = _device(settings, gpus)
        self.dtype = _dtype(settings, self.device)
        self.model = _load(model, self.dtype).to(self.device).eval()
        if self.device.type == "cpu" and _has_packed_linear(self.dtype):
            _pack_linears(self.model)
        config = self.model.config
        self.vocabulary: int = config.vocab_size
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        per_slot = (2, config.num_key_value_heads, head_size)
        slot_bytes = config.num_hidden_layers * int(np.prod(per_slot)) * self.dtype.itemsize
        self.capacity = max(int(_cache_bytes(settings, self.device) // slot_bytes), model.context_tokens)
        self.capacity = min(self.capacity, 64 * model.context_tokens)
        # [layer, slot, key or value, head, channel]. On a CPU, a slot takes memory only once it is written.
        self.memory = torch.empty(
            (config.num_hidden_layers, self.capacity + 1, *per_slot), dtype=self.dtype, device=self.device
        )
        self.memory[:, ROOT] = 0

    @torch.inference_mode()
    def logits(
        self, tokens: list[int], spans: Sequence[Span], writes: Slots, rows: list[int]
    ) -> torch.Tensor:
        """Run `tokens`, storing each in its slot of `writes`. Only `rows` pay for the output layer."""
        positions = np.concatenate([np.arange(len(s.path) - s.queries, len(s.path)) for s in spans])
        hidden = self.model.base_model(
            input_ids=torch.tensor([tokens], device=self.device),
            position_ids=torch.as_tensor(positions[None], device=self.device),
            use_cache=False,
            slot_attention=SlotAttention(self.memory, spans, writes),
        ).last_hidden_state[0]
        return self.model.lm_head(hidden[rows]).float() if rows else hidden.new_empty((0, self.vocabulary))


class SlotAttention:
    """One step's attention. The layout is worked out once and serves every layer."""

    def __init__(self, memory: torch.Tensor, spans: Sequence[Span], writes: Slots) -> None:
        self.memory, self.spans = memory, spans
        self.writes = torch.as_tensor(writes, device=memory.device)
        self.layouts: dict[int | None, tuple[list[tuple[torch.Tensor, ...]], torch.Tensor]] = {}

    def __call__(
        self,
        layer: int,
        query: torch.Tensor,  # [token, head, channel], like key and value
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        window: int | None,
        sinks: torch.Tensor | None,
    ) -> torch.Tensor:
        memory = self.memory[layer]
        memory.index_copy_(0, self.writes, torch.stack((key, value), 1))
        _, kv_heads, size = key.shape
        repeats = query.shape[1] // kv_heads
        if window not in self.layouts:
            self.layouts[window] = self._lay_out(window, kv_heads, repeats)
        blocks, order = self.layouts[window]
        query, outputs = query.reshape(-1, size), []
        for heads, slots, mask in blocks:
            families = len(mask)
            queries = query.index_select(0, heads).view(families, kv_heads, -1, size)
            keys, values = (
                memory.index_select(0, slots).view(families, -1, 2, kv_heads, size).permute(2, 0, 3, 1, 4)
            )
            if sinks is None:
                output = functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
            else:  # a sink takes its share of the softmax and adds nothing
                scores = queries.float() @ keys.float().mT * scale + mask
                sink = sinks.float().view(kv_heads, repeats).repeat(1, queries.shape[2] // repeats)[..., None]
                total = torch.logaddexp(scores.logsumexp(-1, keepdim=True), sink)
                output = (scores - total).exp().to(values.dtype) @ values
            outputs.append(output.reshape(-1, size))
        return torch.cat(outputs).index_select(0, order).view(1, len(key), -1, size)

    def _lay_out(self, window: int | None, kv_heads: int, repeats: int) -> tuple[list[Any], torch.Tensor]:
        """The query heads that share a key head become further queries of it, so keys are never repeated."""
        device, blocks, sources = self.memory.device, [], []
        within = np.arange(kv_heads * repeats).reshape(kv_heads, 1, repeats)
        for block in pack(self.spans, window):
            heads = (block.rows[:, None, :, None] * within.size + within).ravel()  # negative for padding
            sources.append(heads)
            visible = torch.as_tensor(block.visible, device=device)
            mask = torch.where(visible, 0.0, -torch.inf).to(self.memory.dtype).repeat_interleave(repeats, 1)
            indices = (torch.as_tensor(x, device=device) for x in (heads.clip(0), block.slots.ravel()))
            blocks.append((*indices, mask[:, None]))
        order = np.argsort(np.concatenate(sources))[-len(self.writes) * within.size :]
        return blocks, torch.as_tensor(order, device=device)


def _attend(module: Any, query: Any, key: Any, value: Any, _mask: Any, **given: Any) -> tuple[Any, None]:
    by_token = (states[0].transpose(0, 1) for states in (query, key, value))
    options = given["scaling"], given.get("sliding_window"), given.get("s_aux")
    return given["slot_attention"](module.layer_idx, *by_token, *options), None


AttentionInterface.register("slots", _attend)


class PackedLinear(torch.nn.Module):
    """Weights laid out once for oneDNN. A plain Linear on a CPU does that again at every step."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self.offset = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self.packed, self.offset, "none", [], "")


def _has_packed_linear(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported())


def _pack_linears(module: torch.nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is torch.nn.Linear:
            setattr(module, name, PackedLinear(child))
        else:
            _pack_linears(child)


def _load(model: ModelProfile, dtype: torch.dtype) -> Any:
    transformers_logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(model.id, revision=model.revision)
        rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        if config.model_type not in ARCHITECTURES or rope in ("dynamic", "longrope"):
            raise InputError(
                f"engine=transformers runs {', '.join(ARCHITECTURES)} models whose positions do not depend on "
                f"the length; {model.id} is {config.model_type} with rope_type {rope}. Use engine=vllm."
            )
        if config.max_position_embeddings < model.context_tokens:
            raise InputError(
                f"{model.id} has {config.max_position_embeddings:,} positions, fewer than its profile's "
                f"context_tokens ({model.context_tokens:,}). Lower context_tokens."
            )
        return AutoModelForCausalLM.from_pretrained(
            model.id, revision=model.revision, dtype=dtype, attn_implementation="slots"
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {model.id}: {str(error).splitlines()[0]}") from error


def _device(settings: TransformersSettings, gpus: tuple[int, ...] | None) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError("engine.device=cuda, but torch sees no GPU. Install a CUDA build, or use the CPU.")
    on_gpu = settings.device != "cpu" and gpus != () and torch.cuda.is_available()
    return torch.device("cuda", gpus[0] if gpus else 0) if on_gpu else torch.device("cpu")


def _dtype(settings: TransformersSettings, device: torch.device) -> torch.dtype:
    if settings.dtype != "auto":
        return getattr(torch, settings.dtype)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if _has_packed_linear(torch.bfloat16) else torch.float32


def _cache_bytes(settings: TransformersSettings, device: torch.device) -> float:
    if settings.cache_gb is None and device.type == "cuda":
        return GPU_CACHE_SHARE * torch.cuda.mem_get_info(device)[0]
    return (settings.cache_gb or CPU_CACHE_GB) * 2**30
