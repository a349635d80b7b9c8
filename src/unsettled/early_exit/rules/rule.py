"""A family scores each probe; a rule stops at the first probe whose score passes its threshold."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from unsettled.early_exit.rules.probes import Ints, Reals
from unsettled.early_exit.settings import Bank, Schedule

Knob = bool | int | float | str
Comparison = Literal[">", ">=", "<", "<="]
# Commit a probe's answer, or close the thinking and let the model answer.
Ending = Literal["probe", "readout"]


class Scores(NamedTuple):
    """One entry per probe, computed from that probe and earlier ones of its trajectory."""

    value: Reals  # NaN never stops
    commit: Ints  # the source row of the probe whose answer a stop here commits


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    score: Callable[..., Scores]  # (probes, **knobs)
    knobs: dict[str, Any] = field(default_factory=dict)  # name -> type that its values must have
    schedule: Schedule | None = None  # None: each rule names one
    banks: tuple[Bank, ...] = ()  # if any, they are read at the positions of the schedule that a rule names
    threshold: str | None = "threshold"  # what the family calls it; None if the score is just 0 or 1
    stops_when: Comparison = ">="
    ending: Ending = "probe"  # unless a rule says otherwise
    answers: bool = True  # whether its probes give answers; if not, a rule must end in a readout
    columns: tuple[str, ...] = ()  # stored columns that it reads through `Probes.stored`
    version: str = ""  # changes with whatever else can change its scores, such as a plug-in's code


@dataclass(frozen=True)
class Signal:
    """A family's score with its knobs set. Rules that differ only in when they act on it share one."""

    family: Family
    knobs: tuple[tuple[str, Knob], ...]
    schedule: Schedule
    schedule_name: str | None
    after: int = 0  # no probe is taken, or paid for, before this position

    @property
    def name(self) -> str:
        return self.family.name


@dataclass(frozen=True)
class Combination:
    """A member holds from a probe where it would stop until its next one. Shared probes are paid once."""

    name: Literal["any", "all"]
    members: tuple["Rule", ...]  # the first one that holds supplies the answer


@dataclass(frozen=True)
class Rule:
    signal: Signal | Combination
    threshold: float = 1.0
    min_tokens: int = 0  # earlier probes are taken and paid for, but cannot stop
    ending: Ending = "probe"

    @property
    def signals(self) -> list[Signal]:
        if isinstance(self.signal, Signal):
            return [self.signal]
        return [signal for member in self.signal.members for signal in member.signals]

    @property
    def banks(self) -> frozenset[str]:
        read = {bank for signal in self.signals for bank in signal.schedule.banks}
        return frozenset(read | {"readout"} if self.ending == "readout" else read)

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        """The rule's settings under the names that YAML gives them, less those it leaves alone."""
        knobs: dict[str, Knob] = {}
        usual_ending = "probe"
        if isinstance(signal := self.signal, Signal):
            usual_ending = signal.family.ending
            knobs |= {"schedule": signal.schedule_name} if signal.schedule_name else {}
            knobs |= signal.knobs
            knobs |= {signal.family.threshold: self.threshold} if signal.family.threshold else {}
            knobs |= {"after": signal.after} if signal.after else {}
        knobs |= {"min_tokens": self.min_tokens} if self.min_tokens else {}
        return knobs | ({"ending": self.ending} if self.ending != usual_ending else {})

    @cached_property
    def id(self) -> str:
        members = [m.id for m in self.signal.members] if isinstance(self.signal, Combination) else []
        knobs = [f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in self.knobs.items()]
        return f"{self.signal.name}({' '.join(members + knobs)})"

    def grid(self) -> dict[str, Any]:
        """A grid that holds just this rule."""
        members = [m.grid() for m in self.signal.members] if isinstance(self.signal, Combination) else []
        return {"family": self.signal.name} | self.knobs | ({"members": members} if members else {})

    def schedules(self) -> dict[str, dict[str, Any]]:
        """The definitions of the schedules that `grid` names."""
        return {s.schedule_name: asdict(s.schedule) for s in self.signals if s.schedule_name}
