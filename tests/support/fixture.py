"""Writes a small store of every stage, with a digest of each of its tables, as a zip."""

import hashlib
import json
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

from support import pipeline

import unsettled
from unsettled.api.workspace import CATALOGS, views


def digest(database, table, columns):
    listed = ", ".join(f'"{column}"' for column in columns)
    rows = database.execute(f"SELECT {listed} FROM {table} ORDER BY ALL").fetchall()
    return [len(rows), hashlib.sha256(repr(rows).encode()).hexdigest()[:16]]


def write(archive):
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as kept,
        chdir(scratch),  # so that the manifests name their inputs by relative paths
    ):
        inputs, root, shown = pipeline.write_inputs(Path()), Path(scratch, "store"), {}
        pipeline.run(inputs, root)
        configs = pipeline.experiments(inputs, root)
        unsettled.certify(configs["paper"])
        tables = {table.name: table.schema.names for catalog in CATALOGS for table in catalog.tables}
        for name, config in configs.items():
            with views(config) as database:
                shown[name] = {t: [columns, digest(database, t, columns)] for t, columns in tables.items()}
        kept.writestr("shown.json", json.dumps(shown))
        for path in sorted(root.rglob("*.*")):
            if path.name != "views.sql":  # derived, and it names the folder
                kept.write(path, path.relative_to(scratch))


if __name__ == "__main__":
    write(sys.argv[1])
