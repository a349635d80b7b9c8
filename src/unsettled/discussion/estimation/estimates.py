"""One setting's estimates. What its turns cannot identify is left out, with the reason."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from unsettled.discussion.arms import branch_of
from unsettled.discussion.estimation import posteriors
from unsettled.discussion.estimation.intervals import Estimate, paired_difference, wilson
from unsettled.discussion.estimation.posteriors import MEANS, FlowPosterior
from unsettled.discussion.estimation.prediction import predicted_accuracy
from unsettled.discussion.estimation.tally import Flow, Setting, Tally
from unsettled.discussion.settings import EstimateSettings
from unsettled.discussion.theory.rates import Rates, critical_rate

NO_PROBES = "there are no private answers, so withholding cannot be told from persuasion"
NO_ANSWER = "no task has both a correct answer and a round 0"
NO_TAGS = "findings are not tagged with the answer that they support"


class Findings:
    """A row in the making."""

    def __init__(self) -> None:
        self.row: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}  # column -> why it is null

    def add(self, **estimates: Estimate) -> None:
        for name, estimate in estimates.items():
            self.row |= estimate.columns(name)

    def lack(self, reason: str, *names: str) -> None:
        self.reasons |= dict.fromkeys(names, reason)

    def finish(self) -> dict[str, Any]:
        names = defaultdict(list)
        for name, reason in self.reasons.items():
            names[reason].append(name)
        return self.row | {"reasons": [f"{', '.join(names[reason])}: {reason}" for reason in names]}


def estimate_setting(setting: Setting, tally: Tally, settings: EstimateSettings) -> Findings:
    rng = np.random.default_rng(settings.seed)
    found = Findings()
    found.row |= setting._asdict() | {"branch": branch_of(setting.instruction)} | _counts(tally)
    _accuracy(found, tally)
    _pooling(found, tally)
    _rate(found, "conformity", tally.conformity, "no agent was ever outvoted by its visible peers")
    if not tally.counts["probes"]:
        found.lack(NO_PROBES, "c", "a", "gamma", "c_star", "margin", "off_rule_rate", "predicted_accuracy")
        found.lack(NO_PROBES, "rho", "r", "rho_tied", "rho_majority", "gamma_tied", "gamma_majority")
        found.lack(NO_PROBES, "c_supported", "c_tied", "c_opposed")
        return found

    if used := tally.counts["used_turns"]:
        found.row["off_rule_rate"] = tally.counts["off_rule"] / used
    else:
        found.lack("no turn has a previous belief, a statement, a probe and a visible peer", "off_rule_rate")
    _evidence(found, tally)
    c = a = None
    if (opportunities := found.row["opportunities"]) < settings.min_opportunities:
        few = (
            f"{opportunities} opportunities to withhold are too few; {settings.min_opportunities} are needed"
        )
        found.lack(few, "c", "a")
    else:
        c = _rate(found, "c", tally.withholding, "there was no opportunity to withhold")
        a = _rate(found, "a", tally.internalization, "no agent withheld, so none could internalize")
    flow = _correction(found, tally, settings, rng)
    if c is None or a is None or flow is None:
        reason = next(found.reasons[name] for name in ("c", "a", "gamma") if name in found.reasons)
        found.lack(reason, "c_star", "margin", "predicted_accuracy")
        return found

    cs, as_ = (MEANS[posteriors.draw(weights, settings.draws, rng)] for weights in (c, a))
    u, v = flow.draw(settings.draws, rng)
    if found.row["peers"] == 1:
        found.lack("with one visible peer the model has no threshold", "c_star", "margin")
    else:
        c_star = critical_rate(u - v, as_)
        found.add(c_star=Estimate.of(c_star), margin=Estimate.of(cs - c_star))
        found.row["p_above"] = float((cs > c_star).mean())
    drawn = Rates(*(rate[: settings.prediction_draws] for rate in (cs, as_, u + v, u / (u + v))))
    if isinstance(predicted := predicted_accuracy(tally.designs, drawn, rng), str):
        found.lack(predicted, "predicted_accuracy")
    else:
        found.add(predicted_accuracy=predicted)
    return found


def _totals(tasks: Mapping[tuple[int, int], int]) -> tuple[int, int]:
    events, trials = (sum(pattern[i] * count for pattern, count in tasks.items()) for i in range(2))
    return events, trials


def _counts(tally: Tally) -> dict[str, Any]:
    counts, probed = tally.counts, tally.counts["probes"] > 0
    conformed, outvoted = _totals(tally.conformity)
    withheld, opportunities = _totals(tally.withholding)
    row = {
        "probe_mode": ", ".join(sorted(tally.probe_modes)) or None,
        "simulated": counts["simulated"] > 0,
        "tasks": counts["tasks"],
        **{name: max(getattr(d, name) for d in tally.designs) for name in ("agents", "peers", "rounds")},
        "statements": counts["statements"],
        "unparsed_statements": counts["unparsed_statements"],
        "dropped_turns": counts["turns"] - counts["used_turns" if probed else "public_turns"],
        "opportunities": opportunities if probed else outvoted,
        "conformed": conformed,
    }
    if probed:
        row["unparsed_probes"] = counts["turns"] - counts["probes"]
        row |= {"withheld": withheld, "internalized": _totals(tally.internalization)[0]}
    return row


def _rate(found: Findings, name: str, tasks: Mapping[tuple[int, int], int], lack: str) -> np.ndarray | None:
    if not _totals(tasks)[1]:
        found.lack(lack, name)
        return None
    weights = posteriors.mean_rate(tasks)
    found.add(**{name: Estimate.on_grid(MEANS, weights)})
    return weights


def _accuracy(found: Findings, tally: Tally) -> None:
    outcomes = tally.outcomes
    if not (tasks := outcomes.total()):
        found.lack(NO_ANSWER, "vote_accuracy", "accuracy", "gain")
        return
    kept, gained, lost = outcomes[True, True], outcomes[False, True], outcomes[True, False]
    found.add(
        vote_accuracy=wilson(kept + lost, tasks),
        accuracy=wilson(kept + gained, tasks),
        gain=paired_difference(gained, lost, tasks),
    )


def _pooling(found: Findings, tally: Tally) -> None:
    used, unused = tally.pooling[True, True], tally.pooling[True, False]
    if not tally.counts["tagged"]:
        found.lack(NO_TAGS, "pooling", "utilization")
    elif not tally.pooling:
        unknown = "the briefing's findings are unknown; log `briefing_about` or set estimate.briefing_lead"
        found.lack(unknown if tally.outcomes else NO_ANSWER, "pooling", "utilization")
    else:
        found.add(pooling=wilson(used + unused, tally.pooling.total()))
        if used + unused:
            found.add(utilization=wilson(used, used + unused))
        else:
            found.lack("the disclosed findings never favoured the correct answer", "utilization")


def _evidence(found: Findings, tally: Tally) -> None:
    for name, sign in (("c_supported", 1), ("c_tied", 0), ("c_opposed", -1)):
        withheld, spoke = tally.evidence[sign, True], tally.evidence[sign, False]
        if not tally.counts["tagged"]:
            found.lack(NO_TAGS, name)
        elif withheld + spoke:
            found.add(**{name: wilson(withheld, withheld + spoke)})
        else:
            found.lack("no opportunity came with such evidence", name)


def _empty_group(flows: Mapping[Flow, int]) -> str | None:
    """With no turn in a group, the prior alone would invent that group's rate and with it the sign of γ."""
    entered = {flow.entered_correct for flow in flows}
    missing = [word for word, correct in (("correct", True), ("wrong", False)) if correct not in entered]
    return (
        f"no agent with a {' or '.join(missing)} belief met dissent without withholding" if missing else None
    )


