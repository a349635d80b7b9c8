"""The manual agrees with the product: its commands run, its links hold, and no column is left out."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

import unsettled
from unsettled.cli.main import COMMANDS, OVERRIDE, build_parser, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "storage/README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = re.compile(r"\s+# needs (a GPU|the internet|the release|a cluster|an endpoint)$")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands(page):
    """Each command of the page, with what it needs, if anything."""
    for line in re.findall(r"^\$ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE):
        needs = NEEDS.search(line)
        yield NEEDS.sub("", line), needs and needs[1]


@pytest.fixture(scope="module")
def quick_start(local_ray, tmp_path_factory):
    """A folder in which the quick start has run, and what it printed."""
    folder = tmp_path_factory.mktemp("quickstart")
    for name in ("examples", "storage/queries"):
        shutil.copytree(ROOT / name, folder / name)
    with chdir(folder), redirect_stdout(StringIO()) as printed:
        assert main(["run"]) == 0
    return folder, printed.getvalue()


def test_the_quick_start_runs_three_studies_and_ends_with_its_report(quick_start):
    folder, printed = quick_start
    assert Path(printed.split()[-1]).read_text(encoding="utf-8").lower().startswith("<!doctype html>")
    config = unsettled.configure(f"storage.root={folder / 'storage'}")
    assert {row["state"] for row in unsettled.status(config).to_pylist()} == {"complete"}
    for view in ("rule_summary", "discussion_estimates", "debate_runs", "calls"):
        assert len(unsettled.sql(config, f"FROM {view}")), view


@every_page
def test_commands_run(page, quick_start, tmp_path, monkeypatch, capsys):
    shutil.copytree(quick_start[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for command in (command for command, needs in commands(page) if not needs):
        if command.startswith("unsettled ") and not re.search(r"\$\(| \| |&&", command):
            assert main(shlex.split(command)[1:]) == 0, f"{command}\n{capsys.readouterr().err}"
        else:
            subprocess.run(["bash", "-eo", "pipefail", "-c", command], check=True)


@every_page
def test_commands_that_cannot_run_here_are_well_formed(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command in (command for command, needs in commands(page) if needs):
        if command.startswith("unsettled "):
            arguments, rest = build_parser().parse_known_args(shlex.split(command)[1:])
            assert not [word for word in rest if word.startswith("--")], command
            overrides = filter(OVERRIDE.match, [*arguments.words, *rest])
            unsettled.configure(*overrides, config_dir=arguments.config_dir)


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], target


def test_every_command_view_and_column_is_described(tmp_path):
    manual = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    config = unsettled.configure(f"storage.root={tmp_path}")
    listed = unsettled.sql(config, "SELECT table_name, column_name FROM information_schema.columns")
    # An interval's ends are described with the figure that they bound.
    names = {re.sub("_(low|high)$", "", name) for column in listed.columns for name in column.to_pylist()}
    assert len(names) > 100
    assert sorted(name for name in names if f"`{name}`" not in manual) == []
    assert [c.name for c in COMMANDS if f"unsettled {c.name}" not in manual] == []
