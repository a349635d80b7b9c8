"""When two answers are the same one, and which answer a group gives."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

_FULL_STOP = re.compile(r"(?<=[^.\s])\.$")
# 5.0 and 1.5E+03, as data frames and spreadsheets write numbers. 3.10 may be a version, so it stays.
_RESPELLED_NUMBER = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?e[+-]\d\d")


@lru_cache(maxsize=4096)
def label(answer: str) -> str:
    """Answers are the same if they differ only in case, spacing, a final full stop, or as 5 from 5.0."""
    text = _FULL_STOP.sub("", " ".join(unicodedata.normalize("NFC", answer).casefold().split()))
    if not _RESPELLED_NUMBER.fullmatch(text):
        return text
    whole, _, fraction = f"{Decimal(text):f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".rstrip(".")


def free_text(answer: str) -> str:
    """The usual normalization of short answers: no case, punctuation or articles."""
    kept = re.sub(r"(?<=\d),(?=\d{3})|['’]|(?<!\d)\.|\.(?!\d)", "", label(answer))
    words = re.findall(r"(?:(?<!\w)-(?=\d))?\w+(?:\.\d+)?[+#]*", kept)
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words) or label(answer)


def plurality(answers: Iterable[str | None]) -> str | None:
    """The most frequent answer. None on a tie, and unparsed answers do not count."""
    top = Counter(answer for answer in answers if answer is not None).most_common(2)
    return top[0][0] if top and (len(top) == 1 or top[0][1] > top[1][1]) else None
