"""What a report is made of. Sections fill these with plain text and numbers; nothing here is markup."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from matplotlib.axes import Axes


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[Axes], None]
    inches: tuple[float, float] = (4.8, 3.4)
    points: Sequence[tuple[float, float]] = ()  # those that a reader can point at, in the axes' units


@dataclass(frozen=True)
class Sheet:
    name: str  # of its files
    title: str
    rows: pa.Table
    caption: str = ""
    folded: bool = True


@dataclass(frozen=True)
class Widget:
    """A part with a template of its own, under templates/."""

    template: str
    data: Any
    charts: Sequence[Chart] = ()


Block = str | Heading | Chart | Sheet | Widget  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    blocks: Sequence[Block]

    def charts(self) -> Iterator[Chart]:
        for block in self.blocks:
            if isinstance(block, Chart):
                yield block
            elif isinstance(block, Widget):
                yield from block.charts

    def sheets(self) -> Iterator[Sheet]:
        return (block for block in self.blocks if isinstance(block, Sheet) and len(block.rows))


@dataclass(frozen=True)
class Tile:
    """A headline figure, under the verdict."""

    title: str
    figure: str
    unit: str
    note: str
    warning: bool = False


@dataclass(frozen=True)
class Study:
    """One study's share of the report."""

    title: str
    verdict: str  # one sentence
    reasons: Sequence[str] = ()  # a few more
    tiles: Sequence[Tile] = ()
    sections: Sequence[Section] = ()
    missing: Sequence[str] = ()
    simulated: bool = False
