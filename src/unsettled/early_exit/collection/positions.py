"""Where the banks probe. Finders are causal, so a growing trajectory and a stored one give the same sites.

A position counts the generated tokens in a probe's prefix. It is reported once a later token shows that the
trajectory goes on past it, and no token after that one can change it.
"""

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from unsettled.early_exit.collection.settings import DeerSettings, EventSettings

MARKER_CHARS = 24  # no marker below, and none of DEER's words, is longer
TAIL_CHARS = 64

_PARAGRAPH_END = re.compile(r"\S[^\S\n]*\n\s*\n\s*\Z")
_SENTENCE_END = re.compile(r"[.!?](\s*\n\s*)?\Z")
_MARKERS = re.compile(
    r"\b(?P<conclusion_marker>therefore|thus|hence|consequently|it follows|we (?:can )?conclude)\b"
    r"|\b(?P<reflection_transition>wait|hold on|however|alternatively|on second thought"
    r"|let me (?:check|verify|reconsider|double-check))\b"
    r"|(?P<answer_candidate>\\boxed\b|\bfinal answer\b|\b(?:answer|result|value)(?: is\b| ?=))",
    re.IGNORECASE,
)


class Token(NamedTuple):
    """A generated token, and what was recorded of the distribution that it was drawn from."""

    text: str  # "" while a character is incomplete
    entropy: float | None = None
    margin: float | None = None  # logp(top token) − logp(end-of-thinking token)


@dataclass(frozen=True)
class Site:
    """A place to probe."""

    position: int
    thinking: bool  # whether the prefix is still inside the reasoning block
    triggers: tuple[str, ...] | None = None
    entropy_drop: float | None = None
    entropy_z: float | None = None
    margin: float | None = None  # at a step's end
    steps: tuple[str, str] | None = None  # at a step's end: the text of the step before, and of this one


