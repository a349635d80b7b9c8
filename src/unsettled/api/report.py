"""One report for every study of an experiment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

import unsettled
from unsettled.api.debate import pricing
from unsettled.api.store import STAGES, status
from unsettled.api.workspace import open_store, views
from unsettled.config import Config, printable
from unsettled.errors import InputError
from unsettled.reports import cost, discussion, early_exit, folder, page, provenance
from unsettled.reports.document import Study
from unsettled.reports.views import Row, Views

# For a study: once this stage is stored, this step derives more from it, with no model and no Ray.
DERIVED = {"early_exit": ("sweep", "diagnose"), "discussion": ("discussion", "estimate")}
SCHEMA = pa.schema(
    dict.fromkeys(("study", "verdict"), pa.string())
    | dict.fromkeys(("reasons", "missing"), pa.list_(pa.string()))
    | {"simulated": pa.bool_(), "path": pa.string()}
)


def report(config: Config, trajectories: Sequence[str] = (), out: str | Path | None = None) -> pa.Table:
    """Write the page with its figures and tables. Returns each study's verdict, and the page's `path`.

    `trajectories` are ids to add to the viewer. `out` is a folder to use in place of the experiment's own.
    """
    store = open_store(config)
    stored = {manifest.stage for manifest in store.manifests()}
    wanted = [s for s, own in STAGES.items() if s in config.experiment.studies or stored & own.keys()]
    if not stored or not wanted:
        raise InputError(
            f"experiment {store.experiment} has no study stored under {store.files.root}. Run "
            "`unsettled run`, or give the experiment= and storage.root= of your results."
        )
    asked = [trajectories] if isinstance(trajectories, str) else list(dict.fromkeys(trajectories))
    if asked and "early_exit" not in wanted:
        raise InputError(f"experiment {store.experiment} holds no trajectories to show")
    target = folder.place(store, out)
    underived = {study: list(_derive(config, study, stored)) for study in wanted}
    stages = status(config)
    builders: dict[str, Callable[[Views], Study]] = {
        "early_exit": lambda read: early_exit.study(read, asked),
        "discussion": lambda read: discussion.study(read, config.theory),
        "debate": lambda read: cost.study(read, pricing(config)),
    }
    with views(config) as connection:
        read, studies = Views(connection), {}
        for name in wanted:
            study = builders[name](read)
            missing = [*_unfinished(stages.to_pylist(), name), *underived[name], *study.missing]
            studies[name] = replace(study, missing=missing)
        last = provenance.section(read, stages, printable(config))
    path = folder.write(target, page.files(config.experiment, list(studies.values()), last))
    return pa.Table.from_pylist(
        [vars(s) | {"study": name, "path": path} for name, s in studies.items()], SCHEMA
    )


def _derive(config: Config, study: str, stored: set[str]) -> Iterator[str]:
    """Run the study's step of DERIVED. If it refuses, the report goes on and says why."""
    source, step = DERIVED.get(study, ("", ""))
    if source in stored:
        try:
            getattr(unsettled, step)(config)
        except InputError as error:
            yield f"`{step}` could not run: {error}"


def _unfinished(stages: list[Row], study: str) -> Iterator[str]:
    """Of the stages that are wholly missing, only the first: the others wait for it."""
    own = [row for row in stages if row["stage"] in STAGES[study] and row["state"] != "complete"]
    first = next((row for row in own if row["state"] == "missing"), None)
    for row in own:
        if row["state"] != "missing" or row is first:
            yield "The stage `{stage}` is {state}: {detail}".format(**row).rstrip(".") + "."
