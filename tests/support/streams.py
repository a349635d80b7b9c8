"""Made-up trajectories in the plain loop's form, and the same as the product's arrays."""

import pyarrow as pa

from unsettled.early_exit import replay
from unsettled.early_exit.recorded import assemble
from unsettled.early_exit.rules.decisions import group
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.settings import RuleSettings
from unsettled.early_exit.tables import PROBES

RIGHT = "7"


def probe(position, answer, **more):
    return {"position": position, "answer": answer, "correct": answer == RIGHT} | {
        "certain": True,
        "output_tokens": 4,
        "prompt_tokens": position,
        **more,
    }


def trajectory(tokens=4000, correct=True, **banks):
    return {"tokens": tokens, "correct": correct, "banks": {"dense": [], "events": [], "deer": []} | banks}


def recorded(trajectories, shape="any", budget=10**6):
    listed = [
        {"trajectory_id": str(i), "problem_id": 0, "tokens": t["tokens"], "finished": True}
        | {"final_answer": RIGHT if t["correct"] else "0"}
        for i, t in enumerate(trajectories)
    ]
    probes = PROBES.from_rows(
        row | {"trajectory_id": str(i), "bank": bank}
        for i, t in enumerate(trajectories)
        for bank, rows in t["banks"].items()
        for row in rows
    )
    grades = pa.table({"problem_id": [0], "answer": [RIGHT], "correct": [True]})
    return assemble(pa.Table.from_pylist(listed), probes, grades, budget, shape)


def rules(grid, schedules=None, plugins=()):
    return expand(RuleSettings(schedules=schedules or {}, grids={"grid": grid}, plugins=plugins))


def outcome(grid, one_trajectory, schedules=None, plugins=(), **options):
    """The measures of a grid's only rule on one trajectory."""
    totals = replay.totals(group(rules(grid, schedules, plugins)), recorded([one_trajectory], **options))
    return dict(zip(replay.MEASURES, totals.squeeze(1).tolist(), strict=True))
