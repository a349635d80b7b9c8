"""A Transformers model whose attention reads and writes the slots of the prefix cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from unsettled.engines.embedded.attention import SlotAttention
from unsettled.engines.embedded.cache import ROOT, Slots
from unsettled.engines.embedded.packing import Span
from unsettled.engines.hub import pretrained
from unsettled.engines.settings import ModelProfile, TransformersSettings
from unsettled.errors import InputError

# Each is tested against its plain forward pass. Others may keep state outside attention.
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gpt_oss")
CPU_CACHE_GB = 2
GPU_CACHE_SHARE = 0.6  # of the memory that the weights leave
PROBE_SLOTS = 1024  # of the cache, which long requests leave free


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
        layers, heads = config.num_hidden_layers, config.num_key_value_heads
        slot_bytes = layers * 2 * heads * head_size * self.dtype.itemsize
        slots = int(_cache_bytes(settings, self.device) // slot_bytes)
        self.capacity = max(slots, model.context_tokens + PROBE_SLOTS)
        # On a CPU, a slot takes memory only once it is written.
        self.memory = torch.empty(
            (layers, 2, heads, self.capacity + 1, head_size), dtype=self.dtype, device=self.device
        )
        self.memory[..., ROOT, :] = 0
        # In bfloat16 on a CPU, two matrix products take half the time of the fused kernel, but round the
        # scores, as eager attention does. The biased keys of Qwen2 make its scores too large for that.
        rounds_well = config.model_type != "qwen2"
        self.fused = not (self.device.type == "cpu" and self.dtype == torch.bfloat16 and rounds_well)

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
            slot_attention=SlotAttention(self.memory, spans, writes, self.fused),
        ).last_hidden_state[0]
        return self.model.lm_head(hidden[rows]).float() if rows else hidden.new_empty((0, self.vocabulary))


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
        config = pretrained(AutoConfig, model.id, model.revision)
        rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        if config.model_type not in ARCHITECTURES or rope in ("dynamic", "longrope"):
            raise InputError(
                f"engine=transformers runs {', '.join(ARCHITECTURES)} models whose positions do not depend "
                f"on the length; {model.id} is {config.model_type} with rope_type {rope}. Use engine=vllm."
            )
        if config.max_position_embeddings < model.context_tokens:
            raise InputError(
                f"{model.id} has {config.max_position_embeddings:,} positions, fewer than its profile's "
                f"context_tokens ({model.context_tokens:,}). Lower context_tokens."
            )
        return pretrained(
            AutoModelForCausalLM, model.id, model.revision, dtype=dtype, attn_implementation="slots"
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
