"""A replay's results, one row per trajectory."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsettled.early_exit import replay
from unsettled.early_exit.diagnostics.tables import BASELINES, CHANCES, RULE_STOPS
from unsettled.early_exit.replay import Recorded
from unsettled.early_exit.rules import decisions
from unsettled.early_exit.rules.probes import NONE, Flags
from unsettled.early_exit.rules.rule import Rule, Signal
from unsettled.early_exit.traces import Place


def baselines(place: Place, recorded: Recorded) -> pa.Table:
    finished = _finished(recorded)
    return BASELINES.from_columns(
        **_names(place, recorded),
        tokens=recorded.tokens,
        finished=finished,
        final_answer=pc.if_else(finished, recorded.trajectories["final_answer"], None),
        correct=recorded.correct,
    )


def stops(place: Place, recorded: Recorded, rules: Sequence[Rule]) -> pa.Table:
    shared = _names(place, recorded) | {
        "baseline_correct": recorded.correct,
        "baseline_tokens": recorded.tokens,
    }
    final, finished = recorded.trajectories["final_answer"].fill_null(""), _finished(recorded)
    ids, tables = (rule.id for rule in rules), [RULE_STOPS.schema.empty_table()]
    for stopped, measured in replay.outcomes(decisions.group(rules), recorded):
        for at, values in zip(stopped.at, measured.swapaxes(0, 1), strict=True):
            measures, ran_on = dict(zip(replay.MEASURES, values, strict=True)), at == NONE
            committed = pa.array(np.append(stopped.commit, 0)[at], mask=ran_on)
            answer, correct = recorded.probes.table["answer"].take(committed), measures["correct"] > 0
            same = np.array(pc.equal(answer, final).fill_null(False)) | correct & recorded.correct
            rows = RULE_STOPS.from_columns(
                **shared,
                rule_id=pa.repeat(next(ids), len(at)),
                position=pa.array(measures["main_tokens"], mask=ran_on),
                answer=answer,
                correct=correct,
                terminal=pa.array(same, mask=ran_on | ~finished),
                main_tokens=measures["main_tokens"],
                probe_tokens=measures["probe_tokens"],
            )
            tables.append(rows)
    return pa.concat_tables(tables)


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


def _finished(recorded: Recorded) -> Flags:
    whole = np.array(recorded.trajectories["tokens"]) == recorded.tokens
    return np.array(recorded.trajectories["finished"], bool) & whole


def _names(place: Place, recorded: Recorded) -> dict[str, Any]:
    columns = {name: recorded.trajectories[name] for name in ("trajectory_id", "problem_id")}
    return columns | {name: pa.repeat(value, len(recorded.tokens)) for name, value in asdict(place).items()}
