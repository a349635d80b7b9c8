"""Debates, their plan and their bill."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from unsettled.api.workloads import STUDIES
from unsettled.config import Config
from unsettled.debate import plan
from unsettled.debate.cases import read_cases
from unsettled.debate.lengths import read_lengths
from unsettled.debate.notes import noted
from unsettled.debate.prices import price_of, price_or_tokens
from unsettled.debate.workloads import bill
from unsettled.errors import InputError

if TYPE_CHECKING:
    from unsettled.debate.measure import Pricing
    from unsettled.debate.runner import Study
    from unsettled.engines.settings import ModelProfile

LAST_FAULT = """
SELECT arg_max(error, started_at) FILTER (state = 'abandoned' AND outcome <> 'invalid'),
    bool_or(state = 'finished')
FROM calls JOIN debate_runs USING (run_id)
"""


def run_debates(config: Config) -> pa.Table:
    """Run what is missing of each protocol on each case, and return `cost_report` of the experiment."""
    from unsettled.api.workspace import working
    from unsettled.debate import results, runner

    model, study, cases = _model(config), _study(config), read_cases(config.debate)
    with working(config) as cluster:
        within_cap = runner.run(cluster, study, cases, config.engine, model, config.price)
        missing = results.publish(cluster.store, study, cases, config.grading.timeout_s).missing
    report = _stored_report(config)
    if not within_cap:
        return noted(
            report,
            f"Stopped at debate.cap_usd={config.debate.cap_usd:g}, which the next call could have passed. "
            f"Still to do: {', '.join(missing)}. Raise the cap and run the command again to resume.",
        )
    return noted(report, _failure(config, missing)) if missing else report


def cost_plan(config: Config) -> pa.Table:
    """The bill of the study that `cost.of` names, before it runs. For a debate, one row per variant."""
    if config.cost.of == "debate":
        prices = {"": price_of(_model(config).id, config.price)}
        lengths = read_lengths(config.debate, config.cost)
        rows = plan.plan(config.debate, lengths, prices[""].tariff, config.cost)
    else:
        loads = STUDIES[config.cost.of](config)
        prices = {load.model: price_of(load.model, config.price) for load in loads}
        rows = bill(loads, prices, config.cost)
    return noted(rows, *dict.fromkeys(f"Priced at {price}." for price in prices.values()))


def cost_report(config: Config, ledger: str | Path | None = None) -> pa.Table:
    """One row per protocol, from a file of per-call rows or else from the experiment's debates."""
    from unsettled.debate.measure import measure_file
    from unsettled.debate.report import summary

    if ledger is not None:
        with measure_file(Path(ledger).expanduser(), pricing(config), config.grading.timeout_s) as measured:
            return summary(measured)
    if not (report := _stored_report(config)):
        raise InputError(
            f"the experiment {config.experiment.name} has no stored debates. Run `unsettled debate`, or "
            "give a file of your own calls: `unsettled cost report LEDGER`."
        )
    return report


def pricing(config: Config) -> Pricing:
    from unsettled.debate.measure import Pricing

    return Pricing(config.debate, config.price, config.cost)


def hashes(config: Config) -> dict[str, str]:
    """Of what `run_debates` would store under this configuration."""
    return _study(config).hashes(read_cases(config.debate))


def _failure(config: Config, missing: tuple[str, ...]) -> str:
    """A note on the runs that the engine lost, or an error if it has not finished any."""
    from unsettled.api.workspace import views

    with views(config) as database:
        ((error, finished),) = database.execute(LAST_FAULT).fetchall()
    message = (
        f"The engine failed {', '.join(missing)}. Its last fault: {error.rstrip('.')}. "
        "Run the command again to restart those."
    )
    if not finished:
        raise InputError(message)
    return message


def _stored_report(config: Config) -> pa.Table:
    from unsettled.api.workspace import views
    from unsettled.debate.measure import measure_store
    from unsettled.debate.report import summary

    with views(config) as database:
        return summary(measure_store(database, pricing(config)))


def _study(config: Config) -> Study:
    from unsettled.debate.runner import Study

    model = _model(config)
    look_up = price_or_tokens if config.debate.cap_usd is None else price_of
    # The ledger belongs to one experiment, so its runs must too.
    identity = {"experiment": config.experiment.name, "generator": config.engine.identity(model)}
    return Study(config.debate, look_up(model.id, config.price), identity)


def _model(config: Config) -> ModelProfile:
    name = config.debate.model or next(iter(config.models), "")
    if name not in config.models:
        raise InputError(
            f"debate.model={name} is not among the configured models: {', '.join(config.models)}. "
            "To take a listed model's price, give price.model."
        )
    return config.models[name]
