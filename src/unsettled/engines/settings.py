"""Which engine runs the models, and what the studies must know about each model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints

from unsettled.errors import InputError
from unsettled.settings import section

if TYPE_CHECKING:
    from unsettled.engines.interface import Engine

Text = Annotated[str, StringConstraints(min_length=1)]
# Upper case only, so that a key pasted in place of its variable's name is refused, not printed.
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")]
# No password or query: that is where keys hide.
Url = Annotated[str, StringConstraints(pattern=r"^https?://[^\s@?#]+$")]
Dtype = Literal["auto", "bfloat16", "float16", "float32"]


@section
class ModelProfile:
    id: Text  # a Hugging Face id, a local folder, or the name that an endpoint knows
    revision: Text | None
    context_tokens: PositiveInt  # prompt and output together
    thinking: Literal["never", "always", "optional"]
    end_of_thinking: Text | None  # one token
    close_thinking: Text | None  # appended to unfinished reasoning, it makes the model answer
    # DEER's confidence. "geometric" also counts a trial as 0 unless it ends thinking.
    confidence: Literal["arithmetic", "geometric"]
    tensor_parallel: PositiveInt
    tokenizer: Text | None  # where the tokenizer is, if not at `id`
    base_url: Url | None  # these two take the place of the endpoint engine's own
    api_key_env: VariableName | None

    def __post_init__(self) -> None:
        if (self.end_of_thinking is None) != (self.close_thinking is None):
            raise ValueError("give both end_of_thinking and close_thinking, or neither")


@dataclass(frozen=True)
class Capabilities:
    """Every engine takes chat messages, seeds and stop strings, and streams."""

    token_ids: bool  # has a tokenizer; takes and returns token ids
    logprobs: bool  # raw log-probabilities, the top token's too, and entropies
    watch: bool  # the log-probability of one watched token at every step
    schema: bool  # output constrained to a JSON schema
    prefix_cache: bool  # requests that share a prefix are known to share its computation


EVERYTHING = Capabilities(token_ids=True, logprobs=True, watch=True, schema=True, prefix_cache=True)


@section
class RetrySettings:
    attempts: Annotated[int, Field(ge=1, le=100)]  # per call, the first included
    backoff_s: NonNegativeFloat  # the first wait, which doubles
    max_backoff_s: NonNegativeFloat
    timeout_s: PositiveFloat | None  # for a chat endpoint's reply; on other engines, for the next token


@section
class EngineSettings:
    """What all engines share. Nothing here loads a model except `load`."""

    name: str
    replicas: PositiveInt | None
    concurrency: PositiveInt
    retry: RetrySettings

    def load(self, model: ModelProfile, gpus: tuple[int, ...] | None = None) -> "Engine":
        """`gpus` are indices among this process's visible devices; by default the first ones."""
        raise NotImplementedError

    @property
    def capabilities(self) -> Capabilities:
        return EVERYTHING

    def gpus(self, model: ModelProfile, cluster_has_gpus: bool) -> int:
        """How many GPUs one replica of the model takes."""
        return 0

    def identity(self, model: ModelProfile) -> dict[str, Any]:
        """What can change a reply beyond float noise. It belongs in the key of every generated shard."""
        shaping = ("id", "revision", "tokenizer", "thinking", "end_of_thinking", "close_thinking")
        return {"engine": self.name} | {name: getattr(model, name) for name in shaping}


@section
class TransformersSettings(EngineSettings):
    name: Literal["transformers"]
    device: Literal["auto", "cpu", "cuda"]
    dtype: Dtype
    threads: PositiveInt | None
    cache_gb: PositiveFloat | None

    def load(self, model: ModelProfile, gpus: tuple[int, ...] | None = None) -> "Engine":
        with needs_extra("cpu"):
            from unsettled.engines.embedded.engine import TransformersEngine
        return TransformersEngine(self, model, gpus)

    def gpus(self, model: ModelProfile, cluster_has_gpus: bool) -> int:
        return int(self.device == "cuda" or (self.device == "auto" and cluster_has_gpus))

    def identity(self, model: ModelProfile) -> dict[str, Any]:
        return super().identity(model) | {"dtype": self.dtype}


@section
class VllmSettings(EngineSettings):
    name: Literal["vllm"]
    device: Literal["cpu", "cuda"]
    dtype: Dtype
    block_size: PositiveInt
    arguments: dict[str, Any]

    def load(self, model: ModelProfile, gpus: tuple[int, ...] | None = None) -> "Engine":
        with needs_extra("vllm"):
            from unsettled.engines.vllm import VllmEngine

            return VllmEngine(self, model, gpus)

    def gpus(self, model: ModelProfile, cluster_has_gpus: bool) -> int:
        return model.tensor_parallel if self.device == "cuda" else 0

    def identity(self, model: ModelProfile) -> dict[str, Any]:
        operational = {"gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "enforce_eager"}
        arguments = {name: value for name, value in self.arguments.items() if name not in operational}
        return super().identity(model) | {"dtype": self.dtype, "arguments": arguments}


@section
class EndpointSettings(EngineSettings):
    name: Literal["endpoint"]
    base_url: Url | None
    api_key_env: VariableName | None
    server: Literal["openai", "vllm"]
    schema: bool
    connections: PositiveInt
    extra_body: dict[str, Any]

    def load(self, model: ModelProfile, gpus: tuple[int, ...] | None = None) -> "Engine":
        from unsettled.engines.endpoint import ChatEndpoint
        from unsettled.engines.vllm import VllmEndpoint

        return (VllmEndpoint if self.server == "vllm" else ChatEndpoint)(self, model)

    @property
    def capabilities(self) -> Capabilities:
        vllm = self.server == "vllm"
        return Capabilities(token_ids=vllm, logprobs=vllm, watch=vllm, schema=self.schema, prefix_cache=vllm)

    def identity(self, model: ModelProfile) -> dict[str, Any]:
        shaping = {"server": self.server, "schema": self.schema, "extra_body": self.extra_body}
        return super().identity(model) | shaping


AnyEngine = Annotated[TransformersSettings | VllmSettings | EndpointSettings, Field(discriminator="name")]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this engine needs {error.name}. Install it from the checkout: pip install '.[{extra}]'"
        ) from error
