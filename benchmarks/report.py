"""The first `report` on the confirmed release, diagnostics included, beside the first `sweep`."""

import tempfile
from pathlib import Path

from benchmarks.harness import Figure, run_python


def measure(release: Path) -> list[Figure]:
    with tempfile.TemporaryDirectory() as root:
        steps = ["import", release], ["sweep"], ["seal"], ["confirm"], ["report"], ["report"]
        _, sweep_s, _, _, first_s, again_s = (
            run_python("-m", "unsettled", *words, "experiment=paper", f"storage.root={root}").wall_s
            for words in steps
        )
        page_mb = Path(root, "experiments/paper/report/report.html").stat().st_size / 1e6
    against = "`sweep` with no stored grades"
    return [
        Figure("First `report`, with `diagnose`", first_s, sweep_s, "s", against, "at least 1"),
        Figure("`report` again", again_s, sweep_s, "s", against, "at least 1"),
        Figure("The report's page", page_mb, 15, "MB", "the limit", "above 1"),
    ]
