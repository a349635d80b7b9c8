"""Names derived from content."""

import hashlib

import msgspec


def digest(*parts: object) -> str:
    """A stable name for JSON-like values and dataclasses. The order of keys does not matter."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:24]


def derive_seed(*parts: object) -> int:
    """A 31-bit seed that depends on an item's identity alone, so that scheduling cannot alter it."""
    return int(digest(*parts)[:8], 16) >> 1
