"""The figures of docs/diagnostics.md, on the paper's released traces."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

import unsettled

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/diagnostics.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def folder(public_data, paper_store, tmp_path_factory, local_ray):
    folder = tmp_path_factory.mktemp("paper")
    with tarfile.open(public_data / "release.tar.xz") as archive:
        archive.extractall(folder, (m for m in archive if "taxonomy_" in m.name), filter="data")
    shutil.copytree(paper_store, folder / "storage")
    config = configure(folder)
    unsettled.diagnose(config)
    sheets = sorted(folder.glob("release/taxonomy_review_*.csv"))
    unsettled.read_labels(config, sheets, next(folder.rglob("taxonomy_adjudicated.csv")))
    return folder


def configure(folder, *overrides):
    return unsettled.configure("experiment=paper", f"storage.root={folder / 'storage'}", *overrides)


def ask(config, query):
    return [tuple(row.values()) for row in unsettled.sql(config, query).to_pylist()]


def test_every_figure_of_the_table_is_what_its_query_gives(folder):
    table = [line.strip("| ").split(" | ") for line in PAGE.split("| `QUERY` |")[1].strip().splitlines()[1:]]
    assert len(table) > 20
    config, values, missing = configure(folder), [], []
    for figure, _, ours, _, query in table:
        if query != "The same":
            query = re.sub(r"\$\(cat (.*)\)", lambda m: (ROOT / m[1]).read_text(), query.strip("`"))
            values = [float(v) for row in ask(config, query) for v in row if not isinstance(v, str | None)]
        for number in re.findall(r"-?[\d.]+", re.sub(r",(?=\d)", "", ours)):
            decimals = len(number.partition(".")[2])
            shown = {round(value * scale, decimals) for value in values for scale in (1, 100)}
            if float(number) not in shown:
                missing.append((figure, number))
    assert missing == []


def test_the_authors_verdicts_close_the_differences_put_down_to_grading(folder, public_data):
    verdicts = f"grading.verdicts={public_data / 'expected/authors_verdicts.parquet'}"
    config = configure(folder, "experiment.name=theirs", "experiment.traces_from=paper", verdicts)
    unsettled.sweep(config)
    unsettled.diagnose(config)
    windows = "window_sweep WHERE scope = 'dev' AND window_size IN (1, 12, 24, 30) ORDER BY window_size"
    assert ask(config, f"SELECT stops, lost, rescued FROM {windows}") == [
        (668, 360, 10),
        (420, 40, 7),
        (193, 13, 5),
        (121, 8, 4),
    ]
    matched = ask(config, (ROOT / "storage/queries/matched_on_train_and_dev.sql").read_text())
    assert [round(drop, 1) for family, _, drop in matched if family == "consensus"] == [6.0, 8.3]


def test_transfer_and_intervals(folder):
    config = configure(folder)
    rows = "FROM transfer WHERE gate = 'conservative' AND family = 'consensus'"
    correlations = f"SELECT round(drop_correlation, 2) {rows} AND from_scope = 'dev' ORDER BY to_scope DESC"
    assert ask(config, correlations) == [(0.98,), (0.97,)]
    counts = (
        f"SELECT passing_from, passing_to, passing_both {rows} AND from_scope = 'train' AND to_scope = 'test'"
    )
    assert ask(config, counts)[0] == pytest.approx((478, 484, 364), abs=12)
    widths = "SELECT problems, drop_pp_high - drop_pp_low, pooled_drop_pp_high - pooled_drop_pp_low"
    deer = "FROM rule_intervals WHERE scope = 'dev' AND rule_id = 'deer(threshold=0.995)'"
    assert ask(config, f"{widths} {deer}")[0] == pytest.approx((114, 16, 4.5), abs=1)


def test_the_first_pass_beside_the_adjudicated_labels(folder):
    sheet, adjudicated = (next(folder.rglob(f"taxonomy_{name}.csv")) for name in ("review_1", "adjudicated"))
    guess = "first_pass(target_gold, stop_answer_wrong, stop_answer_wrong = final_answer)"
    both = f"'{sheet}' JOIN '{adjudicated}' USING (problem_id)"
    missed = f"count_if({guess} = 'D' AND adjudicated_type = 'A')"
    query = f"SELECT count_if({guess} = adjudicated_type), {missed} FROM {both}"
    assert ask(configure(folder), query) == [(111, 13)]


def test_plain_duckdb_and_a_notebook_see_the_same(folder, monkeypatch):
    monkeypatch.chdir(folder)
    plain, notebook = {}, {}
    for code, names in zip(
        re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), (plain, notebook), strict=True
    ):
        exec(code, names)
    assert plain["timing"] == [tuple(row.values()) for row in notebook["timing"].to_pylist()]
    assert len(plain["timing"]) == 11
