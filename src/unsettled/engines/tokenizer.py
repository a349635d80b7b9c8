"""A model's own tokenizer and chat template. Nothing here adds a special token twice."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from unsettled.engines import hub
from unsettled.engines.interface import Message
from unsettled.engines.settings import ModelProfile
from unsettled.errors import InputError


class ChatTokenizer:
    def __init__(self, model: ModelProfile, pretrained: Any) -> None:
        self.model, self.pretrained = model, pretrained
        self.backend = pretrained.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        self.bos_id: int | None = pretrained.bos_token_id
        self.adds_bos = self.backend.encode("a").ids[0] == self.bos_id  # the model expects one

    def chat(
        self, messages: Sequence[Message], thinking: bool | None = None, tools: Sequence[Any] | None = None
    ) -> list[int]:
        """The prompt, up to where the assistant speaks. If the model expects a BOS, it has exactly one."""
        from jinja2 import TemplateError

        switch: dict[str, Any] = {"enable_thinking": thinking} if thinking is not None else {}
        switch |= {"tools": tools} if tools else {}
        try:
            text = self.pretrained.apply_chat_template(
                [dict(message) for message in messages], tokenize=False, add_generation_prompt=True, **switch
            )
        except (TemplateError, ValueError) as error:
            raise InputError(f"the chat template of {self.model.id} cannot be applied: {error}") from error
        ids = self.encode(text)
        if self.adds_bos and self.bos_id is not None and ids[:1] != [self.bos_id]:
            return [self.bos_id, *ids]
        return ids

    def encode(self, text: str) -> list[int]:
        """Text that continues a prompt, such as a probe's suffix: no special token is added."""
        return self.backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens stay in the text."""
        return self.backend.decode(list(ids), skip_special_tokens=False)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The text that each token adds. A character of several tokens belongs to the last of them."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(skip_special_tokens=False)
        return [stream.step(self.backend, token) or "" for token in ids]

    @property
    def end_of_thinking_id(self) -> int | None:
        marker = self.model.end_of_thinking
        if marker is None:
            return None
        if len(ids := self.encode(marker)) != 1:
            raise InputError(
                f"{marker!r} is not a token of {self.model.id}, so it cannot be its end-of-thinking marker. "
                "Correct end_of_thinking in the model's profile."
            )
        return ids[0]


@cache
def load_tokenizer(model: ModelProfile) -> ChatTokenizer:
    """Needs no weights, so a preflight check or a dry run can use it."""
    from transformers import AutoTokenizer

    source = model.tokenizer or model.id
    try:
        revision = None if model.tokenizer else model.revision
        return ChatTokenizer(model, hub.pretrained(AutoTokenizer, source, revision))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the tokenizer of {source}: {str(error).splitlines()[0]}") from error
