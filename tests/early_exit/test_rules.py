import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import plain_replay
from support.streams import outcome, probe, recorded, rules, trajectory

import unsettled
from unsettled.early_exit import replay
from unsettled.early_exit.rules.decisions import Decider, group
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.settings import TRIGGERS

PAPER = unsettled.configure("experiment=paper").rules
SCHEDULES = PAPER.schedules
SHAPES = st.sampled_from(["any", "not_choice_letter", "has_digit"])
CONSENSUS = {"family": "consensus", "schedule": "every_64", "validity": "nonempty", "certainty": False}


@st.composite
def trajectories(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    tokens, stickiness = draw(st.integers(1, 3000)), draw(st.sampled_from([0, 0.5, 0.9]))

    def bank(positions, more=lambda: {}):
        made, answer = [], ""
        for at in sorted(set(map(int, positions))):
            answer = answer if rng.random() < stickiness else str(rng.choice(["7", "8", "", "b", "x", "AB"]))
            varied = {"certain": bool(rng.random() < 0.9), "output_tokens": int(rng.integers(1, 33))}
            made.append(probe(at, answer, **varied, **more()))
        return made

    def event():
        triggers = [trigger for trigger in TRIGGERS if rng.random() < 0.4]
        return {
            "triggers": triggers,
            "entropy_drop": rng.choice([0.1, 0.2]),
            "entropy_z": rng.choice([0.9, 1]),
        }

    some = lambda: 32 * rng.integers(0, tokens // 32 + 1, rng.integers(0, 30))  # noqa: E731
    return trajectory(
        tokens,
        draw(st.booleans()),
        dense=bank(range(64, tokens, 64)),
        events=bank(some(), event),
        deer=bank(some(), lambda: {"confidence": rng.choice([0, 0.5, 0.9, 0.99])}),
    )


def several(values):
    return st.lists(values, min_size=1, max_size=3, unique=True)


floors = several(st.sampled_from([0, 256, 300, 1024]))
single_grids = st.fixed_dictionaries(
    {
        "family": st.just("consensus"),
        "schedule": st.sampled_from(list(SCHEDULES)),
        "validity": st.sampled_from(["nonempty", "shape"]),
        "window_size": several(st.integers(1, 12)),
        "share": several(st.sampled_from([0.2, 0.4, 0.5, 0.6, 0.8, 1.0])),
        "certainty": st.just([False, True]),
        "min_tokens": floors,
    }
) | st.fixed_dictionaries(
    {"family": st.just("deer"), "threshold": several(st.sampled_from([0, 0.5, 0.9])), "min_tokens": floors}
)
one_rule = single_grids.map(lambda grid: {k: v[0] if isinstance(v, list) else v for k, v in grid.items()})
combined_grids = st.recursive(
    one_rule,
    lambda member: st.fixed_dictionaries(
        {"family": st.sampled_from(["any", "all"]), "members": st.lists(member, min_size=2, max_size=2)}
    ),
    max_leaves=4,
)


@given(st.lists(trajectories(), min_size=1, max_size=4), single_grids, SHAPES)
def test_fast_replay_equals_the_plain_loop(some, grid, shape):
    chosen = rules(grid, SCHEDULES)
    fast = np.concatenate([m for _, m in replay.outcomes(group(chosen), recorded(some, shape))], axis=1)
    wanted = [replay.MEASURES.index(name) for name in ("correct", "stopped", "main_tokens", "probe_tokens")]
    plain = [[plain_replay.replay(rule.grid(), t, shape) for t in some] for rule in chosen]
    assert fast[wanted].transpose(1, 2, 0).tolist() == np.array(plain).tolist()


@given(trajectories(), single_grids | combined_grids, SHAPES, st.integers(0, 3000))
def test_later_probes_never_change_an_earlier_decision(whole, grid, shape, now):
    def decisions(budget):
        decider = Decider(recorded([whole], shape, budget).probes)
        for stops in map(decider.stops, group(rules(grid, SCHEDULES))):
            answers = stops.taken.table["answer"]
            for (i,) in stops.at:
                stopped = i >= 0 and stops.taken.position[i] <= now
                yield (stops.taken.position[i], answers[stops.commit[i]].as_py()) if stopped else None

    assert list(decisions(now)) == list(decisions(10**6))


def test_the_paper_has_3520_consensus_rules_and_14_controls():
    names = [rule.signal.name for rule in expand(PAPER)]
    assert (names.count("consensus"), names.count("deer"), len(names)) == (3520, 14, 3534)


@pytest.mark.parametrize("answers", [("3", "11"), ("", "")])
def test_a_window_that_disagrees_or_is_empty_continues(answers):
    probed = trajectory(dense=[probe(128, answers[0]), probe(192, answers[1])])
    assert not outcome(CONSENSUS | {"window_size": 2, "share": 1}, probed, SCHEDULES)["stopped"]


def test_the_committed_answer_need_not_be_the_latest():
    probed = trajectory(dense=[probe(128, "7"), probe(192, "7"), probe(256, "8")])
    found = outcome(CONSENSUS | {"window_size": 3, "share": 0.6}, probed, SCHEDULES)
    assert (found["correct"], found["main_tokens"], found["probe_tokens"]) == (1, 256, 12)


def test_a_trajectory_longer_than_the_budget_is_wrong_and_capped():
    probed = trajectory(4000, deer=[probe(3000, "7", confidence=1.0)])
    found = outcome({"family": "deer", "threshold": 0.5}, probed, budget=2048)
    assert (found["correct"], found["stopped"], found["main_tokens"], found["probe_tokens"]) == (
        0,
        0,
        2048,
        0,
    )


def test_a_readout_is_charged_once_and_prefill_apart():
    trials = [probe(240 * i, "8", output_tokens=20, confidence=i / 5) for i in range(1, 6)]
    readouts = [probe(240 * i, "7", output_tokens=100) for i in range(1, 6)]
    grid = {"family": "deer", "threshold": 0.9, "ending": "readout"}
    found = outcome(grid, trajectory(2000, deer=trials, readout=readouts))
    assert (found["correct"], found["main_tokens"], found["probe_tokens"]) == (1, 1200, 200)
    assert found["probe_prompt_tokens"] == 3600 + 1200
    with pytest.raises(unsettled.InputError, match="readout"):
        outcome(grid, trajectory(2000, deer=trials, readout=readouts[:2]))


def test_combinations_work_across_banks_and_pay_each_probe_once():
    probed = trajectory(
        dense=[probe(128, "8"), probe(192, "8"), probe(256, "7"), probe(320, "7")],
        deer=[probe(100, "7", confidence=0.1), probe(300, "7", confidence=0.99)],
    )
    agree, sure = CONSENSUS | {"window_size": 2, "share": 1}, {"family": "deer", "threshold": 0.9}

    def stop(family, *members):
        found = outcome({"family": family, "members": list(members)}, probed, SCHEDULES)
        return found["main_tokens"], found["probe_tokens"], found["correct"]

    assert stop("any", sure, agree) == (192, 12, 0)
    assert stop("all", sure, agree) == (320, 24, 1)
    assert stop("any", sure, agree | {"min_tokens": 256}) == (300, 20, 1)
    assert stop("any", sure, agree | {"after": 256}) == (300, 12, 1)
    assert stop("any", sure, sure | {"threshold": 0.95}) == (300, 8, 1)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"family": "nope"}, "must be one of consensus"),
        ({"family": "deer", "threshold": 0.9, "windw": 3}, "windw: unknown key"),
        ({"family": "deer"}, "threshold needs a value"),
        (CONSENSUS | {"window_size": 0, "share": 1}, "window_size"),
        (CONSENSUS | {"window_size": 3, "share": 60}, "share"),
        (CONSENSUS | {"window_size": 3, "share": 1, "schedule": "hourly"}, "every_64"),
        ({"family": "deer", "threshold": list(range(2000)), "min_tokens": list(range(2000))}, "limit"),
        ({"family": "any", "members": []}, "two or more"),
    ],
)
def test_a_bad_grid_is_named(grid, message):
    with pytest.raises(unsettled.InputError, match=message):
        rules(grid, SCHEDULES)
