"""Seeded, stratified splits by problem."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping

from unsettled.early_exit.collection.settings import SplitSettings
from unsettled.early_exit.settings import Split
from unsettled.store.identity import digest


def canonical(problem: str) -> str:
    """What two copies of a problem have in common, whatever their case and spacing."""
    return "".join(unicodedata.normalize("NFKC", problem).casefold().split())


def assign(
    strata: Mapping[str, tuple[str, ...]], fixed: Mapping[str, Split], settings: SplitSettings
) -> dict[str, Split]:
    """A split for each canonical problem in `strata`. Those in `fixed` keep theirs.

    Problems are dealt stratum by stratum in a seeded order, each to the split furthest behind its share.
    Totals and strata then both come out close to the shares, and the order of the file does not matter.
    """
    members = defaultdict(list)
    for problem, stratum in strata.items():
        members[stratum].append(problem)
    shares = {split: share for split, share in sorted(settings.shares.items()) if share}
    assigned = {problem: fixed[problem] for problem in strata if problem in fixed}
    dealt: Counter[Split] = Counter()
    for stratum in sorted(members):
        dealt.update(fixed[problem] for problem in members[stratum] if problem in fixed)
        free = [problem for problem in members[stratum] if problem not in fixed]
        for problem in sorted(free, key=lambda problem: digest(settings.seed, problem)):
            total = dealt.total() + 1
            assigned[problem] = max(shares, key=lambda split: round(shares[split] * total - dealt[split], 9))
            dealt[assigned[problem]] += 1
    return assigned
