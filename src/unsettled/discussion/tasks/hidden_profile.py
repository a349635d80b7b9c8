"""Two job candidates. What everyone knows favours the wrong one; the team's notes favour the right one."""

import itertools

from unsettled.discussion.settings import HiddenProfileSource
from unsettled.discussion.tasks.task import Finding, Task, deal, dice, shuffled
from unsettled.errors import InputError

# Findings for the (wrong, correct) candidate.
BRIEFING, INFORMED, UNINFORMED = (3, 1), (1, 4), (1, 2)

# Names, because models favour the letter A.
NAMES = (
    "Adams",
    "Chen",
    "Costa",
    "Diaz",
    "Evans",
    "Khan",
    "Kim",
    "Meyer",
    "Novak",
    "Patel",
    "Silva",
    "Weber",
)
_MERITS = (
    *("excels at", "was praised for", "won an award for", "has taught", "passed a test in"),
    *("has long practice in", "wrote a guide to", "was promoted for", "is certified in", "has led work on"),
)
_SKILLS = (
    *("budgeting", "hiring", "negotiation", "planning", "coaching", "forecasting", "auditing", "training"),
    *("scheduling", "purchasing", "marketing", "logistics", "public speaking", "data analysis", "sales"),
    *("risk control", "customer care", "quality control", "report writing", "contract law", "fundraising"),
    *("mediation", "product design", "pricing", "workplace safety", "research", "accounting", "testing"),
    *("event planning", "stock control", "crisis response", "team building"),
)
_SITES = (
    "",
    *(f" at the {site} office" for site in ("north", "south", "east", "west", "central", "harbour")),
)
_SITES += tuple(f" in {year}" for year in range(2011, 2021))


def generate(source: HiddenProfileSource, agents: int, seed: int) -> list[Task]:
    """The levels alternate, so that asking for more tasks keeps the earlier ones in place."""
    for informed in source.informed:
        if informed > agents:
            raise InputError(f"hidden profile: {informed} informed agents do not fit in a team of {agents}")
        wrong, correct = map(sum, zip(BRIEFING, *_hands(informed, agents), strict=True))
        if correct <= wrong:
            raise InputError(
                f"hidden profile: with {agents} agents, {informed} of them informed, the pooled findings do "
                "not favour the correct candidate. Add an agent, or leave this level out of `informed`."
            )
    levels = dict.fromkeys(source.informed)
    return [_task(k, number, agents, seed) for number in range(source.per_level) for k in levels]


def _hands(informed: int, agents: int) -> list[tuple[int, int]]:
    return [INFORMED] * informed + [UNINFORMED] * (agents - informed)


def _task(informed: int, number: int, agents: int, seed: int) -> Task:
    task_id = f"k{informed}-{number}"
    rng = dice(seed, "hidden_profile", task_id)
    sides = rng.sample(NAMES, 2)  # wrong, correct
    hands = shuffled(_hands(informed, agents), rng)
    pool = (
        f"{merit} {skill}{site}."
        for site in _SITES  # only a very large team gets beyond the first
        for merit, skill in shuffled(itertools.product(_MERITS, _SKILLS), rng)
    )

    def findings(counts: tuple[int, int]) -> list[Finding]:
        return [
            (f"{name} {next(pool)}", name) for name, n in zip(sides, counts, strict=True) for _ in range(n)
        ]

    briefing, notes = deal(shuffled(findings(BRIEFING), rng), [findings(hand) for hand in hands], rng)
    options = tuple(shuffled(sides, rng))
    question = (
        f"Should the team hire {options[0]} or {options[1]}? Every finding counts the same, "
        "and the better candidate is the one with more findings."
    )
    return Task(task_id, question, options, sides[1], briefing, notes, level=informed, asks_tally=True)
