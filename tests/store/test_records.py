import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsettled import InputError
from unsettled.store import records


class Item(records.Row):
    problem_id: int
    answer: str | None


def read(folder, name, content):
    (path := Path(folder, name)).write_bytes(content.encode() if isinstance(content, str) else content)
    return [(row.problem_id, row.answer) for _, row in records.read_rows(path, Item)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'problem_id,answer\n1,"1,5"\n2,\n'),
        ("a.CSV", "\ufeffProblem ID;ANSWER\r\n1;1,5\r\n;\r\n\r\n2;\r\n"),
        ("a.csv", 'Results, March\n\nanswer,notes,problem-id\n"1,5",x,1\nanswer,notes,problem-id\n,,2'),
        ("a.tsv", "problem_id\tanswer\t\n 1\t1,5 \t\n2\t\t\n"),
        ("a.jsonl", '{"problem_id": 1, "answer": "1,5"}\n\n{"Problem_ID": "2", "answer": null}'),
        ("a.json", '[{"problem_id": 1.0, "answer": "1,5"},\n {"problem_id": 2, "answer": null}]'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    assert read(tmp_path, name, content) == [(1, "1,5"), (2, None)]


def test_parquet(tmp_path):
    pq.write_table(pa.table({"Problem ID": [1], "answer": [7]}), sink := pa.BufferOutputStream())
    assert read(tmp_path, "a.parquet", sink.getvalue().to_pybytes()) == [(1, "7")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'problem_id,answer\n1,"two\nlines"\nx,3\n', "line 4: problem_id"),
        ("a.csv", "problem_id,answer\n1,1,5\n", "line 2: more cells"),
        ("a.csv", "problem_id,answer\n1\n", "line 2: answer"),
        ("a.csv", 'problem_id,answer\n1,"cut', "line 2"),
        ("a.csv", "problem_id,answer,Answer\n1,2,3\n", "answer appears twice"),
        ("a.csv", "id,reply\n1,2\n", "header with: problem_id, answer"),
        ("a.csv", "problem_id,answer\n", "holds no rows"),
        ("a.csv", "problem_id,answer\n1,é\n".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"problem_id": 1, "answer": ""}\n{"problem_id', "line 2: not valid JSON"),
        ("a.jsonl", '{"problem_id": 1, "answer": "\\ud800"}', "line 1"),
        pytest.param("a.jsonl", "[" * 10**6, "nested too deeply", id="nesting"),
        pytest.param("a.jsonl", " " * (records.MAX_ROW_CHARS + 1), "longer than", id="length"),
        ("a.json", '[\n{"problem_id": 1, "answer": ""},\n\n3]', r"line 4 \(item 2\)"),
        ("a.parquet", "PAR1", "cannot read"),
        ("a.xlsx", "", "ends in one of"),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, name, content)
    assert name in str(refusal.value)


PIECES = [
    *'[]{},;:"\t\r\n\0 \\',
    "1",
    "1e999",
    "null",
    "problem_id,answer\n",
    '"problem_id":1',
    '"answer":"x"',
]


@given(st.sampled_from(["a.csv", "a.json", "a.jsonl"]), st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_gives_rows_or_a_message(name, pieces):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        assert all(isinstance(number, int) for number, _ in read(folder, name, "".join(pieces)))
