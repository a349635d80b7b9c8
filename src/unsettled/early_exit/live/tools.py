"""Tools for an engine inside this process: the model's template shows them, and its calls are read back."""

import logging
import re
from secrets import token_hex
from typing import Any

import msgspec

from unsettled.early_exit.live.chat import Chat, Unsupported
from unsettled.engines.tokenizer import ChatTokenizer

log = logging.getLogger(__name__)

OPENING = "<tool_call>"  # the form that Qwen's and Hermes's templates ask for
_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class _Call(msgspec.Struct):
    name: str
    arguments: dict[str, Any] = {}


def prompt_with_tools(tokenizer: ChatTokenizer, chat: Chat) -> list[int]:
    prompt = tokenizer.chat(chat.messages, chat.thinking, chat.tools)
    if chat.tools and prompt == tokenizer.chat(chat.messages, chat.thinking):
        log.warning("The template of %s leaves tools out, so the model sees none.", tokenizer.model.id)
    elif chat.tools and OPENING not in str(tokenizer.pretrained.chat_template):
        raise Unsupported("tools")
    return prompt


class ToolCalls:
    """Takes calls out of content that arrives in pieces. If one is malformed or cut off, all stay text."""

    def __init__(self) -> None:
        self.found: list[dict[str, Any]] = []  # in OpenAI's form, once the last piece is in
        self._held = ""

    def add(self, text: str, last: bool) -> str:
        """The content that can be shown now."""
        text = self._held + text
        if last:
            return self._without_calls(text)
        start = text.find(OPENING)
        if start < 0 and not OPENING.startswith(text[(start := text.rfind("<")) :]):
            start = -1
        shown, self._held = (text, "") if start < 0 else (text[:start], text[start:])
        return shown

    def _without_calls(self, text: str) -> str:
        try:
            calls = [msgspec.json.decode(body, type=_Call) for body in _CALL.findall(text)]
        except (msgspec.DecodeError, RecursionError):
            return text
        before, opening, after = text.partition(OPENING)
        if OPENING in (after := _CALL.sub("", opening + after)):
            return text
        for call in calls:
            function = {"name": call.name, "arguments": msgspec.json.encode(call.arguments).decode()}
            self.found.append({"id": f"call_{token_hex(12)}", "type": "function", "function": function})
        return before + after.strip()
