"""What all commands share: configuration, output and errors."""

import subprocess
import sys

import pytest

from unsettled.cli.main import COMMANDS


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "unsettled", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert not loaded & {"ray", "numpy", "pyarrow", "duckdb", "hydra", "pydantic"}
    assert all(command.name.split()[0] in shown.stdout for command in COMMANDS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sweep", "gates.selct_on=dev"], "gates.selct_on: unknown key"),
        (["sweep", "+gates.colour=red"], "gates.colour: unknown key"),
        (["sweep", "gates.select_on=test"], "gates.select_on"),
        (["sweep", "experiment=nope"], "paper"),
        (["sweep", "experiment.name=../up"], "experiment.name"),
        (["sweep", "stray"], "unexpected argument 'stray'"),
        (["sweep"], "has no traces"),
        (["import"], "needs PATH"),
        (["import", "absent.tar.xz"], "absent.tar.xz"),
        (["sql", "SELEKT 1"], "syntax error"),
        (["config", "--config-dir", "absent"], "not a folder"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_work(cli, tmp_path, words, message):
    finished = cli(*words)
    assert (finished.code, finished.out) == (2, "")
    assert message in finished.err
    assert not (tmp_path / "store").exists()


def test_every_format(cli):
    query = "SELECT 1.5 AS x, '=1' || chr(27) AS t, NULL AS n WHERE 1=1"
    assert cli("sql", query, "--format", "json").json() == [{"x": 1.5, "t": "=1\x1b", "n": None}]
    assert cli("sql", query, "--format", "csv").out == "x,t,n\n1.5,'=1\x1b,\n"
    assert cli("sql", query).out.splitlines()[2].split() == ["1.5", "=1", "-"]


def test_values_need_no_hydra_quoting(cli):
    root = "/data/Müller's runs (2)/a=b"
    assert cli("config", f"storage.root={root}", "--format", "json").json()["storage"]["root"] == root


@pytest.mark.parametrize("name", ["2027_01", "1.10", "1e3"])
def test_a_name_that_looks_like_a_number_is_kept_as_typed(cli, name):
    shown = cli("config", f"storage.root={name}", f"experiment.name={name}", "--format", "json").json()
    assert shown["storage"]["root"] == shown["experiment"]["name"] == name


def test_columns_of_one_name_all_reach_json(cli):
    rows = cli("sql", "SELECT 1 AS n, 2 AS n, 3 AS n_1", "--format", "json").json()
    assert rows == [{"n": 1, "n_2": 2, "n_1": 3}]


def test_ray_receives_plain_values_and_keys_are_not_printed(cli):
    variables = "+ray.runtime_env.env_vars={RUN:'s${collect.splits.seed}',HF_TOKEN:hunter2}"
    shown = cli("config", variables, "collect.splits.seed=7", "--format", "json").json()
    assert shown["ray"]["runtime_env"] == {"env_vars": {"RUN": "s7", "HF_TOKEN": "***"}}


@pytest.fixture
def with_yaml(cli, tmp_path):
    def run(content):
        (tmp_path / "grading").mkdir()
        (tmp_path / "grading/default.yaml").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return cli("config", "--config-dir", tmp_path, "--format", "json")

    return run


def test_the_users_yaml_wins_over_a_built_in_file_however_it_was_saved(with_yaml):
    assert (
        with_yaml("\ufeff---\r\nverdicts: null\r\n\r\ntimeout_s: '7'  \r\n").json()["grading"]["timeout_s"]
        == 7
    )


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))
ECHOES = "a0: xx\n" + "".join(f"a{i}: '{f'${{.a{i - 1}}}' * 9}'\n" for i in range(1, 14))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("verdicts: null\n\ttimeout_s: 7\n", "line 2"),
        ("timeout_s: 1\ntimeout_s: 2\n", "duplicate key"),
        ("- a list\n", "default"),
        ("# é\n".encode("cp1252"), "not UTF-8"),
        ("timeout_s: ${grading.timeout_s}\nverdicts: null\n", "interpolation"),
        ("a: &a [*a]\n", "default.yaml"),
        pytest.param("a: " + "[" * 5000 + "]" * 5000, "nested", id="nesting"),
        pytest.param("#" * (2 << 20), "larger than", id="size"),
        pytest.param(LAUGHS, "values", id="aliases"),
        pytest.param(ECHOES, "references", id="references"),
    ],
)
def test_bad_yaml_is_refused_quickly(with_yaml, content, message):
    finished = with_yaml(content)
    assert finished.code == 2
    assert message in finished.err


def test_grade_keeps_the_order_of_rows(cli, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text("Reference;Answer\n025;25\n1/2;\n0.75;\\frac{6}{8}\n500;5\n")
    assert [row["equal"] for row in cli("grade", pairs, "--format", "json").json()] == [
        True,
        False,
        True,
        False,
    ]
