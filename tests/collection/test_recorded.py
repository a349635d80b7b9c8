import csv
import json
from pathlib import Path

import pytest
from support.reasoning import TEMPLATE, TOKENIZER, Study, thinking_model, write_rows

import unsettled
from unsettled.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples/traces.jsonl"
ROW = {"problem": "What is 2 + 2?", "reference": "4", "reasoning": "Two and two.", "response": "\\boxed{4}"}


@pytest.fixture
def study(tmp_path, thinker):
    return Study(tmp_path, *thinker)


def bring(study, rows, *overrides):
    return unsettled.import_traces(study.config(*overrides), write_rows(study.folder / "traces.jsonl", rows))


def test_the_example_imports_through_the_command_as_jsonl_and_as_csv(cli, tmp_path):
    rows = [json.loads(line) for line in EXAMPLE.read_text().splitlines()]
    with (tmp_path / "traces.csv").open("w", newline="", encoding="utf-8-sig") as file:
        sheet = csv.writer(file, delimiter=";")
        sheet.writerows([["My traces"], [], [name.title() for name in rows[0]]])
        sheet.writerows([row.get(name, "").replace("\n", "\r\n") for name in rows[0]] for row in rows)
    for path in (EXAMPLE, tmp_path / "traces.csv"):  # the second adds nothing
        assert cli("import", path).code == 0
    query = "SELECT final_answer, finished FROM trajectories ORDER BY problem_id"
    found = [tuple(row.values()) for row in cli("sql", query, "--format=json").json()]
    assert found == [("12", True), ("210", True), ("81", True), ("48", True), ("", False)]


@pytest.mark.parametrize("opened", [False, True])
def test_a_trace_is_opened_and_closed_once_however_it_was_logged(tmp_path, opened):
    study = Study(tmp_path, *thinking_model(tmp_path, TEMPLATE + "<think>\n{# #}" * opened))
    written = "<think>\nTwo and two.\n</think>\n\n\\boxed{4}"
    logs = {}, {"reasoning": "<think>\nTwo and two."}, {"reasoning": written, "response": None}
    bring(study, [ROW | log | {"seed": seed} for seed, log in enumerate(logs)])
    stored = study.rows("SELECT prompt_token_ids || token_ids, final_answer FROM trajectories")
    decoded = [(TOKENIZER.decode(ids, False).partition("assistant\n")[2], answer) for ids, answer in stored]
    assert decoded == [(written, "4")] * 3


def test_reasoning_without_its_reply_is_read_for_its_answer_unless_it_was_cut_off(study):
    alone = {"reference": 4, "reasoning": "Maybe 5. No, the answer is 4."}
    bring(study, [alone | {"problem": "A"}, alone | {"problem": "B", "finish_reason": "Length"}])
    assert study.rows("SELECT final_answer FROM trajectories ORDER BY problem_id") == [("4",), ("",)]


def test_traces_of_one_problem_become_seeds_and_share_its_split(study):
    bring(study, [ROW | {"reasoning": f"Attempt {n}."} for n in (0, 1, 0)])
    bring(study, [ROW | {"reasoning": "Attempt 2."}, ROW | {"problem": "WHAT IS 2+2?", "benchmark": "Other"}])
    assert study.rows("SELECT benchmark, seed FROM trajectories ORDER BY ALL") == [
        *(("custom", seed) for seed in range(3)),
        ("other", 0),
    ]
    assert study.rows("SELECT count(DISTINCT split), sum(problems)::INT FROM environments") == [(1, 4)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reasoning": " "}, "reasoning"),
        ({"reference": "5", "seed": 1}, "the reference is '5', but an earlier one is '4'"),
        ({"reasoning": "Another.", "seed": 0}, "this problem already has another trace with seed 0"),
        ({"model": "Qwen/Qwen3-8B"}, "the model Qwen/Qwen3-8B is not selected"),
        ({"finish_reason": "content_filter"}, "finish_reason"),
        ({"benchmark": "../up"}, "benchmark"),
        ({"reasoning": "So. " * 5000}, "this trace does not fit the 8,192 tokens"),
        ({"reasoning": "x" * 4_000_000}, "this trace does not fit the 8,192 tokens"),
    ],
)
def test_a_bad_row_is_named_and_nothing_of_its_file_shows(study, change, message):
    with pytest.raises(InputError, match=f"traces.jsonl, line 2: {message}"):
        bring(study, [ROW, ROW | change], "collect.batch_size=1")
    assert not list(study.root.rglob("manifests/*"))


@pytest.mark.parametrize("odd", ["a second trace of one problem", "a seed for each request"])
def test_a_seed_that_few_problems_have_is_refused(study, odd):
    rows = [ROW | {"problem": f"Problem {n}", "split": "dev"} for n in range(5)]
    repeated, seeded = (
        [*rows, rows[0] | {"reasoning": "Again."}],
        [r | {"seed": n} for n, r in enumerate(rows)],
    )
    with pytest.raises(InputError, match="only 1 of 5 dev problems"):
        bring(study, repeated if "second" in odd else seeded)


def test_a_thinking_trace_is_refused_under_a_profile_that_cannot_think(tmp_path):
    with pytest.raises(InputError, match="line 1: this trace has a </think>"):
        bring(Study(tmp_path), [ROW | {"reasoning": "Hm.</think>4"}])


def test_importing_again_repairs_a_lost_shard(study):
    unsettled.import_traces(study.config(), EXAMPLE)
    whole = study.observations(), study.rows("FROM environments")
    min(study.root.glob("shards/trajectories/*")).unlink()
    unsettled.import_traces(study.config(), EXAMPLE)
    assert (study.observations(), study.rows("FROM environments")) == whole
