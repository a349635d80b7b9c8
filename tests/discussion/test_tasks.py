import csv
import json
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.discussions import JSON_VALUES, write_log

from unsettled.config import configure
from unsettled.discussion.answers import plurality
from unsettled.discussion.tasks.sources import load_tasks
from unsettled.errors import InputError
from unsettled.store.identity import digest

FILES = {
    "custom": "custom.jsonl",
    "hiddenbench": "hiddenbench.json",
    "musique": "musique.jsonl",
    "medeinst": "medeinst.jsonl",
}


@pytest.fixture(scope="module")
def load():
    configured = {
        kind: configure(f"task={kind}", *[f"discussion.tasks.{kind}.path=x"] * (kind in FILES)).discussion
        for kind in ("hidden_profile", *FILES)
    }

    def run(kind, path=None, agents=5, **changes):
        base = configured[kind]
        source = replace(base.tasks[kind], **changes | ({"path": str(path)} if path else {}))
        return load_tasks(replace(base, agents=agents, tasks={kind: source}))[kind]

    return run


def rows_of(path):
    text = path.read_text(encoding="utf-8")
    return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))


def sides(task, notes):
    correct = sum(note.about == task.answer for note in notes)
    return len(notes) - correct, correct


def test_hidden_profiles_follow_the_design(load):
    tasks = load("hidden_profile")
    assert Counter(task.level for task in tasks) == dict.fromkeys(range(4), 30)
    votes = 0
    for task in tasks:
        pooled = [*task.briefing, *(note for hand in task.notes for note in hand)]
        assert sides(task, task.briefing) == (3, 1)
        assert (
            sorted(sides(task, h) for h in task.notes) == [(1, 2)] * (5 - task.level) + [(1, 4)] * task.level
        )
        assert sides(task, pooled) == (8, 11 + 2 * task.level)
        assert len({note.text.split(" ", 1)[1] for note in pooled}) == len(pooled)
        alone = [plurality(note.about for note in (*task.briefing, *hand)) for hand in task.notes]
        votes += plurality(alone) == task.answer
    assert votes == 30
    assert 45 < sum(task.options[0] == task.answer for task in tasks) < 75
    assert load("hidden_profile", per_level=2) == tasks[:8]


def test_hidden_profiles_for_any_team_that_can_solve_them(load):
    (task,) = load("hidden_profile", agents=1000, informed=[1000], per_level=1)
    assert len({note.text for hand in task.notes for note in hand}) == 5000
    with pytest.raises(InputError, match="do not favour the correct candidate"):
        load("hidden_profile", agents=2)


def test_all_of_hiddenbench(load, public_data):
    path = public_data / "hiddenbench.json"
    tasks = load("hiddenbench", path)
    assert Counter(task.agents for task in tasks) == {4: 58, 3: 7}
    assert max(Counter(task.options.index(task.answer) for task in tasks).values()) < 30
    for task, item in zip(tasks, rows_of(path), strict=True):
        assert sorted(note.text for (note,) in task.notes) == sorted(
            map(str.strip, item["hidden_information"])
        )
        assert [task.counted_as(option.upper()) for option in task.options] == list(task.options)


def test_the_musique_sample(load, public_data):
    path = public_data / "musique_train.jsonl"
    items = {item["id"]: item for item in rows_of(path) if item["answerable"]}
    tasks = load("musique", path)
    assert len(tasks) == 20
    for task in tasks:
        paragraphs = items[task.task_id]["paragraphs"]
        supporting = {
            f"{p['title']}: {' '.join(p['paragraph_text'].split()[:90])}"
            for p in paragraphs
            if p["is_supporting"]
        }
        held = sorted((sum(note.text in supporting for note in hand), len(hand)) for hand in task.notes)
        assert held == [(0, 1)] * (5 - task.level) + [(1, 2)] * task.level
        assert len(task.briefing) == 3 and not supporting & {note.text for note in task.briefing}


def test_free_text_is_normalized_and_aliases_are_merged(load, examples):
    (task,) = load("musique", examples / "tasks/musique.jsonl")
    assert {task.counted_as(said) for said in ("saint brevin.", "St. Brevin", "the St Brevin")} == {
        task.answer
    }
    assert task.counted_as("The  Harwick!") == task.counted_as("harwick") != task.answer
    assert len({task.counted_as(said) for said in ("1.5", "15", "-15", "C", "C++", "A")}) == 6


def test_medeinst_deals_the_decisive_finding(load, examples, tmp_path):
    cases = rows_of(examples / "tasks/medeinst.jsonl")
    traps = {case["case_id"]: case for case in cases if case["case_type"] == "trap"}
    unusable = [case | {"case_id": "two"} for case in cases[:2]]
    unusable[1]["narrative"] += "\n- A second change"
    cases[1]["narrative"] = cases[1]["narrative"].replace("- Headache", "-\xa0Headache \n  - at night\n---")
    tasks = load("medeinst", write_log(tmp_path / "cases.jsonl", cases + unusable))
    assert [task.level for task in tasks] == [0, 1, 2]
    for task in tasks:
        trap, control = traps[task.task_id], cases[cases.index(traps[task.task_id]) - 1]
        held, briefing = [note.text for (note,) in task.notes], {note.text for note in task.briefing}
        assert held.count(trap["narrative"].rpartition("- ")[2]) == task.level
        assert len(briefing) == 6 and not briefing & set(held)
        assert task.answer == trap["ground_truth"] and control["ground_truth"] in task.options
        assert len(set(task.options)) == 5


def test_own_tasks_from_jsonl_or_a_spreadsheet(load, examples, tmp_path):
    tasks = load("custom", examples / "tasks/custom.jsonl")
    assert [(t.agents, t.is_tagged, len(t.options)) for t in tasks] == [
        (3, True, 3),
        (3, False, 0),
        (5, False, 3),
    ]
    names = ["id", "question", "answer", "options", "aliases", "briefing", "notes"]
    with (path := tmp_path / "tasks.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Our tasks"], [], [name.title() for name in names]])
        for row in rows_of(examples / "tasks/custom.jsonl"):
            writer.writerow(json.dumps(v) if isinstance(v := row.get(n), list) else v for n in names)
    assert load("custom", path) == tasks


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": "outage"}, "also used at"),
        ({"question": " "}, "question"),
        ({"answer": "98"}, "not among the options"),
        ({"options": ["97", "97.0"]}, "all different"),
        ({"options": "91, 97"}, "JSON list"),
        ({"notes": ["alone"]}, "2 to 1000 agents"),
        ({"notes": [[{"text": "x", "about": "5"}], []]}, "about '5'"),
    ],
)
def test_a_bad_task_is_named_by_file_and_line(load, examples, tmp_path, change, cause):
    rows = rows_of(examples / "tasks/custom.jsonl")
    rows[2] |= change
    with pytest.raises(InputError, match=f"bad.jsonl, line 3: .*{cause}"):
        load("custom", write_log(tmp_path / "bad.jsonl", rows))


@pytest.mark.parametrize("kind", FILES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(data=st.data())
def test_any_task_file_gives_storable_tasks_or_a_message(load, examples, tmp_path, kind, data):
    rows = rows_of(examples / "tasks" / FILES[kind])
    row = data.draw(st.sampled_from(rows))
    row[data.draw(st.sampled_from(sorted(row)))] = data.draw(JSON_VALUES)
    try:
        tasks = load(kind, write_log(tmp_path / "fuzzed.jsonl", rows))
    except InputError as error:
        assert "fuzzed.jsonl" in str(error)
    else:
        assert digest(tasks) and all(task.counted_as(task.answer) == task.answer for task in tasks)
