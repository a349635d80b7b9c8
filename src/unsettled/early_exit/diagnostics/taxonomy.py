"""Wrong stops go out as a sheet to label, and labelled sheets come back."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import duckdb
import pyarrow as pa
from pydantic import AliasChoices, Field, field_validator

from unsettled.early_exit.diagnostics.tables import ERROR_LABELS
from unsettled.errors import InputError
from unsettled.store.database import query
from unsettled.store.identity import digest
from unsettled.store.manifest import Manifest
from unsettled.store.records import Row, read_rows
from unsettled.store.store import Store

STAGE = "labels"
MAX_CELL_CHARS = 32_000  # spreadsheets break a row at 32,767

_WRONG_STOPS = """
WITH chosen AS (
    FROM wrong_stops SEMI JOIN (FROM coverage WHERE scope = $scope) USING (model, benchmark, seed, split)
    WHERE rule_id = $rule ORDER BY md5(trajectory_id) LIMIT $sample
), streams AS (
    SELECT trajectory_id,
           list({later: p.position > chosen.position, answer: p.answer} ORDER BY p.position, bank) AS probes
    FROM chosen JOIN graded_probes p USING (trajectory_id)
    WHERE bank IN (SELECT unnest(banks) FROM diagnosed_rules WHERE rule_id = $rule) AND p.answer NOT NULL
    GROUP BY ALL
)
SELECT trajectory_id, rule_id, left(problem, $chars) AS problem, reference, answer AS stop_answer, position,
       final_answer, baseline_correct, tokens, probes, automatic_label
FROM chosen LEFT JOIN streams USING (trajectory_id)
JOIN (SELECT trajectory_id, final_answer, tokens FROM baselines) USING (trajectory_id)
JOIN (SELECT DISTINCT benchmark, problem_id, problem FROM problems) USING (benchmark, problem_id)
ORDER BY benchmark, problem_id, model, seed
"""


class Labelled(Row):
    """The second name of `item`, and the last two of `label`, are those of the paper's sheets."""

    item: Annotated[str, Field(validation_alias=AliasChoices("trajectory_id", "problem_id"))]
    label: Annotated[
        str | None, Field(validation_alias=AliasChoices("label", "human_type[a_e]", "adjudicated_type"))
    ]
    rule_id: str | None = None

    @field_validator("item")
    @classmethod
    def _as_exported(cls, item: str) -> str:
        return re.sub(r"^'|^(\d+)\.0+$", r"\1", item.strip())

    @field_validator("label")
    @classmethod
    def _one_letter(cls, label: str | None) -> str | None:
        letter = (label or "").strip().upper()
        if not re.fullmatch("[A-E]?", letter):
            raise ValueError("give one of the letters A to E, or leave the cell empty")
        return letter or None


def sheet(
    views: duckdb.DuckDBPyConnection, rule_id: str | None, scope: str, sample: int | None, first_pass: bool
) -> pa.Table:
    """A rule's wrong stops, by default those of first consensus. The same sample is drawn every time."""
    roles = dict(views.execute("SELECT rule_id, role FROM diagnosed_rules").fetchall())
    if rule_id is None:
        rule_id = next(rule_id for rule_id, role in roles.items() if role == "first_consensus")
    if rule_id not in roles:
        raise InputError(
            f"{rule_id} was not diagnosed. The view `diagnosed_rules` lists the rules that were."
        )
    if sample is not None and not 0 < sample < 2**62:
        raise InputError(f"the sample is {sample}. Give a number of stops, from 1 up.")
    replayed = "rule_stops JOIN coverage USING (model, benchmark, seed, split) WHERE rule_id = ?"
    scopes = query(views, f"SELECT DISTINCT scope FROM {replayed} ORDER BY ALL", rule_id)["scope"].to_pylist()
    if scope not in scopes:
        raise InputError(
            f"{rule_id} has no stops on {scope}. It was replayed on: {', '.join(scopes) or 'none'}."
        )
    given = {"rule": rule_id, "scope": scope, "sample": sample, "chars": MAX_CELL_CHARS}
    rows = views.sql(_WRONG_STOPS, params=given).to_arrow_table()
    streams = pa.array([_stream(probes or []) for probes in rows["probes"].to_pylist()], pa.string())
    rows = rows.set_column(rows.column_names.index("probes"), "probes", streams)
    for column in ("label", "notes"):
        rows = rows.append_column(column, pa.nulls(len(rows), pa.string()))
    return rows if first_pass else rows.drop_columns("automatic_label")


def store_labels(store: Store, sheets: Sequence[Path], adjudicated: Path | None) -> None:
    """These sheets take the place of any that were read before."""
    sources = [(path, "sheet") for path in sheets] + ([(adjudicated, "adjudicated")] if adjudicated else [])
    if len({path.resolve() for path, _ in sources}) < len(sources):
        raise InputError("one file is given twice. A sheet would agree with itself.")
    rows: list[dict[str, Any]] = []
    rules: dict[str, str] = {}
    for number, (path, source) in enumerate(sources, 1):
        labels = _read(path, rules)
        if rows and labels.keys().isdisjoint(row["item"] for row in rows):
            raise InputError(f"{path} labels none of the stops that {sources[0][0]} does")
        shared = sum(other.name == path.name for other, _ in sources) > 1
        origin = {"source": source, "sheet": f"{path.name} ({number})" if shared else path.name}
        rows += [origin | {"item": item, "label": label} for item, label in labels.items()]
    store.publish(Manifest(STAGE, (store.write(ERROR_LABELS, digest(rows), ERROR_LABELS.from_rows(rows)),)))


def _read(path: Path, rules: dict[str, str]) -> dict[str, str]:
    """`rules` gathers, over all sheets, the rule that stopped each item."""
    labels: dict[str, str] = {}
    for place, row in read_rows(path, Labelled):
        if row.rule_id and rules.setdefault(row.item, row.rule_id) != row.rule_id:
            raise InputError(f"{place}: an earlier row or sheet has this trajectory under another rule")
        if row.label and labels.setdefault(row.item, row.label) != row.label:
            raise InputError(f"{place}: an earlier row gives this stop another label")
    if not labels:
        raise InputError(f"{path} has no labels yet. Fill its label column with the letters A to E.")
    return labels


def _stream(probes: Sequence[dict[str, Any]]) -> str:
    """Runs of answers, as in `7 ×3 [stop] 7 | 12 ×9`."""
    sides: dict[bool, list[str]] = {False: [], True: []}
    for (later, answer), run in groupby((probe["later"], probe["answer"]) for probe in probes):
        times = sum(1 for _ in run)
        sides[later].append((answer or "(none)") + (f" ×{times}" if times > 1 else ""))
    before, after = (" | ".join(runs) for runs in sides.values())
    return f"{_short(before)} [stop] {_short(after)}".strip()


def _short(text: str) -> str:
    kept = MAX_CELL_CHARS // 4
    return text if len(text) <= 2 * kept else f"{text[:kept]} … {text[-kept:]}"
