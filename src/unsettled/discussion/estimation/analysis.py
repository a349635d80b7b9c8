"""Every estimate of a study, from its turns."""

from collections.abc import Iterable

import pyarrow as pa

from unsettled.discussion import tables
from unsettled.discussion.arms import FORCED
from unsettled.discussion.estimation.correlation import correlations
from unsettled.discussion.estimation.decomposition import decompose
from unsettled.discussion.estimation.estimates import estimate_setting
from unsettled.discussion.estimation.logs import TeamKey, Turn, gather
from unsettled.discussion.estimation.tally import tally_teams
from unsettled.discussion.estimation.verdicts import judge
from unsettled.discussion.settings import EstimateSettings
from unsettled.errors import InputError


def analyse(
    turns: Iterable[tuple[TeamKey, Turn]], settings: EstimateSettings, source: str, incomplete: bool = False
) -> dict[str, pa.Table]:
    """The tables of `tables.RESULTS`, under the same names. `source` names the turns in messages."""
    rows, withholding, halves = {}, {}, {}
    for setting, tally in tally_teams(gather(turns), settings.briefing_lead):
        found = estimate_setting(setting, tally, settings)
        rows[setting] = found.finish() | judge(found, settings, incomplete)
        withholding[setting], halves[setting] = tally.withholding, tally.halves
    if not rows:
        raise InputError(f"{source} holds no discussion: every turn is of round 0")

    rows = dict(sorted(rows.items()))
    compared = [s for s, row in rows.items() if not row.get("excluded") and s.instruction not in FORCED]
    with_c = [s for s in compared if "c" in rows[s]]
    with_c = [s for s in with_c if rows[s]["opportunities"] >= settings.decomposition_opportunities]
    with_margin = [s for s in compared if "margin" in rows[s] and "gain" in rows[s]]
    shares, effects = decompose([rows[s] for s in with_c], [withholding[s] for s in with_c], settings)
    results = {
        "estimates": list(rows.values()),
        "shares": shares,
        "effects": effects,
        "correlations": correlations([rows[s] for s in with_margin], [halves[s] for s in with_margin]),
    }
    return {name: table.from_rows(results[name]) for name, table in tables.RESULTS.items()}
