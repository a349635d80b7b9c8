"""Reading labelled sheets."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsettled
from unsettled.api.workspace import views
from unsettled.early_exit.diagnostics import taxonomy
from unsettled.store.store import Store

EXAMPLES = Path(__file__).parents[2] / "examples/labels"
CLEAN = "trajectory_id,label\na,A\nb,D\nc,D\n"


@pytest.fixture
def read(cli, tmp_path):
    def run(*contents):
        words = []
        for number, content in enumerate(contents):
            (path := tmp_path / str(number) / "labels.csv").parent.mkdir(exist_ok=True)
            path.write_text(content, encoding="utf-8")
            words += ["--sheet", path]
        return cli("taxonomy", "read", *words, "--format", "json")

    return run


def test_the_examples(cli):
    first, second, adjudicated = (EXAMPLES / f"{name}.csv" for name in ("first", "second", "adjudicated"))
    sheets = "--sheet", first, "--sheet", second, "--adjudicated", adjudicated
    finished = cli("taxonomy", "read", *sheets, "--format", "json")
    assert [row["stops"] for row in finished.json()] == [1, 1, 1, 2, 1, 3, 1, 0, 1, 1, 1, 1, 1, 2, 1]
    # They agree on 24 of 36, and by chance on 3 + 1 + 0 + 2 + 1.
    assert finished.err.strip().endswith(f"agree on 66.7% of 6 stops; kappa is {17 / 29:.3f}.")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffMy labels\n\nLabel;Trajectory ID\r\nd ;c\r\n;\r\na;a\r\nD;b\r\n",
        "trajectory_id,automatic_label,label\n'a,E,A\nb,E,D\nb,E,D\nc,E,D\nd,E,\n",
    ],
)
def test_a_sheet_as_people_save_it(read, content):
    finished = read(CLEAN, content)
    assert [row["stops"] for row in finished.json()] == [1, 0, 0, 2, 0] * 2
    assert "agree on 100.0% of 3 stops; kappa is 1.000" in finished.err


def test_kappa_is_undefined_on_one_label(read):
    assert "kappa is undefined" in read("problem_id,label\n4,A\n", "problem_id,label\n4.0,A\n").err


def test_bad_sheets_are_refused_and_earlier_labels_stay(read, cli):
    read(CLEAN)
    for content, cause in [
        ("trajectory_id,label\na,A\nb,A/D\n", "line 3: label: give one of the letters A to E"),
        ("trajectory_id,label\na,A\na,B\n", "line 3: an earlier row gives this stop another label"),
        ("trajectory_id,label\n,A\n", "line 2: trajectory_id: needs a value"),
        ("trajectory_id,automatic_label,label\na,D,\n", "has no labels yet"),
        ("trajectory_id,automatic_label\na,D\n", "header with"),
        ("trajectory_id,label\nz,A\n", "labels none of the stops"),
        ("trajectory_id,rule_id,label\na,one,A\na,two,A\n", "under another rule"),
    ]:
        finished = read(CLEAN, content)
        assert finished.code == 2
        assert cause in finished.err
    assert len(cli("sql", "FROM error_labels", "--format", "json").json()) == 3


def test_sheets_must_be_given_and_differ(cli):
    assert "no sheet" in cli("taxonomy", "read").err
    assert "given twice" in cli("taxonomy", "read", *["--sheet", EXAMPLES / "first.csv"] * 2).err


@given(st.text("aAdF4.0'\",;\n \0"))
def test_any_sheet_gives_labels_or_a_message(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("sheet")
    (path := folder / "sheet.csv").write_text(f"trajectory_id,label\n{rows}", encoding="utf-8")
    store = Store.open(str(folder), "labels")
    with suppress(unsettled.InputError):
        taxonomy.store_labels(store, [path], None)
        stored = store.read(taxonomy.ERROR_LABELS, [store.manifest(taxonomy.STAGE).shards[0].key])
        assert set(stored["label"].to_pylist()) <= {"A", "D"}


def test_the_first_pass(tmp_path):
    cases = [
        ("7", "B", False, "E"),
        ("\\text{(C)}", "B", True, "B"),
        ("7", "6", False, "D"),
        ("7", "6", None, "D"),
        ("-5", "5", True, "C"),
        ("[2,3)", "(2,3)", True, "C"),
        ("7", "\\frac{1}{2}", True, "A"),
        ("9\\pi", "6\\pi", True, "B"),
    ]
    with views(unsettled.configure(f"storage.root={tmp_path}")) as connection:
        for *stop, label in cases:
            assert connection.execute("SELECT first_pass(?, ?, ?)", stop).fetchall() == [(label,)], stop
