"""Numbers and names as a sentence has them."""

import re
from collections.abc import Sequence

FAMILY_NAMES = {"deer": "DEER", "any": "any-of", "all": "all-of"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def short(name: str) -> str:
    """A model's id without its organization."""
    return re.sub(r"[\w.-]+/(?=\w)", "", name)


def family_name(family: str) -> str:
    return FAMILY_NAMES.get(family, family.replace("_", " "))


def signed(text: str) -> str:
    """With a minus sign, not a hyphen, before each negative number."""
    return re.sub(r"(?<![\w=-])-(?=\d)", "−", text)
