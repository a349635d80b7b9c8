"""From one setting's estimates to plain words."""

from typing import Any

from unsettled.discussion.arms import FORCED
from unsettled.discussion.estimation.estimates import Findings
from unsettled.discussion.settings import EstimateSettings

INCONCLUSIVE = "inconclusive"
CAUSES = {
    "weak correction": "agents who meet dissent are misled about as often as they are corrected, or more",
    "conversion": "most agents who give way go on to believe the majority",
    "silence": "agents give way in public while most of them keep their belief",
}


def judge(found: Findings, settings: EstimateSettings, incomplete: bool) -> dict[str, Any]:
    """The columns `strength`, `excluded`, `regime`, `cause`, `verdict` and `explanation`."""
    row = found.row
    limits = (("unmeasurable", settings.min_opportunities), ("weak", settings.weak_opportunities))
    strength = next((word for word, limit in limits if row["opportunities"] < limit), "adequate")
    excluded = "the study is incomplete; run `discuss` again" if incomplete else _exclusion(row, settings)
    if excluded:
        words = {"regime": INCONCLUSIVE, "verdict": INCONCLUSIVE, "explanation": f"Left out: {excluded}."}
        return words | {"strength": strength, "excluded": excluded}

    regime, on_threshold = _regime(found, strength)
    verdict, on_gain = _gain(found)
    if verdict == INCONCLUSIVE and regime == "above threshold" and "gain" in row:
        verdict = "no gain shown"
    explanation, cause = f"{on_gain} {on_threshold}", None
    if regime == "above threshold" and verdict == "helps":
        explanation += " It can still win if it is large, if errors are scattered, or by disclosing evidence."
    elif regime == "above threshold":
        cause = _cause(row, settings)
        explanation += f" The cause is {cause}: {CAUSES[cause]}."
    return {
        "strength": strength,
        "regime": regime,
        "cause": cause,
        "verdict": verdict,
        "explanation": explanation,
    }


def _exclusion(row: dict[str, Any], settings: EstimateSettings) -> str | None:
    if (unparsed := row["unparsed_statements"] / row["statements"]) > settings.max_unparsed:
        return f"{unparsed:.1%} of statements are unparsed, above {settings.max_unparsed:.0%}"
    if (off_rule := row.get("off_rule_rate", 0)) > settings.max_off_rule:
        return f"{off_rule:.1%} of statements are off-rule, above {settings.max_off_rule:.0%}"
    return None


def _gain(found: Findings) -> tuple[str, str]:
    if "gain" not in found.row:
        return INCONCLUSIVE, f"The gain is unknown: {found.reasons['gain']}."
    gain, low, high = (100 * found.row[name] for name in ("gain", "gain_low", "gain_high"))
    figure = f"{gain:+z.0f} points, 95% interval {low:+z.0f} to {high:+z.0f}"
    if low > 0:
        return "helps", f"Discussion beats voting ({figure})."
    if high < 0:
        return "hurts", f"Discussion does worse than voting ({figure})."
    return INCONCLUSIVE, f"These tasks cannot tell discussion from voting ({figure})."


def _regime(found: Findings, strength: str) -> tuple[str, str]:
    row = found.row
    if row["instruction"] in FORCED:
        return INCONCLUSIVE, "Statements were forced, so the rates do not describe the agents' own choices."
    if "margin" not in row:
        return INCONCLUSIVE, f"The margin is unknown: {found.reasons['margin']}."
    against = f"Withholding ({row['c']:.2f}) {{}} the threshold ({row['c_star']:.2f})"
    weak = f", on only {row['opportunities']} opportunities" if strength == "weak" else ""
    if row["margin_high"] < 0:
        return "below threshold", f"{against.format('is below')}{weak}, so a correct minority can grow."
    if row["margin_low"] > 0:
        return "above threshold", f"{against.format('is above')}{weak}, so a small correct minority dies out."
    return INCONCLUSIVE, f"{against.format('cannot be told from')}{weak}."


def _cause(row: dict[str, Any], settings: EstimateSettings) -> str:
    # The whole interval must be low: a wide one shows few dissenters, not weak correction.
    if row["gamma_high"] < settings.weak_correction:
        return "weak correction"
    return "conversion" if row["a"] > 0.5 else "silence"
