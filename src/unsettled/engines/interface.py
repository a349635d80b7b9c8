"""What is asked of an engine, and what comes back."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from unsettled.engines.settings import EngineSettings, ModelProfile
from unsettled.errors import InputError

if TYPE_CHECKING:
    from unsettled.engines.tokenizer import ChatTokenizer

Message = Mapping[str, str]  # role and content
Outcome = Literal["ok", "invalid", "timeout", "rate_limited", "error", "too_long", "cancelled"]
# "stop": the model ended its turn. "stop_string": one of `Request.stop`, or `Request.until`, ended it.
FinishReason = Literal["stop", "stop_string", "length"]
PER_TOKEN = ("token_ids", "logprobs", "top_logprobs", "entropies", "watched_logprobs")


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int] | Sequence[Message]  # token ids reach the model exactly as given
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    stop: tuple[str, ...] = ()  # left out of the text
    until: Callable[[str], bool] | None = None  # of the text so far; the token that satisfies it is kept
    schema: Mapping[str, Any] | None = None  # JSON schema of the reply, which follows any reasoning
    thinking: bool | None = None  # for messages; None leaves it to the model's template
    logprobs: bool = False  # fills logprobs, top_logprobs and entropies
    watch: int | None = None  # a token id; fills watched_logprobs. On vLLM, -inf outside the top 20

    def __post_init__(self) -> None:
        if not len(self.prompt) or self.max_tokens < 1:
            raise ValueError("a request needs a prompt, and room for at least one token")
        if self.temperature < 0 or not 0 < self.top_p <= 1 or "" in self.stop:
            raise ValueError("temperature must be at least 0, top_p in (0, 1], and no stop string empty")

    @property
    def is_chat(self) -> bool:
        return isinstance(self.prompt[0], Mapping)


@dataclass(frozen=True)
class Usage:
    """None is unreported, never zero."""

    input_tokens: int | None = None  # cached ones included
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None  # all that were generated: reasoning, stop string and end of turn too


@dataclass(frozen=True)
class Completion:
    """A whole reply, or a piece of a streamed one.

    The per-token lists run in step. They leave out the token that ended the turn, and every token that
    reaches into a stop string. Log-probabilities are raw: before temperature, top-p and any schema.
    """

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    top_logprobs: list[float] = field(default_factory=list)  # of the likeliest token at each step
    entropies: list[float] = field(default_factory=list)
    watched_logprobs: list[float] = field(default_factory=list)  # at the step that chose token i
    reasoning: str = ""  # for messages; `text` is then the reply alone
    finish_reason: FinishReason | None = None  # set on the last piece
    usage: Usage = Usage()  # of the request so far

    @classmethod
    def join(cls, pieces: Sequence["Completion"]) -> "Completion":
        lists: dict[str, Any] = {name: [x for p in pieces for x in getattr(p, name)] for name in PER_TOKEN}
        text, reasoning = "".join(p.text for p in pieces), "".join(p.reasoning for p in pieces)
        return replace(pieces[-1], text=text, reasoning=reasoning, **lists)


class EngineError(Exception):
    """One attempt failed. A fault that would fail every call, such as a wrong key, is an InputError."""

    def __init__(
        self, message: str, retryable: bool = False, outcome: Outcome = "error", retry_after_s: float = 0
    ) -> None:
        super().__init__(message)
        self.retryable, self.outcome, self.retry_after_s = retryable, outcome, retry_after_s


class EngineDied(Exception):
    """The engine will answer no further call. A pool replaces its actor."""


class Engine(ABC):
    """One loaded model. Call it concurrently, from one event loop: batching and caching are its job."""

    simulated = False
    dead = False
    tokenizer: "ChatTokenizer | None" = None  # there when `capabilities.token_ids`

    def __init__(self, settings: EngineSettings, model: ModelProfile) -> None:
        self.name, self.capabilities, self.model = settings.name, settings.capabilities, model

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Completion, None]:
        """The reply in pieces. Closing the stream, or cancelling its reader, frees the engine."""

    async def generate(self, request: Request) -> Completion:
        return Completion.join([piece async for piece in self.stream(request)])

    @abstractmethod
    async def close(self) -> None: ...

    def check(self, request: Request) -> None:
        """Refuse what this engine or model would otherwise ignore."""
        wanted = {
            "token_ids": not request.is_chat,
            "logprobs": request.logprobs,
            "watch": request.watch is not None,
            "schema": request.schema is not None,
        }
        if lacking := [name for name, on in wanted.items() if on and not getattr(self.capabilities, name)]:
            raise InputError(
                f"the {self.name} engine, as configured, does not offer {', '.join(lacking)}. "
                "docs/engines.md lists what each engine can do."
            )
        if (request.thinking, self.model.thinking) in ((True, "never"), (False, "always")):
            raise InputError(
                f"reasoning cannot be switched {'on' if request.thinking else 'off'} for {self.model.id}: "
                f"its profile says thinking: {self.model.thinking}"
            )
