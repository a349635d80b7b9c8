"""A stopping signal of your own. Name this file in rules.plugins, and the family in rules.grids."""

from unsettled.early_exit.rules.families import signal


@signal(bank="deer")
def repeated_confidence(probes, count):
    """The lowest confidence among the last `count` trials, if they all gave one answer."""
    answers = probes.answer[-count:]
    if len(answers) < count or len(set(answers)) > 1:
        return None  # never stops
    return min(probes.confidence[-count:])