class Cursor(NamedTuple):
    """The point between the tokens so far and the next one."""

    position: int
    tail: str  # the last characters before it
    token: Token
    thinking: bool

    def completed(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Matches in `tail + token.text` that this token confirms, by giving the character after them."""
        text = self.tail + self.token.text
        for match in pattern.finditer(text, max(0, len(self.tail) - MARKER_CHARS)):
            if len(self.tail) <= match.end() < len(text):
                yield match

    @property
    def ends_paragraph(self) -> bool:
        return (
            "\n" in self.tail[-8:]
            and not self.token.text.isspace()
            and bool(_PARAGRAPH_END.search(self.tail))
        )

    @property
    def ends_sentence(self) -> bool:
        end, following = _SENTENCE_END.search(self.tail[-8:]), self.token.text
        if end is None or (following.isspace() and "\n" in following):  # let a run of line breaks finish
            return False
        return bool(end[1]) or following[:1].isspace()  # not the point in 3.14


class Finder(Protocol):
    def see(self, cursor: Cursor) -> Iterable[Site]: ...


class Scanner:
    """Feeds one trajectory to the finders of several banks, in chunks of any size."""

    def __init__(self, finders: Mapping[str, Finder], end_of_thinking: str | None) -> None:
        self._finders, self._marker = finders, end_of_thinking
        self._tail_chars = max(TAIL_CHARS, len(end_of_thinking or ""))
        self._position, self._tail, self._thinking = 0, "", True

    def feed(self, tokens: Iterable[Token]) -> list[tuple[str, Site]]:
        """The sites that these tokens reveal, each with its bank's name."""
        found = []
        for token in tokens:
            found += self._show(Cursor(self._position, self._tail, token, self._thinking))
            text = self._tail + token.text
            if self._marker and self._marker in text:
                self._thinking = False
            self._position, self._tail = self._position + 1, text[-self._tail_chars :]
        return found

    def cut_off(self) -> list[tuple[str, Site]]:
        """Call this if the budget ended the trajectory: its last position then counts."""
        return self._show(Cursor(self._position, self._tail, Token(" "), self._thinking))

    def _show(self, cursor: Cursor) -> list[tuple[str, Site]]:
        return [(name, site) for name, finder in self._finders.items() for site in finder.see(cursor)]


@dataclass(frozen=True)
class Grid:
    every: int

    def see(self, cursor: Cursor) -> Iterator[Site]:
        if cursor.position and cursor.position % self.every == 0:
            yield Site(cursor.position, cursor.thinking)


class Events:
    """A marker is probed at the next boundary or a fixed distance on, once the last probe is far enough."""

    def __init__(self, settings: EventSettings) -> None:
        self._settings = settings
        self._entropies: deque[float] = deque(maxlen=settings.earlier_tokens + settings.recent_tokens)
        self._waiting: list[tuple[int, str]] = []  # the position at which a marker is whole, and its trigger
        self._free_from, self._left, self._was_thinking = 0, settings.most, True

    def see(self, cursor: Cursor) -> Iterator[Site]:
        if not self._left:
            return
        for match in cursor.completed(_MARKERS):
            self._waiting.append((cursor.position + (match.end() > len(cursor.tail)), str(match.lastgroup)))
        if cursor.position >= self._free_from and (site := self._site(cursor)):
            self._free_from, self._left = cursor.position + self._settings.gap, self._left - 1
            yield site
        self._was_thinking = cursor.thinking
        if cursor.token.entropy is not None:
            self._entropies.append(cursor.token.entropy)

    def _site(self, cursor: Cursor) -> Site | None:
        position = cursor.position
        boundary = cursor.ends_sentence or cursor.ends_paragraph or self._was_thinking != cursor.thinking
        overdue = self._waiting and position - self._waiting[0][0] >= self._settings.boundary_within
        if not (boundary or overdue):
            return None
        triggers = {trigger for at, trigger in self._waiting if at <= position}
        self._waiting = [(at, trigger) for at, trigger in self._waiting if at > position]
        if position < self._settings.start:
            return None
        drop = self._entropy_drop() if boundary else None
        if drop:
            triggers.add("entropy_drop")
        return Site(position, cursor.thinking, tuple(sorted(triggers)), *(drop or ())) if triggers else None

    def _entropy_drop(self) -> tuple[float, float] | None:
        """The drop and its z, if the drop is large enough."""
        if len(self._entropies) != self._entropies.maxlen:
            return None
        earlier, recent = np.split(np.array(self._entropies), [self._settings.earlier_tokens])
        drop = float(earlier.mean() - recent.mean())
        return (drop, drop / max(float(earlier.std()), 1e-6)) if drop >= self._settings.entropy_drop else None


class Waits:
    """DEER's positions: just before the token in which each of the first few "wait"s begins."""

    def __init__(self, settings: DeerSettings) -> None:
        self._word = re.compile(rf"\b(?:{'|'.join(settings.words)})\b", re.IGNORECASE)
        self._left, self._last = settings.most, 0
        self._starts = [0]  # of each token, in characters

    def see(self, cursor: Cursor) -> Iterator[Site]:
        if not self._left:
            return
        tail_start = self._starts[-1] - len(cursor.tail)
        self._starts.append(self._starts[-1] + len(cursor.token.text))
        for match in cursor.completed(self._word):
            position = bisect_right(self._starts, tail_start + match.start()) - 1
            if self._left and position > self._last:
                self._left, self._last = self._left - 1, position
                yield Site(position, cursor.thinking)


class Steps:
    """The ends of the reasoning's paragraphs."""

    def __init__(self) -> None:
        self._before = ""
        self._pieces: list[str] = []

    def see(self, cursor: Cursor) -> Iterator[Site]:
        if cursor.thinking and cursor.ends_paragraph and (step := "".join(self._pieces).strip()):
            yield Site(cursor.position, True, margin=cursor.token.margin, steps=(self._before, step))
            self._before, self._pieces = step, []
        self._pieces.append(cursor.token.text)


class Either:
    """Each position of several finders, once."""

    def __init__(self, *finders: Finder) -> None:
        self._finders = finders
        self._seen: set[int] = set()

    def see(self, cursor: Cursor) -> Iterator[Site]:
        for finder in self._finders:
            for site in finder.see(cursor):
                if site.position not in self._seen:
                    self._seen.add(site.position)
                    yield site
