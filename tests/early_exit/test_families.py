"""Each family beyond consensus and DEER, against values worked out by hand, and its causality."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.streams import outcome, probe, recorded, rules, trajectory

import unsettled
from unsettled.early_exit.rules.decisions import Decider, group
from unsettled.early_exit.rules.families import BUILT_IN
from unsettled.early_exit.rules.grid import expand

RIVALS = unsettled.configure("rules=rivals").rules
PLUGIN = Path(__file__).parents[2] / "examples/my_signal.py"


def stop(grid, plugins=(), **banks):
    """The position at which a rule stops, with a readout wherever there is a probe."""
    positions = {row["position"] for rows in banks.values() for row in rows}
    probed = trajectory(10**5, **{"readout": [probe(at, "7") for at in sorted(positions)]} | banks)
    found = outcome(grid, probed, RIVALS.schedules, plugins)
    return found["main_tokens"] if found["stopped"] else None


def dense(*answers, every=64, **more):
    return [probe(every * (i + 1), answer, **more) for i, answer in enumerate(answers)]


def trials(*confidences, answer="7", **more):
    return [
        probe(100 * (i + 1), answer, confidence=c, logprobs=[-9, math.log(c), math.log(c)], **more)
        for i, c in enumerate(confidences)
    ]


def readings(*values):
    return [probe(100 * (i + 1), "", signal=value) for i, value in enumerate(values)]


def test_dynasor_wants_equal_unhedged_answers():
    grid = {"family": "dynasor", "schedule": "from_64", "window_size": 2}
    assert stop(grid, dense=dense("3", "11", "", "")) is None
    assert stop(grid, dense=dense("3", r"\frac{1}{2}", "0.5")) == 192
    assert stop(grid, dense=dense("3", "3", certain=False)) is None


def test_published_deer_reads_ten_trials():
    grid = {"family": "deer_published", "threshold": 0.95}
    assert stop(grid, deer=trials(*[0.95] * 9, 0.96)) == 1000
    assert stop(grid, deer=trials(*[0.95] * 10, 0.96)) is None


def test_a_budget_pays_for_one_probe():
    grid = {"family": "budget", "schedule": "from_64", "after": 150}
    found = outcome(grid, trajectory(dense=dense("1", "2", "7", "4")), RIVALS.schedules)
    assert (found["main_tokens"], found["probe_tokens"], found["correct"]) == (192, 4, 1)


def test_a_readout_that_a_rule_took_is_not_paid_again():
    members = RIVALS.grids["deer_published_capped"]
    found = outcome(members, trajectory(16000, readout=dense("1", "7", every=7500)), RIVALS.schedules)
    assert (found["main_tokens"], found["probe_tokens"], found["correct"]) == (15000, 4, 1)


def test_code_stop_has_a_rising_bar_and_a_degeneration_score():
    grid = {"family": "code_stop", "needs_close": True, "threshold": 90}
    assert stop(grid, deer=trials(0.91, closed_thinking=True)) == 100
    assert stop(grid, deer=trials(0.99)) is None
    assert stop(grid, deer=trials(0.5, 0.92, 0.94, 0.96, closed_thinking=True)) == 400
    falling = trials(0.8, 0.7, 0.6, 0.7)  # D is 2 + ln 1.5 = 2.41 at 300, and 2 + ln 2 + ln 4/3 = 2.98 at 400
    assert [stop(grid | {"threshold": t}, deer=falling) for t in (0.5, 2.4, 2.9, 3)] == [300, 300, 400, None]


def test_thinkbrake_stops_at_a_small_margin():
    assert stop({"family": "thinkbrake", "threshold": 0.25}, margin=readings(math.inf, None, 3, 0.25)) == 400


def test_eat_waits_for_four_readings_and_a_calm_variance():
    grid = {"family": "eat", "alpha": 0.2, "threshold": 1e-4}
    assert stop(grid, entropy=readings(0, 0, 0, 0, 0)) == 400
    # After 1, 0, 0, 0 the variance is 0.128, 0.10752, 0.08929, 0.07353.
    assert stop(grid | {"threshold": 0.0736}, entropy=readings(1, 0, 0, 0)) == 400
    assert stop(grid | {"threshold": 0.0735}, entropy=readings(1, 0, 0, 0)) is None


def test_similarity_wants_a_run_of_like_steps():
    grid = {"family": "similarity", "window_size": 2, "threshold": 0.8}
    assert stop(grid, similarity=readings(None, 0.9, 0.1, 0.9, 0.8)) == 500


def test_wordings_must_agree_with_each_other_and_are_both_paid():
    grid = {"family": "wordings", "schedule": "from_64", "window_size": 2}
    probed = trajectory(dense=dense("7", "7", "7", "7"), wording=dense("7", "8", "7", "7"))
    found = outcome(grid, probed, RIVALS.schedules)
    assert (found["main_tokens"], found["probe_tokens"]) == (256, 32)
    with pytest.raises(unsettled.InputError, match="no triggers"):
        rules(grid | {"schedule": "conclusion"}, RIVALS.schedules)


def test_evidence_adds_its_four_terms():
    grid = {"family": "evidence", "schedule": "from_512", "hold_weight": 4, "patience": 1024}
    grid |= {"trials": 2, "bonus": 1}
    banks = {"deer": trials(0.5, 0.9), "dense": dense("7", "8", every=512)}
    # At 512: -ln(0.1001) + 4 * 412/512 + 0.5 + 1 = 7.02. At 1,024 the answer has changed, which leaves 2.
    assert [stop(grid | {"threshold": t}, **banks) for t in (0.7, 5.4, 7.02, 7.03)] == [100, 200, 512, None]


def test_a_plug_in_is_a_family_like_any_other(tmp_path):
    grid = {"family": "repeated_confidence", "count": 2, "threshold": 0.9}
    assert stop(grid, [PLUGIN], deer=trials(0.95, 0.5, 0.9, 0.99)) == 400
    (broken := tmp_path / "broken.py").write_text(PLUGIN.read_text().replace("[-count:])", "[:0])"))
    with pytest.raises(unsettled.InputError, match="repeated_confidence failed"):
        stop(grid, [broken], deer=trials(0.95, 0.5))


@pytest.fixture
def plugin(tmp_path):
    def write(source):
        (path := tmp_path / "own.py").write_text(
            f"from unsettled.early_exit.rules.families import signal\n{source}\n"
        )
        return [path]

    return write


def test_a_signal_can_neither_alter_later_probes_nor_print_among_the_results(plugin, capsys):
    doubling = plugin(
        "print('loading')\n@signal(bank='deer')\ndef own(probes):\n"
        "    print('scoring')\n    sure = probes.confidence\n    sure *= 2\n    return sure[0]"
    )
    assert stop({"family": "own", "threshold": 0.9}, doubling, deer=trials(0.3, 0.3, 0.3)) is None
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@signal\ndef own(probes): return 1", r"write @signal\(\)"),
        ("@signal(bank='DEER')\ndef own(probes): return 1", "one of dense, events"),
        ("@signal(bank='deer', stops_when='below')\ndef own(probes): return 1", "stops_when must be"),
        ("@signal(bank='deer')\ndef own(probes, threshold): return 1", "a key threshold"),
        ("@signal(bank='deer')\ndef own(probes):\n    return probes.sure[-1]", "line 4.*has no sure"),
    ],
)
def test_a_mistake_in_a_plug_in_is_named(plugin, source, message):
    with pytest.raises(unsettled.InputError, match=message):
        stop({"family": "own", "threshold": 0.9}, plugin(source), deer=trials(0.95))


ONE_OF_EACH = list({(rule.signal.name, rule.ending): rule for rule in reversed(expand(RIVALS))}.values())


def test_the_rivals_grid_holds_every_family():
    assert {rule.signal.name for rule in ONE_OF_EACH} == {family.name for family in BUILT_IN} | {"any"}


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(0, 6000))
def test_no_family_looks_ahead_or_into_another_trajectory(seed, now):
    rng = np.random.default_rng(seed)

    def made_up():
        def row(at):
            sure = float(rng.choice([0.5, 0.8, 0.93, 0.999]))
            seen = {"confidence": sure, "logprobs": [0, math.log(sure)], "signal": rng.choice([0, 0, 0.9])}
            return probe(int(at), str(rng.choice(["7", "7", "7", "7.0", "8", ""])), **seen)

        grid, loose = range(32, 6000, 32), sorted(set(rng.integers(1, 6000, 20)))
        banks = {bank: list(map(row, loose)) for bank in ("deer", "margin", "entropy", "similarity")}
        return trajectory(6000, **banks, dense=list(map(row, grid)), wording=list(map(row, grid)))

    def decisions(some, budget):
        decider = Decider(recorded(some, budget=budget).probes)
        stops = [(found.taken, found.at[0, -1]) for found in map(decider.stops, group(ONE_OF_EACH))]
        return [taken.position[i] if i >= 0 and taken.position[i] <= now else None for taken, i in stops]

    before, whole = made_up(), made_up()
    assert decisions([whole], now) == decisions([before, whole], 10**6)
