"""The calls of one debate, and what each of them reads and writes."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from unsettled.debate.settings import DebateSettings, Order, Sizes

Cache = Literal["none", "per_role", "shared"]


@dataclass(frozen=True)
class Variant:
    order: Order
    judge_sees_document: bool
    cache: Cache

    @property
    def name(self) -> str:
        cache = {"none": "", "per_role": ", cached per role", "shared": ", one cached prefix"}[self.cache]
        return f"{self.order}{'' if self.judge_sees_document else ', judge without document'}{cache}"


VARIANTS = tuple(Variant(*choice) for choice in product(get_args(Order), (True, False), get_args(Cache)))


@dataclass(frozen=True)
class Calls:
    """Arrays with one entry per call: the debaters' turns in order, then the judge."""

    round: NDArray[np.int64]  # from 1; the judge's follows the last
    speaker: NDArray[np.int64]  # from 0; the judge follows the last debater
    step: NDArray[np.int64]  # calls of one step run at the same time
    transcript: NDArray[np.float64]  # tokens of earlier turns that the call reads
    output: NDArray[np.float64]


def lay_out(sizes: Sizes, order: Order) -> Calls:
    n, turns = sizes.debaters, sizes.debaters * sizes.rounds
    index = np.arange(turns + 1)
    step = index if order == "sequential" else index // n
    heard = step if order == "sequential" else step * n
    return Calls(
        round=index // n + 1,
        speaker=np.where(index < turns, index % n, n),
        step=step,
        transcript=heard.astype(np.float64) * sizes.turn_tokens,
        output=np.where(index < turns, float(sizes.turn_tokens), float(sizes.judge_output_tokens)),
    )


def prefixes(lengths: NDArray[np.float64], sizes: Sizes, judge_sees_document: bool) -> NDArray[np.float64]:
    """Tokens before the transcript, [lengths, calls]. Taking the document away never lengthens a prompt."""
    tokens = np.repeat(lengths[:, None], sizes.debaters * sizes.rounds + 1, axis=1)
    if not judge_sees_document:
        tokens[:, -1] = np.minimum(lengths, sizes.judge_prefix_tokens)
    return tokens


def variant_of(settings: DebateSettings, order: Order, cached: bool = True) -> Variant:
    cache: Cache = "shared" if settings.shared_prefix else "per_role"
    return Variant(order, settings.judge_sees_document, cache if cached else "none")


def cached_by(calls: Calls, variant: Variant) -> NDArray[np.int64]:
    """For each call, a call of the latest earlier step that sent the same prefix, or -1.

    Calls of one step cannot read what they write for each other.
    """
    group = calls.speaker.copy() if variant.cache == "per_role" else np.zeros_like(calls.speaker)
    if not variant.judge_sees_document:
        group[-1] = -1
    earlier = np.full(len(group), -1)
    latest: dict[int, int] = {}
    for call, key in enumerate(group.tolist()):
        if (last := latest.get(key)) is not None:
            earlier[call] = earlier[last] if calls.step[last] == calls.step[call] else last
        latest[key] = call
    return earlier
