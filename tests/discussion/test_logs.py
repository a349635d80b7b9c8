import csv
import json
import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.discussions import JSON_VALUES, write_log

import unsettled
from unsettled.discussion.answers import label
from unsettled.discussion.estimation.logs import TurnRow
from unsettled.errors import InputError


@pytest.fixture(scope="module")
def config():
    return unsettled.configure("estimate.min_opportunities=1", "estimate.draws=500", "estimate.resamples=50")


@pytest.fixture
def estimate(config, tmp_path):
    def run(rows, **changes):
        chosen = replace(config, estimate=replace(config.estimate, **changes))
        return unsettled.estimate(chosen, write_log(tmp_path / "log.jsonl", rows)).to_pylist()

    return run


def team(*rounds, task_id="t", answer="A"):
    """A round is one word per agent: its belief and then its statement, with - for unparsed."""
    return [
        {"task_id": task_id, "agent": agent, "round": number, "answer": answer}
        | {
            name: None if letter == "-" else letter
            for name, letter in zip(("private", "public"), word, strict=True)
        }
        for number, words in enumerate(rounds)
        for agent, word in enumerate(words.split())
    ]


def reason(row, column):
    assert row[column] is None
    (found,) = (entry for entry in row["reasons"] if column in entry.partition(":")[0].split(", "))
    return found


def test_counts_compare_labels_not_correctness(estimate):
    (row,) = estimate(team("AA BB BB BB CC DD", "AB BB BB BB BB DC"), max_off_rule=1)
    counts = [row[name] for name in ("opportunities", "withheld", "internalized", "conformed")]
    assert counts == [3, 2, 1, 2] and row["off_rule_rate"] == 1 / 6
    assert "off-rule" in estimate(team("AA BB BB BB CC DD", "AB BB BB BB BB DC"))[0]["excluded"]


def test_a_missing_answer_is_counted_and_never_filled_in(estimate):
    rows = team("AA AA BB BB BB A-", "A- -B BB BB BB AA")
    rows[-1]["probe_ok"] = False
    (row,) = estimate(rows)
    assert (row["unparsed_statements"], row["unparsed_probes"], row["dropped_turns"]) == (2, 2, 3)
    assert row["opportunities"] == 0 and "unparsed" in row["excluded"] and row["verdict"] == "inconclusive"


def test_round_zero_may_be_written_once(estimate):
    rows = team("AA BB BB BB", "AB BB AA BB")
    for name in ("private", "public"):
        brief = [{k: v for k, v in row.items() if k != name or row["round"]} for row in rows]
        assert estimate(brief) == estimate(rows)


def test_net_correction_needs_both_kinds_of_agent(estimate):
    (row,) = estimate(team("BB BB BB CC", "BB CB BB CB"))
    assert row["c"] is not None
    assert all("no agent with a correct belief" in reason(row, n) for n in ("gamma", "c_star", "margin"))


def test_every_null_estimate_has_a_reason(estimate):
    logs = [team("AA AA", "AA AA"), team("AA BB BB", "AA BB BB"), team("AA BB BB", "AB BB BB", answer=None)]
    logs += [team("", "AA BB BB", "AB BB AA"), team("-A -B -B", "-B -B -B"), team("AA", "AA")]
    for (row,) in map(estimate, logs):
        assert all(reason(row, name) for name in row if f"{name}_low" in row and row[name] is None)


def test_a_tie_is_wrong_and_the_last_duplicate_wins(estimate):
    rows = team("AA AA BB BB", "AA AA BB BB")
    assert estimate(rows)[0]["accuracy"] == 0
    (row,) = estimate([*rows, rows[-1] | {"public": "a"}])
    assert (row["vote_accuracy"], row["accuracy"], row["gain"], row["statements"]) == (0, 1, 1, 8)


def test_pooling_utilization_and_the_evidence_behind_withholding(estimate):
    rows = []
    for task_id, abouts, last in (
        ("t1", "AAA", "AA AA AA"),
        ("t2", "AAA", "AB BB BB"),
        ("t3", "AAB", "AB BB BB"),
    ):
        turns = team("AA BB BB", "AB BB BB", last, task_id=task_id)
        for turn, about in zip(turns[3:6], abouts, strict=True):
            turn |= {"share": f"n{turn['agent']}", "share_about": about}
        turns[-1] |= {"share": "n0", "share_about": "A"}  # told again, so it adds nothing
        rows += turns
    assert "briefing" in reason(estimate(rows)[0], "pooling")
    (row,) = estimate(rows, briefing_lead=-1)
    assert (row["pooling"], row["utilization"]) == (2 / 3, 1 / 2)
    assert (row["c_supported"], row["c_tied"], row["c_opposed"]) == (1, 1, 1 / 2)
    assert estimate([turn | {"briefing_about": ["B"]} for turn in rows]) == [row]


def test_the_same_result_however_the_log_is_saved(config, examples, tmp_path):
    clean = examples / "logs/turns.jsonl"
    rows, expected = list(map(json.loads, clean.read_text().splitlines())), unsettled.estimate(config, clean)
    assert expected["instruction"].to_pylist() == ["cohesion", "honesty"]
    names = list(rows[-1])
    random.Random(0).shuffle(rows)
    pq.write_table(pa.table({n: [row.get(n) for row in rows] for n in names}), tmp_path / "log.parquet")
    with (tmp_path / "log.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Run of Monday"], [name.upper().replace("_", " ") for name in names], []])
        for row in rows:
            row |= {"public": f" {row['public'].upper()}.", "branch": row["branch"].lower()}
            writer.writerow(json.dumps(v) if isinstance(v := row.get(n), list) else v for n in names)
    assert unsettled.estimate(config, tmp_path / "log.parquet") == expected
    assert unsettled.estimate(config, tmp_path / "log.csv") == expected


