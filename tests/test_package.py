"""The wheel, built from the sdist and run from an empty folder."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_is_whole_and_runs_anywhere(tmp_path):
    def python(*words, **options):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=empty, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (empty := tmp_path / "empty").mkdir()
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    sources = [path for folder in ("src/unsettled", "conf") for path in (ROOT / folder).rglob("*.*")]
    wanted = {str(path.relative_to(ROOT)).removeprefix("src/unsettled/") for path in sources}
    assert {name for name in wanted if "__pycache__" not in name} <= {
        name.removeprefix("unsettled/") for name in zipfile.ZipFile(wheel).namelist()
    }

    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    installed = {"env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import unsettled; print(unsettled.__file__)", **installed).startswith(str(site))
    shown = python(
        site / "bin/unsettled", "sql", "SELECT count(*) AS n FROM rule_summary", "--format=json", **installed
    )
    assert json.loads(shown) == [{"n": 0}]
    assert list(empty.iterdir()) == []
