"""Every stage of an experiment, on one Ray."""

from collections.abc import Callable

import pyarrow as pa

import unsettled
from unsettled.api.workspace import open_store, working
from unsettled.config import Config
from unsettled.early_exit.collection.stage import Stage
from unsettled.errors import InputError

Steps = dict[str, str]  # in order, from each command to the function of this package that does its work


def _early_exit(config: Config) -> Steps:
    """Borrowed traces and the paper's release are replayed as they are, with no model."""
    borrowed = config.experiment.traces_from != config.experiment.name
    given = borrowed or "release" in Stage.read(open_store(config)).sources
    return {step: step for step in ("collect", "sweep", "seal", "confirm")[given:]}


STUDIES: dict[str, Callable[[Config], Steps]] = {
    "early_exit": _early_exit,
    "discussion": lambda _: {"discuss": "discuss"},
    "debate": lambda _: {"debate": "run_debates"},
}


def steps(config: Config) -> Steps:
    studies = config.experiment.studies
    if not studies or set(studies) - STUDIES.keys():
        raise InputError(f"experiment.studies is [{', '.join(studies)}]. Choose from {', '.join(STUDIES)}.")
    own = {step: function for study in studies for step, function in STUDIES[study](config).items()}
    return own | {"report": "report"}


def run(config: Config) -> dict[str, pa.Table]:
    """Go through `experiment.studies` to the report. Returns each step's result by its command's name."""
    with working(config):
        return {step: getattr(unsettled, function)(config) for step, function in steps(config).items()}
