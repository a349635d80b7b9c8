"""Tables: in words for the page and LaTeX, raw for CSV. A column's name says how it is shown."""

import io
import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

from unsettled.reports.document import Sheet
from unsettled.reports.words import short, signed
from unsettled.store.sheets import write_csv

FORMATS = (  # for fractions; the first whose pattern is found in the column's name
    (r"_pp$", "{:z.2f}"),
    (r"usd", "${:,.4g}"),
    (r"^share$|_(correlation|ratio)$|^kappa$", "{:z.2f}"),
    (r"saving|share|accuracy|recovery|agreement|_tax$|_rate$|^confidence$|^gain$", "{:z.1%}"),
    (r"^(gap|statistic|positions|probing_cost)$", "{:z.1%}"),
    (r"^(planned|predicted|actual)$", "{:,.6g}"),
    (r"tokens|chances", "{:,.0f}"),
    (r"", "{:z,.2f}"),
)
HEADINGS = {"rule_id": "rule", "c_star": "threshold c*", "c": "withholding c", "a": "internalization a"}
HEADINGS |= {"gamma": "net correction γ", "window_size": "window", "p_above": "P(c\xa0>\xa0c*)"}
MAX_UNWRAPPED_CHARS, MAX_FLOATING_ROWS = 40, 20
UNITS = {"_pp": " (pp)", "_usd": "", "_s": " (s)"}
_EXPONENT = re.compile(r"[\d.]+e[+-]\d+")  # as the g format writes a large or small number
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}"}
_LATEX |= {"^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"}  # or they would extend the "\\" before them
_LATEX |= {"γ": r"$\gamma$", "–": "--", "−": "$-$"}


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""


@dataclass(frozen=True)
class Column:
    name: str
    heading: str
    numeric: bool
    cells: list[Cell]


def columns(rows: pa.Table) -> list[Column]:
    """A column's interval, NAME_low and NAME_high, joins its cells."""
    values, found = rows.to_pydict(), []
    for field in rows.schema:
        name = field.name
        if name.endswith(("_low", "_high")):
            continue
        pattern = next(form for sign, form in FORMATS if re.search(sign, name))
        if re.search("(model|scope)$", name):
            values[name] = [value and short(value) for value in values[name]]
        ends = (values.get(name + end, [None] * len(rows)) for end in ("_low", "_high"))
        cells = [
            Cell(_words(value, pattern), "" if low is None else _range(low, high, pattern))
            for value, low, high in zip(values[name], *ends, strict=True)
        ]
        numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        found.append(Column(name, _heading(name), numeric, cells))
    return found


def csv(sheet: Sheet, simulated: bool) -> str:
    rows = (
        sheet.rows.append_column("simulated", pa.repeat(True, len(sheet.rows))) if simulated else sheet.rows
    )
    write_csv(rows, file := io.StringIO())
    return file.getvalue()


def latex(sheet: Sheet, simulated: bool) -> str:
    """A `table` or, if that would run off the page, a `longtable`. Both need booktabs."""
    shown = columns(sheet.rows)

    def line(texts: Any) -> str:
        return " & ".join(map(escape, texts)) + r" \\"

    layout = "".join(map(_alignment, shown))
    caption = rf"\caption{{{escape(sheet.title + ' (simulated data)' * simulated)}}}"
    head = [r"\toprule", line(column.heading for column in shown), r"\midrule"]
    rows = zip(*(column.cells for column in shown), strict=True)
    body = [line(f"{c.text} ({c.interval})" if c.interval else c.text for c in cells) for cells in rows]
    if len(body) > MAX_FLOATING_ROWS:
        start = [rf"\begin{{longtable}}{{{layout}}}", caption + r" \\", *head, r"\endhead"]
        end = [r"\end{longtable}"]
    else:
        start = [r"\begin{table}", r"\centering", caption, rf"\begin{{tabular}}{{{layout}}}", *head]
        end = [r"\end{tabular}", r"\end{table}"]
    return "\n".join([*start, *body, r"\bottomrule", *end]) + "\n"


def escape(text: str) -> str:
    return "".join(_LATEX.get(c, c) if c.isprintable() else " " for c in text)


def _heading(name: str) -> str:
    words = HEADINGS.get(name) or re.sub(f"({'|'.join(UNITS)})$", lambda unit: UNITS[unit[0]], name)
    return words[0].upper() + words[1:].replace("_", " ")


def _range(low: float, high: float, pattern: str) -> str:
    return f"{_words(low, pattern)} to {_words(high, pattern)}"


def _alignment(column: Column) -> str:
    if column.numeric:
        return "r"
    return r"p{0.3\linewidth}" if any(len(cell.text) > MAX_UNWRAPPED_CHARS for cell in column.cells) else "l"


def _words(value: Any, pattern: str) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return signed(_EXPONENT.sub(lambda number: f"{Decimal(number[0]):,f}", pattern.format(value)))
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S} UTC"
        case list():
            return ", ".join(map(str, value)) or "none"
    return str(value)
