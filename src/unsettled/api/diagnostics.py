"""Why rules pass or fail."""

import pyarrow as pa

from unsettled.api.early_exit import protocol
from unsettled.api.workspace import views, working
from unsettled.config import Config
from unsettled.early_exit.diagnostics import stage
from unsettled.store.database import query


def diagnose(config: Config) -> pa.Table:
    """Fill the diagnostic views, unless they are up to date. Returns `headline_figures`."""
    with working(config):
        stage.diagnose(protocol(config))
    with views(config) as connection:
        return query(connection, "FROM headline_figures")
