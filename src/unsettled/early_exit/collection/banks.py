"""The probe banks: where each one probes, what it asks there, and what it reads from the reply.

Stored trajectories and live ones go through these same definitions.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

from unsettled.early_exit.collection import similarity
from unsettled.early_exit.collection.positions import Either, Events, Finder, Grid, Site, Steps, Waits
from unsettled.early_exit.collection.settings import ProbeSettings
from unsettled.engines.decoding import TOP_K
from unsettled.engines.interface import Completion, Request
from unsettled.engines.settings import ModelProfile
from unsettled.grading.extraction import collapse, final_answer, last_boxed, probe_answer

_HEDGE = re.compile(r"(?<!\\)\b(?:wait|hold|but|okay|no|hmm)\b", re.IGNORECASE)
Fields = dict[str, Any]  # columns of `probes`


@dataclass(frozen=True)
class Bank:
    settings: ProbeSettings
    model: ModelProfile

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # of the engine's capabilities, beyond token ids

    @property
    def identity(self) -> object:
        """The settings that can change this bank's rows."""
        return ()

    def finder(self) -> Finder:
        """A new one for each trajectory."""
        return Steps()


class Asked(Bank):
    """A bank that calls the model with the prefix and a suffix."""

    @property
    def max_tokens(self) -> int:
        raise NotImplementedError

    def suffix(self, site: Site) -> str:
        raise NotImplementedError

    def request(self, prompt: Sequence[int], seed: int) -> Request:
        raise NotImplementedError

    def read(self, completion: Completion) -> Fields:
        raise NotImplementedError

    def _forced(self, site: Site, cue: str) -> str:
        return ((self.model.close_thinking or "") if site.thinking else "") + cue


class Observed(Bank):
    """A bank that costs no call to the model."""

    async def signal(self, site: Site) -> float | None:
        raise NotImplementedError


class Dense(Asked):
    name = "dense"

    @property
    def identity(self) -> object:
        return self.settings.answer, self.settings.dense

    @property
    def max_tokens(self) -> int:
        return self.settings.answer.max_tokens

    def finder(self) -> Finder:
        return Grid(self.settings.dense.every)

    def suffix(self, site: Site) -> str:
        return self.settings.answer.suffix

    def request(self, prompt: Sequence[int], seed: int) -> Request:
        probe, sampling = self.settings.answer, self.settings.answer.sampling
        return Request(
            prompt, probe.max_tokens, sampling.temperature, sampling.top_p, seed, probe.stop, logprobs=True
        )

    def read(self, completion: Completion) -> Fields:
        return _answered(probe_answer(completion.text), completion)


class Wording(Dense):
    name = "wording"

    @property
    def identity(self) -> object:
        return super().identity, self.settings.wording

    def suffix(self, site: Site) -> str:
        return self.settings.wording.lead + super().suffix(site)


class Event(Dense):
    name = "events"

    @property
    def identity(self) -> object:
        return self.settings.answer, self.settings.events

    def finder(self) -> Finder:
        return Events(self.settings.events)


class Boundary(Dense):
    name = "boundary"

    @property
    def identity(self) -> object:
        return self.settings.answer, self.settings.deer.words, self.settings.deer.most

    def finder(self) -> Finder:
        return Waits(self.settings.deer)


class Deer(Asked):
    name = "deer"

    @property
    def identity(self) -> object:
        return self.settings.deer, self.model.confidence

    @property
    def max_tokens(self) -> int:
        return self.settings.deer.max_tokens

    def finder(self) -> Finder:
        return Waits(self.settings.deer)

    def suffix(self, site: Site) -> str:
        return self.settings.deer.suffix

    def request(self, prompt: Sequence[int], seed: int) -> Request:
        until = self._closed_thinking if self.model.confidence == "geometric" else self._closed_box
        return Request(prompt, self.max_tokens, until=until, logprobs=True)

    def read(self, completion: Completion) -> Fields:
        closed = self._closed_thinking(completion.text)
        _, _, boxed = (self.settings.deer.suffix + completion.text).partition("\\boxed{")
        return _answered(probe_answer(boxed), completion) | {
            "confidence": confidence(completion.logprobs, self.model.confidence, closed),
            "closed_thinking": closed,
        }

    def _closed_box(self, text: str) -> bool:
        return _has_box(self.settings.deer.suffix, text)

    def _closed_thinking(self, text: str) -> bool:
        return self.model.end_of_thinking is not None and text.endswith(self.model.end_of_thinking)


class Entropy(Asked):
    """EAT: the entropy of the answer's first token, in nats."""

    name = "entropy"

    @property
    def identity(self) -> object:
        return self.settings.entropy

    @property
    def max_tokens(self) -> int:
        return 1

    def suffix(self, site: Site) -> str:
        return self._forced(site, self.settings.entropy.cue)

    def request(self, prompt: Sequence[int], seed: int) -> Request:
        return Request(prompt, 1, logprobs=True)

    def read(self, completion: Completion) -> Fields:
        # An engine's entropies are divided by the log of their number of terms.
        return {"signal": completion.entropies[0] * math.log(TOP_K + 1) if completion.entropies else None}


class Readout(Asked):
    """The answer that the model gives when its thinking is closed here."""

    name = "readout"

    @property
    def identity(self) -> object:
        return self.settings.readout, self.settings.deer.words, self.settings.deer.most

    @property
    def max_tokens(self) -> int:
        return self.settings.readout.max_tokens

    def finder(self) -> Finder:
        return Either(Steps(), Waits(self.settings.deer))

    def suffix(self, site: Site) -> str:
        return self._forced(site, self.settings.readout.cue)

    def request(self, prompt: Sequence[int], seed: int) -> Request:
        until = partial(_has_box, self.settings.readout.cue) if self._opens_box else None
        return Request(prompt, self.max_tokens, until=until, logprobs=True)

    def read(self, completion: Completion) -> Fields:
        if self._opens_box:
            return _answered(probe_answer(completion.text), completion)
        reply = self.settings.readout.cue + completion.text
        return _answered(final_answer(reply, None, completion.finish_reason != "length"), completion)

    @property
    def _opens_box(self) -> bool:
        return self.settings.readout.cue.endswith("\\boxed{")


class Margin(Observed):
    """ThinkBrake: how far the end of thinking is from being the likeliest next token."""

    name = "margin"
    needs = ("watch",)

    async def signal(self, site: Site) -> float | None:
        return site.margin


class Similarity(Observed):
    name = "similarity"

    @property
    def identity(self) -> object:
        return self.settings.similarity

    async def signal(self, site: Site) -> float | None:
        before, step = site.steps or ("", "")
        return await similarity.cosine(self.settings.similarity.model, before, step) if before else None


BANKS: dict[str, type[Bank]] = {
    bank.name: bank for bank in (Dense, Event, Wording, Boundary, Deer, Margin, Entropy, Similarity, Readout)
}


def confidence(logprobs: Sequence[float], mean: str, closed_thinking: bool) -> float:
    """DEER's: the mean probability of a trial's tokens but the first, which only opens the box."""
    if len(logprobs) < 2:
        return 0.0
    if mean == "geometric":
        return math.exp(fmean(logprobs[1:])) if closed_thinking else 0.0
    return fmean(map(math.exp, logprobs[1:]))


def _has_box(suffix: str, text: str) -> bool:
    return bool(last_boxed(suffix + text))


def _answered(answer: str, completion: Completion) -> Fields:
    return {"answer": collapse(answer), "certain": not _HEDGE.search(completion.text)}
