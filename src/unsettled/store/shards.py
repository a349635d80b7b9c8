"""Parquet files as a data set that DuckDB can scan in bounded memory."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from unsettled.store.files import REQUESTS_AT_ONCE, Files

_CHECKED = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
_PARQUET = ds.ParquetFileFormat(default_fragment_scan_options=_CHECKED)


class Shards(ds.FileSystemDataset):
    def __init__(self, files: Files, names: Sequence[str], schema: pa.Schema) -> None:
        fragments = [_PARQUET.make_fragment(files.path(name), files.filesystem) for name in names]
        super().__init__(fragments, schema, _PARQUET, files.filesystem)
        self._fragments = fragments

    def scanner(self, **choice: Any) -> Any:
        """A few files at a time, each read to its end.

        Arrow's own scanner reads every file ahead, however slow its consumer. And a scan that a LIMIT
        abandons goes on in Arrow's threads, which can crash the interpreter as it exits.
        """

        def scan(fragments: Sequence[ds.Fragment]) -> ds.Scanner:
            return ds.FileSystemDataset(fragments, self.schema, _PARQUET, self.filesystem).scanner(**choice)

        starts = range(0, len(self._fragments), REQUESTS_AT_ONCE)
        parts = (scan(self._fragments[start : start + REQUESTS_AT_ONCE]).to_table() for start in starts)
        batches = (batch for part in parts for batch in part.to_batches())
        reader = pa.RecordBatchReader.from_batches(scan([]).projected_schema, batches)
        return SimpleNamespace(to_reader=lambda: reader)
