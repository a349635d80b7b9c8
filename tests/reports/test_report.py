"""What a report says and writes, for finished and partial experiments."""

import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest
from support import s3
from support.all_rounder import FORMULA

from unsettled.reports import cost, sheets
from unsettled.reports.document import Sheet
from unsettled.store.files import Files

FIGURES = (
    "frontier frontier-test window-by-share-drop transfer transfer-selected consensus-timing window-sweep "
    "matched-saving wrong-stops phase-diagram gain-against-margin terms-sequential multipliers "
    "plan-against-actual"
)


@pytest.fixture(scope="module", autouse=True)
def object_storage(tmp_path_factory):
    """Started before the other tests, as a new server stalls writes for its first 15 seconds."""
    with s3.seaweedfs(tmp_path_factory.mktemp("s3")) if s3.WEED else nullcontext() as environment:
        yield environment


@pytest.fixture
def keeping(finished, tmp_path, cli):
    """`report` on a copy of the finished store that has only these stages."""

    def prepare(*stages):
        shutil.copytree(finished.config.storage.root, root := tmp_path / "store")
        for manifest in (root / "experiments/custom/manifests").iterdir():
            if manifest.stem not in stages:
                manifest.unlink()
        return lambda *words: cli("report", *finished.overrides, f"storage.root={root}", *words)

    return prepare


def test_the_verdicts_carry_the_views_figures(finished):
    early_exit, discussion, debate = finished.results["report"].to_pylist()
    (chosen,) = finished.rows(
        "FROM gate_results JOIN selections USING (gate, rule_id) "
        "WHERE gate = 'conservative' AND scope = 'dev'"
    )
    assert early_exit["verdict"] == "Stopping early can pay: some consensus rules pass a gate on dev."
    assert f"saves {chosen['net_saving']:.1%} of tokens and loses 0.00 pp" in early_exit["reasons"][1]
    assert early_exit["reasons"][1].endswith("It is confirmed on test.")
    assert early_exit["reasons"][2].startswith("Passing a gate is no guarantee: on the 2 problems of test")
    assert discussion["verdict"] == "Discussion is not shown to beat voting, in 4 settings."
    (costs,) = (row for row in finished.results["debate"].to_pylist() if row["protocol"] == "sequential")
    assert debate["verdict"] == f"A debate costs {costs['multiplier']:.1f} times as much as a single pass."
    assert all(row["simulated"] and not row["missing"] for row in (early_exit, discussion, debate))


