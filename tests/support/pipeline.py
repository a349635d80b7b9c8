"""Every stage that writes, on scripted models. As a program: python -m support.pipeline FOLDER ROOT"""

import json
import re
import sys
from pathlib import Path

from support import reasoning, release
from support.discussions import talking
from support.scripted import configured, portable, scripted, with_engine

import unsettled
from unsettled.api.workspace import CATALOGS, views, working

PAPER = *release.SMALL, "gates.min_baseline_correct=2"
VARYING = re.compile(r"latency|^run_id$")  # columns that differ from run to run


@portable
def arguing(request, _model):
    return f"I have read it twice. Answer: {request.seed % 3}"


def write_inputs(folder):
    release.write_release(folder / "release", problems=10)
    reasoning.write_problems(folder / "problems.jsonl", range(20))
    cases = [{"case_id": f"c{n}", "question": f"What is {n} mod 3?", "reference": n % 3} for n in range(6)]
    reasoning.write_rows(folder / "cases.jsonl", cases)
    (folder / "thinker.json").write_text(json.dumps(reasoning.thinking_model(folder)))
    return folder


def experiments(folder, root):
    """The configuration of each experiment, by name."""

    def made(script, *overrides):
        return with_engine(configured(f"storage.root={root}", *overrides), scripted(script, concurrency=2))

    thinker = json.loads((folder / "thinker.json").read_text())
    own = *reasoning.SMALL, *thinker, f"benchmarks.custom.path={folder / 'problems.jsonl'}"
    teams = "discussion.tasks.hidden_profile.per_level=2", "discussion.tasks_per_shard=1"
    return {
        "paper": made(reasoning.reason, *PAPER),
        "custom": made(reasoning.reason, *own, "collect.banks=[dense,deer]"),
        "teams": made(talking, "experiment.name=teams", *teams),
        "debates": made(arguing, "experiment.name=debates", f"debate.cases={folder / 'cases.jsonl'}"),
    }


def run(folder, root):
    configs = experiments(folder, root)
    with working(configs["paper"]) as cluster:
        unsettled.import_release(configs["paper"], folder / "release")
        cluster.start()  # one Ray for all four
        for step in (unsettled.sweep, unsettled.seal, unsettled.confirm, unsettled.diagnose):
            step(configs["paper"])
        unsettled.collect(configs["custom"])
        unsettled.discuss(configs["teams"])
        unsettled.run_debates(configs["debates"])


def contents(folder, root):
    """The sorted rows of every published table. Logs are left out: they rightly hold repeated attempts."""
    tables = [table for catalog in CATALOGS for table in catalog.tables if not table.log]
    found = {}
    for name, config in experiments(folder, root).items():
        with views(config) as database:
            for table in tables:
                columns = ", ".join(f'"{c}"' for c in table.schema.names if not VARYING.search(c))
                if rows := database.execute(f"SELECT {columns} FROM {table.name} ORDER BY ALL").fetchall():
                    found[name, table.name] = rows
    return found


if __name__ == "__main__":
    try:
        run(Path(sys.argv[1]), sys.argv[2])
    except unsettled.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