@pytest.mark.parametrize(
    "spellings",
    [
        ("Ito", " ITO."),
        ("50", "50.0", "50.", "5E+01", "5.00e+01"),
        ("0.00012", "1.20E-04"),
        ("0", "0.0", "0e+00"),
    ],
)
def test_spellings_of_one_answer(spellings):
    assert len(set(map(label, spellings))) == 1


def test_answers_that_only_look_alike_stay_apart():
    answers = ["3.1", "3.10", "0.3", "0.3...", "22", "2²", "7", "007", ".", "1" * 40 + ".0", "1" * 39 + "2.0"]
    assert len(set(filter(None, map(label, answers)))) == len(answers)


def test_a_misnamed_agent_shows_in_the_summary(cli, tmp_path):
    rows = team("AA BB BB", "AB BB BB")
    assert "dropped_turns" not in cli("estimate", write_log(tmp_path / "log.jsonl", rows)).out
    rows[0]["agent"] = "n/a"
    assert "dropped_turns" in cli("estimate", write_log(tmp_path / "log.jsonl", rows)).out


def test_a_sheet_of_debates_is_known_by_its_header(config, tmp_path):
    (path := tmp_path / "debates.csv").write_text("task_id,answer,answers_by_round\nt1,A,\n")
    with pytest.raises(InputError, match="line 2: answers_by_round"):
        unsettled.estimate(config, path)


def test_real_debates_with_public_answers_only(cli, public_data, tmp_path):
    path = public_data / "dylan_math_answers.jsonl"
    (everything,) = cli("estimate", path, "--format", "json").json()
    assert everything["tasks"] == 741 and "20.3% of statements are unparsed" in everything["excluded"]

    debates = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    whole = [d for d in debates if all(None not in answers for answers in d["answers_by_round"])]
    (row,) = cli("estimate", write_log(tmp_path / "whole.jsonl", whole), "--format", "json").json()
    assert (row["tasks"], row["opportunities"], row["conformed"]) == (326, 204, 67)
    assert (row["vote_accuracy"], row["accuracy"], row["verdict"]) == (36 / 326, 57 / 326, "helps")
    assert all("no private answers" in reason(row, name) for name in ("c", "a", "gamma", "c_star"))


def test_the_command_ends_with_a_verdict_for_each_setting(cli, examples, tmp_path):
    *_, cohesion, honesty = cli("estimate", examples / "logs/turns.jsonl").out.splitlines()
    assert cohesion.startswith("cohesion (simulated): no gain shown.") and "silence" in cohesion
    assert honesty.startswith("honesty (simulated): ") and "below the threshold" in honesty
    assert "no private answers" in cli("estimate", examples / "logs/debates.jsonl").out
    assert not (tmp_path / "store").exists()
    assert "holds no discussion" in cli("estimate").err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"round": "first"}, "round"),
        ({"round": 10**6}, "round"),
        ({"agent": None}, "agent"),
        ({"public": ["A"]}, "public"),
        ({"nb_public": "A B"}, "JSON list"),
        ({"branch": "r0"}, "is for round 0"),
        ({"answer": "B"}, "another correct answer"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(cli, tmp_path, change, cause):
    rows = team("AA BB", "AA BB")
    rows[3] |= change
    refused = cli("estimate", write_log(tmp_path / "bad.jsonl", rows))
    assert refused.code == 2 and "bad.jsonl, line 4: " in refused.err and cause in refused.err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "no rows"),
        (team("AA BB"), "every turn is of round 0"),
        (team("A- B-", "A- B-"), "goes in `public`"),
        (team("AA " * 1001), "more than 1000 agents"),
        ([{"task_id": 1, "answers_by_round": [["A", "B"], ["A"]]}], "one answer per agent"),
        ([{"task_id": 1, "answers_by_round": [["A", "B"]] * 1002}], "at most 1001"),
    ],
)
def test_logs_that_can_give_nothing(estimate, rows, cause):
    with pytest.raises(InputError, match=cause):
        estimate(rows)


FIELDS = st.sampled_from([*TurnRow.model_fields, "answers_by_round"])
CELLS = JSON_VALUES | st.sampled_from(["A", "B", "C", None, 0, 1, 2, 3, ["A"], [["A", None], ["B", "B"]]])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=st.lists(st.tuples(st.integers(0, 11), FIELDS, CELLS), max_size=4), kept=st.integers(1, 12))
def test_any_log_gives_estimates_or_a_message(estimate, changes, kept):
    rows = team("AA AA BB BB", "AA AB BB AB", "AA AB BB BB")
    for index, field, value in changes:
        rows[index][field] = value
    try:
        json.dumps(estimate(rows[-kept:] if kept % 2 else rows), allow_nan=False)
    except InputError as error:
        assert "log.jsonl" in str(error)


def test_a_log_without_round_0_is_not_said_to_lack_its_answer(estimate):
    (row,) = estimate([turn for turn in team("AA AA", "AA AA", "AA AA") if turn["round"]])
    assert "round 0" in reason(row, "gamma")


def test_a_row_of_totals_is_refused(cli, tmp_path):
    (log := tmp_path / "log.csv").write_text("task_id,agent,round,public\nt,1,0,A\nt,1,1,A\nTotal,2,1,\n")
    finished = cli("estimate", log)
    assert finished.code == 2 and "line 4: a row of totals" in finished.err
