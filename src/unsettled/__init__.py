"""When the answers agree, is it safe to stop, and what does that save?

Each step takes the result of `configure` and returns Arrow tables:

    config = unsettled.configure("experiment=paper")
    unsettled.sql(config, "FROM rule_summary")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unsettled.errors import InputError as InputError

if TYPE_CHECKING:
    from unsettled.api.certification import certify as certify
    from unsettled.api.certification import export_rule as export_rule
    from unsettled.api.collection import collect as collect
    from unsettled.api.collection import import_traces as import_traces
    from unsettled.api.collection import plan_collection as plan_collection
    from unsettled.api.debate import cost_plan as cost_plan
    from unsettled.api.debate import cost_report as cost_report
    from unsettled.api.debate import run_debates as run_debates
    from unsettled.api.diagnostics import diagnose as diagnose
    from unsettled.api.diagnostics import read_labels as read_labels
    from unsettled.api.diagnostics import wrong_stops as wrong_stops
    from unsettled.api.discussion import discuss as discuss
    from unsettled.api.discussion import estimate as estimate
    from unsettled.api.discussion import estimate_all as estimate_all
    from unsettled.api.discussion import theory as theory
    from unsettled.api.early_exit import confirm as confirm
    from unsettled.api.early_exit import seal as seal
    from unsettled.api.early_exit import sweep as sweep
    from unsettled.api.grading import grade as grade
    from unsettled.api.release import import_release as import_release
    from unsettled.api.report import report as report
    from unsettled.api.run import run as run
    from unsettled.api.serving import gather as gather
    from unsettled.api.serving import serve as serve
    from unsettled.api.serving import serving as serving
    from unsettled.api.store import sql as sql
    from unsettled.api.store import status as status
    from unsettled.config import configure as configure

# Loaded on first use, so that `unsettled --help` and Ray workers import only what they need.
_PUBLIC = {
    "config": ("configure",),
    "api.release": ("import_release",),
    "api.certification": ("certify", "export_rule"),
    "api.serving": ("serve", "serving", "gather"),
    "api.grading": ("grade",),
    "api.early_exit": ("sweep", "seal", "confirm"),
    "api.diagnostics": ("diagnose", "wrong_stops", "read_labels"),
    "api.debate": ("run_debates", "cost_plan", "cost_report"),
    "api.collection": ("collect", "plan_collection", "import_traces"),
    "api.run": ("run",),
    "api.report": ("report",),
    "api.discussion": ("discuss", "estimate", "estimate_all", "theory"),
    "api.store": ("sql", "status"),
}


def __getattr__(name: str) -> Any:
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(import_module(f"unsettled.{module}"), name)
    raise AttributeError(f"module 'unsettled' has no attribute {name!r}")
