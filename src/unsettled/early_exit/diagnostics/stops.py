"""A replay's results, one row per trajectory."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsettled.early_exit import replay
from unsettled.early_exit.diagnostics.tables import BASELINES, CHANCES, RULE_STOPS, TRAJECTORY
from unsettled.early_exit.replay import Recorded
from unsettled.early_exit.rules import decisions
from unsettled.early_exit.rules.probes import NONE
from unsettled.early_exit.rules.rule import Rule, Signal
from unsettled.early_exit.traces import Place


def baselines(place: Place, recorded: Recorded) -> pa.Table:
    stored = recorded.trajectories
    finished = np.array(stored["finished"], bool) & (np.array(stored["tokens"]) == recorded.tokens)
    return BASELINES.from_columns(
        **{name: stored[name] for name in ("trajectory_id", "problem_id")},
        **{name: pa.repeat(value, len(stored)) for name, value in asdict(place).items()},
        tokens=recorded.tokens,
        finished=finished,
        final_answer=pc.if_else(finished, stored["final_answer"], None),
        correct=recorded.correct,
    )


def stops(place: Place, recorded: Recorded, rules: Sequence[Rule]) -> pa.Table:
    if not rules:
        return RULE_STOPS.schema.empty_table()
    outcomes = list(replay.outcomes(decisions.group(rules), recorded))
    commit = np.concatenate([np.append(stopped.commit, NONE)[stopped.at].ravel() for stopped, _ in outcomes])
    measured = np.concatenate([values for _, values in outcomes], axis=1).reshape(len(replay.MEASURES), -1)
    measures = dict(zip(replay.MEASURES, measured, strict=True))
    rule, trajectory = np.divmod(np.arange(len(commit)), len(recorded.tokens))
    full, ran_on, correct = (
        baselines(place, recorded).take(trajectory),
        commit == NONE,
        measures["correct"] > 0,
    )
    answer = recorded.probes.table["answer"].take(pa.array(commit, mask=ran_on))
    same = np.array(pc.equal(answer, full["final_answer"]).fill_null(False))
    same |= correct & recorded.correct[trajectory]
    return RULE_STOPS.from_columns(
        **{name: full[name] for name in TRAJECTORY},
        rule_id=pa.array([rule.id for rule in rules]).take(rule),
        position=pa.array(measures["main_tokens"], mask=ran_on),
        answer=answer,
        correct=correct,
        baseline_correct=full["correct"],
        terminal=pa.array(same, mask=ran_on | ~np.array(full["finished"])),
        main_tokens=measures["main_tokens"],
        probe_tokens=measures["probe_tokens"],
        baseline_tokens=full["tokens"],
    )


def chances(recorded: Recorded, signals: Sequence[Signal]) -> pa.Table:
    """How many times each signal is read on a trajectory that it never stops."""
    decider, ids = decisions.Decider(recorded.probes), recorded.trajectories["trajectory_id"]
    tables = (
        CHANCES.from_columns(
            trajectory_id=ids,
            family=[signal.name] * len(ids),
            schedule=[signal.schedule_name] * len(ids),
            chances=np.diff(decider.taken(signal).offsets),
        )
        for signal in signals
    )
    return pa.concat_tables([CHANCES.schema.empty_table(), *tables])
