import csv
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.all_rounder import FORMULA, MARKUP, reply
from support.reasoning import SMALL, thinking_model, write_rows
from support.scripted import scripted, with_engine

import unsettled
from unsettled.config import Config


@dataclass
class Finished:
    config: Config
    overrides: tuple[str, ...]
    results: dict

    @property
    def page(self):
        return Path(self.results["report"]["path"][0].as_py())

    def table(self, name):
        with (self.page.parent / f"tables/{name}.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def rows(self, query):
        return unsettled.sql(self.config, query).to_pylist()


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """All three studies, run to the end on a scripted engine."""
    folder = tmp_path_factory.mktemp("finished")
    problems = [{"problem": f"What is {n} + 1? {MARKUP}", "reference": n + 1} for n in range(1, 11)]
    cases = [
        {"case_id": name, "question": "How many days?", "document": text * 40, "reference": "45"}
        for name, text in ((FORMULA, "Pay in 45 days. "), (MARKUP, "45 days. "), ("50%_&_#", "It is 45. "))
    ]
    notes = [[f"{name} knows {MARKUP}"] for name in (FORMULA, MARKUP, MARKUP)]
    task = {"id": MARKUP, "question": MARKUP, "options": [FORMULA, MARKUP], "answer": FORMULA, "notes": notes}
    write_rows(folder / "tasks.jsonl", [task])
    overrides = (
        *SMALL,
        *thinking_model(folder),
        f"storage.root={folder / 'store'}",
        "experiment.studies=[early_exit,discussion,debate]",
        f"benchmarks.custom.path={write_rows(folder / 'problems.jsonl', problems)}",
        "benchmarks.custom.budget=400",
        "collect.seeds={train:[1],dev:[1],test:[1]}",
        "collect.probes.dense.every=8",
        "rules=quickstart",
        "rules.grids.consensus.schedule=[every_16]",
        "rules.grids.consensus.window_size=[2,3,5]",
        "rules.grids.consensus.min_tokens=[0]",
        "gates.min_baseline_correct=2",
        "task=[hidden_profile,custom]",
        f"discussion.tasks.custom.path={folder / 'tasks.jsonl'}",
        "discussion.tasks.hidden_profile.per_level=3",
        "discussion.instructions=[honesty,cohesion]",
        "discussion.rounds=2",
        "discussion.probe=joint",
        f"debate.cases={write_rows(folder / 'cases.jsonl', cases)}",
        "debate.orders=[sequential]",
        "debate.max_votes=3",
    )
    config = with_engine(unsettled.configure(*overrides), scripted(reply))
    return Finished(config, overrides, unsettled.run(config))