def test_every_figure_and_table_is_a_file(finished):
    folder, page = finished.page.parent, finished.page.read_text(encoding="utf-8")
    sections = "verdict frontier transfer trajectories why discussion cost provenance"
    assert re.findall(r'<section id="(\w+)"', page) == sections.split()
    assert page.count("<img alt=") == len(list(folder.glob("figures/*.png")))
    for name in FIGURES.split():
        assert (folder / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    for name in re.findall(r'id="table-([\w-]+)"', page):
        assert {row["simulated"] for row in finished.table(name) if "simulated" in row} <= {"true"}
        assert r"\bottomrule" in (folder / f"tables/{name}.tex").read_text(encoding="utf-8")
    assert [row["purpose"] for row in finished.table("held-out-reads")] == ["confirm", "diagnose"]
    assert finished.table("seals")[0]["seal"] == finished.results["seal"]["seal"][0].as_py()


def test_sheets_keep_text_as_text(finished):
    rows = finished.table("multipliers")
    assert f"'{FORMULA}" in {row["case_id"] for row in rows}
    assert {row["simulated"] for row in rows} == {"true"}
    assert r"50\%\_\&\_\#" in (finished.page.parent / "tables/multipliers.tex").read_text(encoding="utf-8")


def test_latex_has_units_intervals_and_no_commands_from_cells():
    rows = {"name": [r"[\input{x}$"], "drop_pp": [-0.5], "drop_pp_low": [-2.0], "drop_pp_high": [1.0]}
    lines = sheets.latex(Sheet("t", "5% & more", pa.table(rows | {"net_saving": [0.25]})), False).splitlines()
    assert r"\caption{5\% \& more}" in lines
    assert r"Name & Drop (pp) & Net saving \\" in lines
    assert r"{[}\textbackslash{}input\{x\}\$ & $-$0.50 ($-$2.00 to 1.00) & 25.0\% \\" in lines


def test_large_and_small_figures_have_no_exponent():
    rows = pa.table({"spent_usd": [23_450.0, 0.000012], "planned": [1_250_000.0, 7.0]})
    shown = [[cell.text for cell in column.cells] for column in sheets.columns(rows)]
    assert shown == [["$23,450", "$0.000012"], ["1,250,000", "7"]]


@pytest.mark.parametrize(("unit", "word"), [("usd", "cost"), ("tokens", "tokens")])
def test_a_multiplier_without_a_price_is_not_called_a_cost(unit, word):
    row = {"protocol": "sequential", "multiplier": 8.66, "gain_pp": None, "unit": unit}
    assert cost._tile(row, None).unit == f"the {word} of a single pass"


def test_before_a_seal_nothing_held_out_is_shown(finished, keeping):
    report = keeping("traces", "sweep")
    ids = {row["split"]: row["trajectory_id"] for row in finished.rows("FROM baselines")}
    for name, cause in ((ids["test"], "is held out"), ("m/b/1/2", "there is no trajectory 'm/b/1/2'")):
        refused = report("--trajectory", name)
        assert refused.code == 2 and cause in refused.err

    early_exit, discussion, debate = report("--trajectory", ids["dev"], "--format=json").json()
    assert early_exit["missing"] == ["The stage `seal` is missing: run `seal`."]
    assert early_exit["reasons"][1].endswith("It has not been tried on held-out data.")
    assert discussion["missing"] == ["The stage `discussion` is missing: run `discuss`."]
    assert debate["verdict"] == "No verdict on debate yet: none is stored."
    page = Path(early_exit["path"])
    text = page.read_text(encoding="utf-8")
    assert "What is missing" in text and "run <code>seal</code>" in text
    assert ids["test"] + '"' not in text
    assert f'"trajectories":[{{"trajectory_id":"{ids["dev"]}"' in text
    assert not list(page.parent.glob("figures/frontier-test.*"))  # the earlier report had them


def test_traces_alone_give_no_verdict_and_other_files_stay(keeping, tmp_path):
    (mine := tmp_path / "paper/figures/mine.pdf").parent.mkdir(parents=True)
    mine.write_text("mine")
    (tmp_path / "paper/report-files.txt").write_text("figures/../figures/mine.pdf\n")
    key = "+ray.runtime_env.env_vars.HF_TOKEN=hf_hidden"
    done = keeping("traces")("--out", tmp_path / "paper", "experiment.studies=[early_exit]", key)
    assert done.out.splitlines() == [
        "No verdict on early exit yet: no rule has been replayed. (Simulated data.)",
        "  The stage `sweep` is missing: run `sweep`.",
        "",
        f"Report: {tmp_path / 'paper/report.html'}",
    ]
    assert mine.read_text() == "mine"
    assert "hf_hidden" not in (tmp_path / "paper/report.html").read_text(encoding="utf-8")


def test_a_report_under_other_settings_says_so(keeping):
    (early_exit,) = keeping("traces", "sweep")(
        "gates.limits.conservative.max_drop_pp=9", "experiment.studies=[early_exit]", "--format=json"
    ).json()
    assert early_exit["missing"][0].startswith("The stage `sweep` is stale: changed since: gates")
    assert early_exit["missing"][-1].startswith("`diagnose` could not run")
    assert "drop at most 1 pp" in Path(early_exit["path"]).read_text(encoding="utf-8")


def test_an_empty_store_is_refused_and_left_alone(cli, tmp_path):
    refused = cli("report")
    assert refused.code == 2 and "experiment quickstart has no study stored" in refused.err
    assert not (tmp_path / "store").exists()


def test_run_ends_with_the_path_even_if_evidence_is_too_thin(finished, cli):
    borrowed = "experiment.name=thin", "experiment.traces_from=custom", "experiment.studies=[early_exit]"
    done = cli(
        "run", *finished.overrides, *borrowed, "gates.min_baseline_correct=30", "experiment.note=Hello"
    )
    *_, last = done.out.splitlines()
    assert done.code == 0 and "Hello" in done.out
    assert last == f"Report: {finished.config.storage.root}/experiments/thin/report/report.html"
    page = Path(last.removeprefix("Report: ")).read_text(encoding="utf-8")
    assert "<p>Hello</p>" in page
    assert "No verdict on early exit: dev has too little evidence." in page
    assert "The model is right on 2 of 2 trajectories, and it takes 30" in page


@pytest.mark.skipif(not s3.WEED, reason="needs seaweedfs")
def test_object_storage(finished, keeping, object_storage, tmp_path, monkeypatch):
    report = keeping("debate")
    for name, value in object_storage.items():
        monkeypatch.setenv(name, value)
    bucket, local = Files("s3://bucket/reported"), tmp_path / "store"
    needed = (
        "experiments/custom/manifests/*",
        "shards/debate_*/*",
        "**/logs/calls/*",
        "**/report-files.txt",
    )
    for path in (path for pattern in (*needed, "**/frontier.png") for path in local.glob(pattern)):
        bucket.put(str(path.relative_to(local)), path.read_bytes())
    (debate,) = report(f"storage.root={bucket.root}", "experiment.studies=[debate]", "--format=json").json()
    folder = "experiments/custom/report"
    assert debate["path"] == f"s3://bucket/reported/{folder}/report.html"
    assert debate["verdict"] == finished.results["report"]["verdict"][2].as_py()
    assert debate["verdict"].encode() in bucket.get(f"{folder}/report.html")
    figures = [Path(name).stem for name in bucket.names(f"{folder}/figures", ".png")]
    assert figures == ["multipliers", "plan-against-actual", "terms-sequential"]
