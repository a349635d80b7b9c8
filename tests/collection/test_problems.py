import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from unsettled.config import configure
from unsettled.early_exit.collection.problems import load_problems
from unsettled.early_exit.collection.splits import canonical
from unsettled.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIG = configure("benchmark=[custom,gsm8k,quickstart]")


def load(path, earlier=(), seed=0, **changes):
    benchmark = replace(CONFIG.benchmarks["custom"], path=str(path), **changes)
    return load_problems("custom", benchmark, replace(CONFIG.collect.splits, seed=seed), earlier)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def numbered(count):
    return [{"problem": f"Problem {n}", "answer": n, "level": n % 7} for n in range(count)]


def splits(problems):
    return {canonical(problem.problem): problem.split for problem in problems}


def test_every_format_gives_the_examples_problems(tmp_path):
    rows = [json.loads(line) for line in (EXAMPLES / "problems.jsonl").read_text().splitlines()]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "p.parquet")
    expected = load(EXAMPLES / "problems.csv")
    assert Counter(problem.split for problem in expected) == {"train": 6, "dev": 2, "test": 2}
    for path in (EXAMPLES / "problems.jsonl", tmp_path / "p.json", tmp_path / "p.parquet"):
        assert load(path) == expected


def test_splits_are_stratified_seeded_and_blind_to_the_files_order(tmp_path):
    rows = numbered(500)
    problems = load(write(tmp_path / "a.jsonl", rows), stratify=("Level",))
    assert Counter(problem.split for problem in problems) == {"train": 300, "dev": 100, "test": 100}
    cells = Counter((problem.problem_id % 7, problem.split) for problem in problems)
    assert all(
        abs(cells[level, split] - 500 / 7 / 5) < 1.5 for level in range(7) for split in ("dev", "test")
    )
    random.Random(0).shuffle(rows)
    rows[0]["level"] = f" {rows[0]['level']}."  # the same stratum, typed another way
    assert splits(load(write(tmp_path / "b.jsonl", rows), stratify=("level",))) == splits(problems)
    assert splits(load(tmp_path / "b.jsonl", seed=1, stratify=("level",))) != splits(problems)


def test_copies_of_a_problem_share_a_split(tmp_path):
    copies = [row | {"problem": row["problem"].upper().replace(" ", "\n ")} for row in numbered(50)]
    problems = load(write(tmp_path / "p.jsonl", numbered(50) + copies))
    assert [problem.split for problem in problems[:50]] == [problem.split for problem in problems[50:]]


def test_an_edit_of_the_file_changes_no_other_problems_id_or_split(tmp_path):
    before = load(write(tmp_path / "p.jsonl", numbered(21)))
    after = load(write(tmp_path / "p.jsonl", numbered(51)[:0:-1]), before)
    assert set(before[1:]) <= set(after)
    assert len({problem.problem_id for problem in after}) == 50
    assert Counter(problem.split for problem in after) == {"train": 30, "dev": 10, "test": 10}


def test_a_copy_in_another_benchmark_shares_its_split_and_not_its_id(tmp_path):
    others = [replace(p, benchmark="other") for p in load(write(tmp_path / "a.jsonl", numbered(30)), seed=1)]
    problems = load(write(tmp_path / "b.jsonl", numbered(30)[::-1]), others)
    assert splits(problems) == splits(others) and problems[0].problem == "Problem 29"


def test_a_split_column_is_honoured(tmp_path):
    rows = [
        row | {"Split": label} for row, label in zip(numbered(3), ["Test", "validation", "test"], strict=True)
    ]
    assert [problem.split for problem in load(write(tmp_path / "p.jsonl", rows))] == ["test", "dev", "test"]


def test_a_limit_samples_and_keeps_ids(tmp_path):
    sample = load(write(tmp_path / "p.jsonl", numbered(100)), limit=10)
    assert len(sample) == 10 and max(problem.problem_id for problem in sample) > 9
    assert all(problem.reference == str(problem.problem_id) for problem in sample)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"problem": "What?"}, "line 2: reference"),
        ({"problem": " ", "answer": 1}, "line 2: problem"),
        ({"problem": "What?", "answer": [1]}, "line 2: answer"),
        ({"problem": "What?", "answer": 1, "split": "holdout"}, "line 2: split"),
        (
            {"problem": "first", "answer": 1, "split": "test"},
            "line 2: this problem is in test here and in train",
        ),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, row, message):
    path = write(tmp_path / "p.jsonl", [{"problem": "First", "answer": 0, "split": "train"}, row])
    with pytest.raises(InputError, match=f"p.jsonl, {message}"):
        load(path)


def test_a_misspelt_stratum_is_refused():
    with pytest.raises(InputError, match="topics"):
        load(EXAMPLES / "problems.csv", stratify=("topics",))


def test_a_data_set_is_read_from_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    gsm8k = CONFIG.benchmarks["gsm8k"]
    with pytest.raises(InputError, match=r"cannot download the data set openai/gsm8k.*gsm8k\.path=FILE"):
        load_problems("gsm8k", gsm8k, CONFIG.collect.splits)

    repository, commit = tmp_path / "datasets--openai--gsm8k", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (folder := repository / "snapshots" / commit / "main").mkdir(parents=True)
    for split in ("train", "test"):
        rows = [{"question": f"A {split} question?", "answer": "600 * 2 = <<600*2=1200>>1200\n#### 1,200"}]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}-00000-of-00001.parquet")
    with pytest.raises(InputError, match=r"gave 1 problems.* expects 1,319"):
        load_problems("gsm8k", gsm8k, CONFIG.collect.splits)
    gsm8k = replace(gsm8k, dataset=replace(gsm8k.dataset, size=1))
    (problem,) = load_problems("gsm8k", gsm8k, CONFIG.collect.splits)
    assert (problem.problem, problem.reference) == ("A test question?", "1,200")


def test_the_quick_starts_references_are_right():
    operations = {
        "add": lambda a, b: a + b,
        "subtract": lambda a, b: a - b,
        "multiply": lambda a, b: a * b,
        "divide": lambda a, b: a / b,
    }
    problems = load_problems("quickstart", CONFIG.benchmarks["quickstart"], CONFIG.collect.splits)
    assert len(problems) == 60
    for problem in problems:
        words = (
            problem.problem.replace("half", "2").replace("pairs.", "2").replace("?", " ").replace(".", " ")
        )
        numbers = sorted((int(word) for word in words.split() if word.isdigit()), reverse=True)
        assert int(problem.reference) in {operation(*numbers) for operation in operations.values()}
