"""One look for every chart, and each chart as PNG and PDF."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from unsettled.reports.document import Chart
from unsettled.reports.views import Row
from unsettled.reports.words import short, signed

DPI = 200
INK, GREY = "#1f2933", "#7b8794"
# Okabe and Ito's colours, which people with any common colour blindness can tell apart, and three more.
COLOURS = BLUE, RED, GREEN, PINK, AMBER, *_ = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933"),
)
MARKERS = "osD^vPX"
MAX_LEGEND_ENTRIES, MAX_LABEL_CHARS = 18, 32
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names come from users and models
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.3,
}


@dataclass(frozen=True)
class Picture:
    png: bytes
    pdf: bytes
    spots: list[list[float]]  # the chart's `points`, as fractions of the width and height from the top left


def render(chart: Chart, simulated: bool) -> Picture:
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcdefaults()  # a user's matplotlibrc could send the text through TeX
        matplotlib.rcParams.update(STYLE)
        figure = Figure(chart.inches, DPI, layout="constrained")
        FigureCanvasAgg(figure)
        axes = figure.add_subplot()
        chart.draw(axes)
        _legend(figure, axes)
        if simulated:
            axes.set_title("Simulated data", loc="right", color=RED, fontsize=9)
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)  # or each format would be laid out and drawn twice
        spots = (axes.transData + figure.transFigure.inverted()).transform(np.reshape(chart.points, (-1, 2)))
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(png.getvalue(), pdf.getvalue(), ([0, 1] + spots * [1, -1]).round(4).tolist())


def look(index: int, **more: Any) -> dict[str, Any]:
    """The colour and marker of a series, and any more of Matplotlib's keywords."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]} | more


def label(name: str) -> str:
    """A name that fits in a chart."""
    text = "".join(c if c.isprintable() else " " for c in short(name)).lstrip("_")  # a legend hides "_name"
    return text if len(text) <= MAX_LABEL_CHARS else f"{text[:14]}…{text[-MAX_LABEL_CHARS + 15 :]}"


def percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda fraction, _: signed(f"{round(100 * fraction, 6):zg}%"))


def reach(rows: Sequence[Row], name: str, scale: float = 1) -> np.ndarray:
    """[2, rows]: how far each interval reaches below and above its estimate, as `errorbar` takes it."""
    low, value, high = (np.array([row[name + end] for row in rows], float) for end in ("_low", "", "_high"))
    return scale * np.nan_to_num([value - low, high - value]).clip(0)


def _legend(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    if names := names[:MAX_LEGEND_ENTRIES]:
        across = int(figure.get_figwidth() / (0.45 + 0.065 * max(map(len, names))))
        figure.legend(handles[: len(names)], names, loc="outside lower center", ncols=max(across, 1))
