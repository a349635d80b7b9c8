"""Recognise answers that are compared by spelling: choices, times of day, numerals in a base, and words."""

import re

from unsettled.grading.forms import Either, Form, Literal, Quantity
from unsettled.grading.units import NUMBER_WORDS

_CHOICE = re.compile(
    r"(?i:(?:option|choice) ?)?(?:\( ?([A-J]) ?\)|([A-J])(?:[).:]|$))(?:(?: (?![-+*/^] )|(?<=\))(?=\d))(.+))?"
)
_LABEL = re.compile(r"\b[A-J][).:]")
_CLOCK = re.compile(r"(?i)([01]?\d|2[0-3])(?::([0-5]\d))? ?(?:([ap])\.? ?m\.?)?")
_NUMERAL = re.compile(
    r"\(?(-?\d[\dA-F.]*|[A-F][\dA-F]+)\)? ?(?:_\{? ?\(?|\(?(?:in ?)?base ?)(\d+|[a-z]{3,}) ?\)?\}?"
)
_PHRASE = re.compile(r"[^\W\d_](?:[^\W\d_]|[ .'!-])*")
_DIFFERENCE = re.compile(r"(?<!\w)\w ?-|- ?\w(?!\w)")  # x - y is a difference even when set as text


def literal(text: str) -> Form | None:
    bare = text.replace("«", "").replace("»", "")
    return _choice(bare) or _clock(bare) or _numeral(bare) or _words(bare, as_text=bare != text)


def _choice(text: str) -> Form | None:
    """(C), or (C) followed by what that option says."""
    match = _CHOICE.fullmatch(text) if len(text) > 1 else None
    if not match or _LABEL.search(match[3] or ""):
        return None
    letter = Literal((match[1] or match[2]).lower())
    return Either(letter, Quantity(match[3])) if match[3] else letter


def _clock(text: str) -> Form | None:
    """The half of the day is the unit, so it may be left out but not changed."""
    match = _CLOCK.fullmatch(text)
    if not match or not (match[2] or match[3]):
        return None
    hour, minutes = int(match[1]), match[2] or "00"
    half = (match[3] or "").lower() or ("p" if hour > 12 else "a" if hour == 0 else "")
    time = Literal(f"{hour % 12}:{minutes}", half)
    if not match[3]:
        return Either(time, Quantity(text))  # or a ratio
    return Either(time, Quantity(match[1])) if minutes == "00" else time


def _numeral(text: str) -> Form | None:
    if match := _NUMERAL.fullmatch(text):
        return Literal(match[1].lstrip("0").lower() or "0", f"base {NUMBER_WORDS.get(match[2], match[2])}")
    return None


def _words(text: str, as_text: bool) -> Form | None:
    if not _PHRASE.fullmatch(text) or _DIFFERENCE.search(text):
        return None
    words = re.sub(r"[ .'!-]", "", text).casefold()
    if words in NUMBER_WORDS:
        return Quantity(str(NUMBER_WORDS[words]))
    worded = as_text or words in ("yes", "no") or re.search(r"\w{3} \w|\w \w{3}", text)
    return Literal(words) if worded else None
