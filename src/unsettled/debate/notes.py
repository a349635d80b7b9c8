"""What a reader of a plan or a report must know: its prices, and what is unknown or assumed."""

import pyarrow as pa


def notes(table: pa.Table) -> str:
    return (table.schema.metadata or {}).get(b"notes", b"").decode()


def noted(table: pa.Table, *more: str) -> pa.Table:
    """The table with more lines of notes in its metadata."""
    return table.replace_schema_metadata({"notes": "\n".join(filter(None, [notes(table), *more]))})
