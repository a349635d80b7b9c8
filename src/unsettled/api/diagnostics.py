"""Why rules pass or fail, and what kinds of mistake their stops make."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from unsettled.api.early_exit import protocol
from unsettled.api.workspace import views, working
from unsettled.config import Config
from unsettled.early_exit.diagnostics import stage, taxonomy
from unsettled.early_exit.findings import SCOPE_ORDER
from unsettled.errors import InputError
from unsettled.store.database import query


def diagnose(config: Config) -> pa.Table:
    """Fill the diagnostic views, unless they are up to date. Returns `headline_figures`."""
    _update(config)
    with views(config) as connection:
        order = f"{SCOPE_ORDER}, rank, role DESC, family, net_saving, rule_id"
        ranked = "headline_figures LEFT JOIN gates USING (gate)"
        return query(connection, f"SELECT headline_figures.* FROM {ranked} ORDER BY {order}")


def wrong_stops(
    config: Config,
    rule_id: str | None = None,
    scope: str | None = None,
    sample: int | None = None,
    first_pass: bool = False,
) -> pa.Table:
    """A sheet to label: by default, every wrong stop of first consensus on the scope of selection.

    `first_pass` adds the column `automatic_label`. Leave it out if the labels are to be independent.
    """
    _update(config)
    with views(config) as connection:
        return taxonomy.sheet(connection, rule_id, scope or config.gates.select_on, sample, first_pass)


def read_labels(
    config: Config, sheets: Sequence[str | Path] = (), adjudicated: str | Path | None = None
) -> pa.Table:
    """Store labelled sheets in place of earlier ones. Returns their rows of `error_shares`."""
    if not sheets and not adjudicated:
        raise InputError("there is no sheet to read. Name one or more.")
    with working(config) as cluster:
        paths = [Path(sheet).expanduser() for sheet in sheets]
        taxonomy.store_labels(cluster.store, paths, Path(adjudicated).expanduser() if adjudicated else None)
    with views(config) as connection:
        return query(connection, "FROM error_shares WHERE sheet NOT NULL ORDER BY source DESC, sheet, label")


def _update(config: Config) -> None:
    planned = protocol(config)
    with working(config):
        stage.diagnose(planned)
