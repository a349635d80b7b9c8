"""Recorded trajectories for a few rules, with the grades that `sweep` and `confirm` stored."""

from collections.abc import Iterator, Sequence

from unsettled.early_exit import grades, recorded
from unsettled.early_exit.protocol import Protocol
from unsettled.early_exit.replay import Recorded
from unsettled.early_exit.rules.rule import Rule
from unsettled.early_exit.traces import Environment


class Reader:
    def __init__(self, protocol: Protocol) -> None:
        self.store = protocol.store
        self._keys = {
            environment.place: keys[environment.place.benchmark, environment.place.split]
            for side in (protocol.development, protocol.held_out)
            for keys in [grades.shard_keys(protocol.judges, side)]
            for environment in side
            if environment.batches
        }

    def grades_key(self, environment: Environment) -> str:
        return self._keys[environment.place]

    def load(self, environment: Environment, rules: Sequence[Rule]) -> Iterator[Recorded]:
        banks = {bank for rule in rules for bank in rule.banks}
        columns = {column for rule in rules for signal in rule.signals for column in signal.family.columns}
        return recorded.load(self.store, environment, self.grades_key(environment), banks, columns)


def readable(rules: Sequence[Rule], environments: Sequence[Environment]) -> list[Rule]:
    """The rules whose banks every one of the environments has."""
    banks = set.intersection(*(environment.banks for environment in environments))
    return [rule for rule in rules if rule.banks <= banks]
