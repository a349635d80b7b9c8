"""Stores that earlier versions wrote. Each zip holds a store, and what its views showed at the time.

To keep a new format: in the folder tests, run python -m support.fixture store/format-N.zip
"""

import json
import zipfile
from pathlib import Path

import pytest
from support.fixture import digest

import unsettled
from unsettled.api.workspace import views
from unsettled.store.schema import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_store_opens_whole(version, tmp_path):
    zipfile.ZipFile(Path(__file__).with_name(f"format-{version}.zip")).extractall(tmp_path)
    shown = json.loads((tmp_path / "shown.json").read_text())
    assert len(shown) == 4
    for experiment, tables in shown.items():
        config = unsettled.configure(f"storage.root={tmp_path / 'store'}", f"experiment.name={experiment}")
        with views(config) as database:
            for table, (columns, expected) in tables.items():
                assert digest(database, table, columns) == expected, (experiment, table)
            for (view,) in database.execute("SHOW TABLES").fetchall():
                database.sql(f"FROM {view}").to_arrow_table()
