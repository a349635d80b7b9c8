"""`discuss`, `estimate` and `theory`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import unsettled
from unsettled.cli.command import Command, Output

if TYPE_CHECKING:
    import pyarrow as pa

    from unsettled.config import Config

SETTING = ("model", "benchmark", "instruction")
LOSSES = ("unparsed_statements", "unparsed_probes", "dropped_turns")
RATES = ("c", "a", "gamma", "c_star", "margin")
OUTCOMES = ("vote_accuracy", "accuracy", "predicted_accuracy", "gain", "pooling", "utilization")


def discuss(config: Config, _: Namespace) -> Output:
    unsettled.discuss(config)
    return diagnosis(unsettled.estimate_all(config))


def estimate(config: Config, arguments: Namespace) -> Output:
    results = unsettled.estimate_all(config, arguments.operand)
    return diagnosis(results) if arguments.table == "estimates" else Output(results[arguments.table])


def diagnosis(results: dict[str, pa.Table]) -> Output:
    """The main estimates with their intervals, the comparisons that could be made, and then the verdicts."""
    rows = results["estimates"].to_pylist()
    names = [name for name in SETTING if name == "instruction" or len({row[name] for row in rows}) > 1]
    public_only = ("conformity",) if any(row["withheld"] is None for row in rows) else ()
    losses = [name for name in LOSSES if any(row[name] for row in rows)]
    counts = ("tasks", *losses, "opportunities")
    display = [_table(rows, (*names, *counts), (*public_only, *RATES)), _table(rows, names, OUTCOMES)]
    if shares := [row for row in results["shares"].to_pylist() if row["share"] is not None]:
        display.append(_table(shares, ("component",), ("share",)))
    if ranked := [row for row in results["correlations"].to_pylist() if row["spearman"] is not None]:
        ranked = [row | {"benchmark": row["benchmark"] or "all"} for row in ranked]
        display.append(_table(ranked, ("benchmark", "settings"), ("spearman", "split_half")))

    lines = list(_unknowns(rows, {*RATES, *OUTCOMES, *public_only}))
    for row in rows:
        simulated = " (simulated)" if row["simulated"] else ""
        lines.append(f"{', '.join(row[n] for n in names)}{simulated}: {row['verdict']}. {row['explanation']}")
    return Output(results["estimates"], "\n".join(lines), tuple(display))


def _unknowns(rows: list[dict[str, Any]], shown: set[str]) -> Iterator[str]:
    for entry, settings in Counter(entry for row in rows for entry in row["reasons"]).items():
        names, _, reason = entry.partition(": ")
        if missing := [name for name in names.split(", ") if name in shown]:
            where = "" if settings == len(rows) else f" in {settings} of {len(rows)} settings"
            yield f"No {', '.join(missing)}{where}: {reason}."


def _table(rows: list[dict[str, Any]], plain: Any, estimates: tuple[str, ...]) -> pa.Table:
    import pyarrow as pa

    def interval(row: dict[str, Any], name: str) -> str | None:
        ends = (row[name], row[f"{name}_low"], row[f"{name}_high"])
        return None if row[name] is None else "{:z.2f} [{:z.2f}, {:z.2f}]".format(*ends)

    columns = {name: [row[name] for row in rows] for name in plain}
    known = [name for name in estimates if any(row[name] is not None for row in rows)]
    return pa.table(columns | {name: [interval(row, name) for row in rows] for name in known})


def theory(config: Config, _: Namespace) -> Output:
    import pyarrow as pa

    table, settings = unsettled.theory(config), config.theory
    rows = table.to_pylist()
    starts = {"agents_correct_at_start": list(range(settings.agents + 1))}
    by_start = pa.table(
        starts | {f"c={row['c']:g}": [round(p, 4) for p in row["accuracy_by_correct"]] for row in rows}
    )
    columns = ["c", "growth", "p_star", "beliefs", "statements", "vote_accuracy", "accuracy", "gain"]
    gamma, c_star, c_jump = (rows[0][name] for name in ("gamma", "c_star", "c_jump"))
    if gamma <= 0:
        text = f"Net correction is {gamma:.4g}, so no correct minority recovers, however little is withheld."
    elif c_star is None:
        text = "With one visible peer there is no threshold: a correct minority grows at any c below 1."
    else:
        text = f"A small correct minority grows while c < {c_star:.4f}, and wins while c < {c_jump:.4f}."
    text += f"\nAccuracy: {settings.agents} agents after {settings.rounds} rounds ({rows[0]['method']})."
    return Output(table, text, (table.select(columns), by_start))


TABLES = {
    "choices": ("estimates", "shares", "effects", "correlations"),
    "default": "estimates",
    "help": "one row per setting, or a comparison across settings",
}
COMMANDS = [
    Command("discuss", "Run team discussions, and say whether they beat voting", discuss),
    Command(
        "estimate",
        "Measure withheld dissent in the store or in a log",
        estimate,
        "[LOG]",
        {"--table": TABLES},
    ),
    Command("theory", "Thresholds, phase boundary and predicted accuracy for given rates", theory),
]
