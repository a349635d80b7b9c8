"""Which rules get a closer look, and why."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.rules.consensus import CONSENSUS
from unsettled.early_exit.rules.rule import Rule, Signal
from unsettled.early_exit.settings import Schedule
from unsettled.early_exit.tables import CATALOG
from unsettled.store import database

FIRST_WINDOW = 3


@dataclass(frozen=True)
class Subject:
    rule: Rule
    role: str
    gate: str | None = None

    @property
    def headline(self) -> bool:
        return self.role in ("selected", "best", "closest", "control")

    def row(self) -> dict[str, object]:
        return {
            "rule_id": self.rule.id,
            "role": self.role,
            "headline": self.headline,
            "gate": self.gate,
            "family": self.rule.signal.name,
            "window_size": self.rule.knobs.get("window_size"),
            "banks": sorted(self.rule.banks),
        }


def choose(protocol: Protocol, selected: Mapping[str, str]) -> list[Subject]:
    by_id = {rule.id: rule for rule in protocol.rules}
    with database.connect(protocol.store, CATALOG) as views:
        leaders = views.execute(
            "SELECT rule_id, if(passing > 0, 'best', 'closest'), gate "
            "FROM gate_outcomes JOIN gates USING (gate) WHERE scope = ? ORDER BY rank, family",
            [protocol.gates.select_on],
        ).fetchall()
    return [
        *(Subject(by_id[rule_id], "selected", gate) for gate, rule_id in selected.items()),
        *(Subject(by_id[rule_id], role, gate) for rule_id, role, gate in leaders),
        *(Subject(rule, "control") for rule in protocol.rules if rule.signal.name in protocol.gates.controls),
        Subject(_first_streak(certainty=True), "first_consensus"),
        Subject(_first_streak(certainty=False), "first_agreement"),
        *(Subject(rule, "window") for rule in _window_sweep(protocol.rules)),
    ]


def rules_of(subjects: Iterable[Subject]) -> list[Rule]:
    return list({subject.rule.id: subject.rule for subject in subjects}.values())


def one_per_schedule(rules: Sequence[Rule]) -> list[Rule]:
    return list(
        {
            (rule.signal.name, rule.signal.schedule_name): rule
            for rule in rules
            if isinstance(rule.signal, Signal) and not rule.signal.after
        }.values()
    )


def at_boundaries(rules: Sequence[Rule]) -> list[Rule]:
    """The grid's consensus rules, probing where DEER does in place of their own schedules."""
    boundary = Schedule(banks=("boundary",))
    settings = {(signal.knobs, rule.threshold, rule.min_tokens) for rule, signal in _consensus(rules)}
    signals = {knobs: Signal(CONSENSUS, knobs, boundary, "boundary") for knobs, *_ in settings}
    return [Rule(signals[knobs], share, floor) for knobs, share, floor in sorted(settings)]


def _first_streak(certainty: bool) -> Rule:
    knobs = ("validity", "nonempty"), ("window_size", FIRST_WINDOW), ("certainty", certainty)
    return Rule(Signal(CONSENSUS, knobs, Schedule(banks=("dense",)), "every_dense_probe"))


def _window_sweep(rules: Sequence[Rule]) -> list[Rule]:
    """Every window of the grid, unanimous, one step from its densest schedule and its lowest floor."""
    found = list(_consensus(rules))
    if not found:
        return []
    signals = {signal.schedule_name: signal for _, signal in found}.values()
    regular = [signal for signal in signals if not signal.schedule.triggers] or list(signals)
    signal = sorted(regular, key=lambda signal: signal.schedule.every)[:2][-1]
    floor = sorted({rule.min_tokens for rule, _ in found})[:2][-1]
    return [
        Rule(
            replace(signal, knobs=(("validity", "shape"), ("window_size", size), ("certainty", False))),
            1.0,
            floor,
        )
        for size in sorted({rule.knobs["window_size"] for rule, _ in found})
    ]


def _consensus(rules: Sequence[Rule]) -> Iterator[tuple[Rule, Signal]]:
    for rule in rules:
        if isinstance(rule.signal, Signal) and rule.signal.family is CONSENSUS and rule.ending == "probe":
            yield rule, rule.signal