def _correction(
    found: Findings, tally: Tally, settings: EstimateSettings, rng: np.random.Generator
) -> FlowPosterior | None:
    if reason := _empty_group(tally.flows):
        reason = reason if tally.outcomes or tally.flows else NO_ANSWER
        found.lack(reason, "gamma", "rho", "r", "gamma_tied", "rho_tied", "gamma_majority", "rho_majority")
        return None
    power = posteriors.tempering(FlowPosterior(tally.flows), tally.task_flows, settings.resamples, rng)
    flow = FlowPosterior(tally.flows, power)
    u, v = flow.draw(settings.draws, rng)
    found.add(gamma=flow.gamma, rho=flow.rho, r=Estimate.of(u / (u + v)))
    found.row |= {
        "gamma_point": float(posteriors.point_gamma(tally.halves[0].sum(0)[3:7])),
        "tempering": power,
    }
    for kind in ("tied", "majority"):
        flows = {turn: n for turn, n in tally.flows.items() if turn.tied == (kind == "tied")}
        if reason := _empty_group(flows):
            found.lack(f"in {kind} rounds, {reason}", f"gamma_{kind}", f"rho_{kind}")
        else:
            part = FlowPosterior(flows, power)
            found.add(**{f"gamma_{kind}": part.gamma, f"rho_{kind}": part.rho})
    return flow
