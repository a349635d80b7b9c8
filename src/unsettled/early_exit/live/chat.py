"""Reads the body of a chat request. Every field is honoured, found to be neutral, or named as unsupported."""

import random
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from unsettled.early_exit.collection.settings import SamplingSettings
from unsettled.engines.interface import Message

MOST_STOPS, MOST_STOP_CHARS = 16, 256
# Values that ask for nothing.
NEUTRAL: dict[str, Any] = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "min_p": 0,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "store": False,
    "service_tier": "auto",
}
LABELS = ("user", "safety_identifier", "metadata", "prompt_cache_key")  # they cannot change a reply
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
TURN_FIELDS = ("role", "content", "name", "reasoning", "reasoning_content")
LOCAL_FIELDS = {"response_format", "tools"}  # a server behind the endpoint gets these itself

Count = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
StopString = Annotated[str, msgspec.Meta(min_length=1, max_length=MOST_STOP_CHARS)]


class Refusal(Exception):
    """An error in the form that OpenAI's clients expect."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else None
        error = {"message": message, "type": kind or "invalid_request_error", "param": param, "code": code}
        self.body = {"error": error}


class Unsupported(Refusal):
    """A request that only a server's own chat endpoint could answer."""

    def __init__(self, param: str) -> None:
        advice = "An engine inside this process cannot honour it; a vLLM server behind it may."
        super().__init__(
            400, f"`{param:.100}` is not supported. {advice}", "unsupported_parameter", param[:100]
        )


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class _Switches(msgspec.Struct):
    enable_thinking: bool | None = None


class _Schema(msgspec.Struct):
    schema: dict[str, Any]


class _Format(msgspec.Struct):
    type: Literal["json_object", "json_schema"]
    json_schema: _Schema | None = None


class _Function(msgspec.Struct):
    name: str
    arguments: str = "{}"


class _Tool(msgspec.Struct):
    """One that is offered, or an earlier turn's call of one."""

    function: _Function
    id: str | None = None


class _Body(msgspec.Struct):
    model: str
    messages: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    seed: int | None = None
    stop: StopString | Annotated[list[StopString], msgspec.Meta(max_length=MOST_STOPS)] = []
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    chat_template_kwargs: _Switches = msgspec.field(default_factory=_Switches)
    response_format: _Format | None = None
    tools: list[_Tool] = []
    tool_choice: Any = "auto"


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    max_tokens: int | None
    temperature: float
    top_p: float
    seed: int
    stop: tuple[str, ...]
    thinking: bool | None
    schema: dict[str, Any] | None
    tools: list[Any] | None  # as given. None unless the request offers tools or its turns have used some
    stream: bool
    stream_usage: bool


def read_chat(content: bytes, model: str, sampling: SamplingSettings, local: bool) -> Chat:
    """`local`: whether tools and a `response_format` are for this process to apply."""
    try:
        given = msgspec.json.decode(content, type=dict[str, Any])
        fields = {name: value for name, value in given.items() if value not in (None, NEUTRAL.get(name))}
        _check_support({"model": model} | fields, model, local)
        body = msgspec.convert({"model": model} | fields, _Body)
        turns = [_turn(message, f"messages[{i}]", local) for i, message in enumerate(body.messages)]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, f"This is not a chat request: {error}") from None
    wanted = body.response_format
    if wanted and wanted.type == "json_schema" and not wanted.json_schema:
        raise Refusal(400, "`response_format.json_schema` is missing.", param="response_format")
    tools = fields.get("tools", []) if body.tool_choice == "auto" else []
    has_tools = bool(body.tools) or any(turn["role"] == "tool" or "tool_calls" in turn for turn in turns)
    if body.tool_choice not in ("auto", "none") or (wanted and has_tools):
        raise Unsupported("response_format" if wanted else "tool_choice")
    return Chat(
        turns,
        min(filter(None, (body.max_tokens, body.max_completion_tokens)), default=None),
        sampling.temperature if body.temperature is None else body.temperature,
        body.top_p or sampling.top_p,
        random.getrandbits(31) if body.seed is None else body.seed % 2**63,
        (body.stop,) if isinstance(body.stop, str) else tuple(body.stop),
        body.chat_template_kwargs.enable_thinking,
        None if not wanted else wanted.json_schema.schema if wanted.json_schema else {"type": "object"},
        tools if has_tools else None,
        body.stream,
        body.stream_options.include_usage,
    )


def _check_support(fields: dict[str, Any], model: str, local: bool) -> None:
    if fields["model"] != model:
        raise Refusal(404, f"This endpoint serves only {model}.", "model_not_found", "model")
    known = {*_Body.__struct_fields__, *LABELS} - (set() if local else LOCAL_FIELDS)
    if unknown := [name for name in fields if name not in known]:
        raise Unsupported(unknown[0])
    for name, shape in (("stream_options", _StreamOptions), ("chat_template_kwargs", _Switches)):
        options = fields.get(name)
        if isinstance(options, dict) and (unknown := sorted(options.keys() - set(shape.__struct_fields__))):
            raise Unsupported(f"{name}.{unknown[0]}")


def _turn(message: dict[str, Any], where: str, local: bool) -> Message:
    texts, roles = (
        ((*TURN_FIELDS, "tool_call_id"), ROLES | {"tool": "tool"}) if local else (TURN_FIELDS, ROLES)
    )
    calls = message.pop("tool_calls", None) if local else None
    if unknown := [name for name, value in message.items() if value and name not in texts]:
        raise Unsupported(f"{where}.{unknown[0]}")
    turn = {name: message[name] for name in texts if message.get(name) is not None}
    if isinstance(parts := turn.get("content"), list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            raise Unsupported(f"{where}.content")
        turn["content"] = "\n".join(part["text"] for part in parts)
    if turn.get("role") == "assistant":
        turn.setdefault("content", "")  # a reply that was cut off while reasoning has none
    if not {"role", "content"} <= turn.keys() or not all(isinstance(text, str) for text in turn.values()):
        raise Refusal(400, f"`{where}` needs a role and content, as text.", param=where)
    if turn["role"] not in roles:
        raise Unsupported(f"{where}.role")
    if calls:
        turn["tool_calls"] = list(map(_for_templates, msgspec.convert(calls, list[_Tool])))
    return turn | {"role": roles[turn["role"]]}


def _for_templates(call: _Tool) -> dict[str, Any]:
    """They take a call's arguments as an object, where clients send JSON text."""
    arguments = msgspec.json.decode(call.function.arguments, type=dict[str, Any])
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.function.name, "arguments": arguments},
    }
