"""Families that read the model's confidence in a trial answer, taken just before each "wait"."""

from unsettled.early_exit.rules.probes import Probes
from unsettled.early_exit.rules.rule import Family, Scores
from unsettled.early_exit.settings import Schedule

WAITS = Schedule(banks=("deer",))


def confidence(probes: Probes) -> Scores:
    return Scores(probes.confidence, probes.rows)


DEER = Family("deer", confidence, schedule=WAITS, stops_when=">")
