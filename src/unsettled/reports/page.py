"""From studies to files: the page, and each chart and table by itself."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

import jinja2
import msgspec

from unsettled.reports import charts, sheets
from unsettled.reports.document import Block, Section, Study
from unsettled.settings import ExperimentSettings

PAGE = "report.html"
TEMPLATES = Path(__file__).with_name("templates")
SCRIPTS = ("page.js", "frontier.js", "trajectories.js")
MAX_SHOWN_ROWS = 100


def files(experiment: ExperimentSettings, studies: Sequence[Study], last: Section) -> dict[str, bytes]:
    """By name within the report's folder, the page last."""
    sections = [(section, study.simulated) for study in studies for section in study.sections] + [
        (last, False)
    ]
    made: dict[str, bytes] = {}
    pictures = {}
    for section, simulated in sections:
        for chart in section.charts():
            picture = pictures[chart.name] = charts.render(chart, simulated)
            stem = _unused(f"figures/{_slug(chart.name)}", ".png", made)
            made |= {f"{stem}.png": picture.png, f"{stem}.pdf": picture.pdf}
        for sheet in section.sheets():
            made[f"tables/{sheet.name}.csv"] = sheets.csv(sheet, simulated).encode()
            made[f"tables/{sheet.name}.tex"] = sheets.latex(sheet, simulated).encode()
    script = "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in SCRIPTS)
    page = _templates().get_template("report.html")
    made[PAGE] = page.render(
        experiment=experiment,
        made_at=datetime.now(UTC),
        studies=studies,
        missing=[line for study in studies for line in study.missing],
        sections=sections,
        pictures=pictures,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    ).encode()
    return made


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # `tojson` then escapes whatever could end a script element. msgspec writes NaN as null.
    templates.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    templates.filters |= {"base64": _base64, "columns": sheets.columns, "runs": _runs}
    templates.globals["most_rows"] = MAX_SHOWN_ROWS
    return templates


def _runs(blocks: Sequence[Block]) -> Iterator[tuple[str, list[Block]]]:
    """Neighbours of one kind, so that charts can share a row."""
    return ((kind.__name__, list(run)) for kind, run in groupby(blocks, type))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:100]


def _unused(stem: str, suffix: str, made: dict[str, bytes]) -> str:
    return stem if stem + suffix not in made else _unused(f"{stem}-2", suffix, made)
