"""The shapes an answer can have."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Quantity:
    text: str
    unit: str = ""


@dataclass(frozen=True)
class Literal:
    """Compared by spelling: words, a choice, a time of day, or digits in a base."""

    text: str
    unit: str = ""


@dataclass(frozen=True)
class Group:
    """`kind` is the brackets, as in "(]" or "{}"; or what joins the items: ",", "or", ":", "cup", ...."""

    kind: str
    items: tuple["Form", ...]


@dataclass(frozen=True)
class Matrix:
    rows: tuple[tuple[Quantity, ...], ...]
    text: str


@dataclass(frozen=True)
class Relation:
    signs: tuple[str, ...]
    sides: tuple["Form", ...]


@dataclass(frozen=True)
class Either:
    """Text with two readings. The second is tried only against an answer that has one."""

    usual: "Form"
    other: "Form"


Form = Quantity | Literal | Group | Matrix | Relation | Either
