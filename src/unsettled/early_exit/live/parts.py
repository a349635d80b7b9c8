"""Tells reasoning from content in text that arrives in pieces."""

from typing import NamedTuple

from unsettled.engines.settings import ModelProfile

# What a model may write first, if its template has not, and whether reasoning follows.
OPENINGS = {"<think>": True, "<|channel|>analysis<|message|>": True, "<|channel|>final<|message|>": False}


class Delta(NamedTuple):
    reasoning: str = ""
    content: str = ""


class Parts:
    """All before the end-of-thinking marker is reasoning. For a model that has none, all is content."""

    def __init__(self, model: ModelProfile, thinking: bool | None = None) -> None:
        self._marker = "" if thinking is False else model.end_of_thinking or ""
        self._closing = (model.close_thinking or "").partition(self._marker or " ")[2].strip()
        self.thinking = bool(self._marker)
        self._headers = dict(OPENINGS) if self.thinking else {}  # that may come next, and are not shown
        self._fresh = self.thinking  # nothing of this part is shown yet
        self._held = ""

    def add(self, text: str, last: bool) -> Delta:
        text, self._held = self._held + text, ""
        if self._fresh:
            text = self._open(text, last)
        if not self.thinking:
            return Delta(content=text)
        reasoning, closed, rest = text.partition(self._marker)
        if closed:
            self.thinking, self._fresh = False, True
            self._headers = {self._closing: False} if self._closing else {}
            return Delta(reasoning, self.add(rest, last).content)
        start = text.rfind(self._marker[0])
        if start >= 0 and not last and self._marker.startswith(text[start:]):
            text, self._held = text[:start], text[start:]
        return Delta(text)

    def _open(self, text: str, last: bool) -> str:
        """Without the header and the white space that start a part."""
        text = text.lstrip()
        if header := next((header for header in self._headers if text.startswith(header)), None):
            self.thinking, self._headers = self._headers[header], {}
            text = text.removeprefix(header).lstrip()
        if not last and any(header.startswith(text) for header in self._headers):
            text, self._held = "", text
        self._fresh = not text
        return text
