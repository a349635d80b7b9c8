"""The dry run: the calls and tokens that a collection still needs, with no model, tokenizer or Ray."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow as pa

from unsettled.early_exit.collection import preflight
from unsettled.early_exit.collection.banks import Asked, Bank
from unsettled.early_exit.collection.job import TRAJECTORY_DRAFTS
from unsettled.early_exit.collection.plan import Lot, make_plan
from unsettled.early_exit.collection.problems import Problem, Unavailable, load_problems, placeholders
from unsettled.early_exit.collection.recipe import Setup
from unsettled.early_exit.collection.settings import Benchmark, SplitSettings
from unsettled.early_exit.tables import TRAJECTORIES
from unsettled.store.store import Store

TOKENS_PER_STEP = 32  # assumed: nothing bounds the number of paragraphs
COUNTS = ("trajectories", "calls", "output_tokens", "prefix_tokens")
SCHEMA = pa.schema({"model": pa.string(), "work": pa.string()} | dict.fromkeys(COUNTS, pa.int64()))


def estimate(setup: Setup, store: Store, mean_tokens: int | None) -> pa.Table:
    """One row per model for generation, and one for each bank.

    Every probe is taken to run to its cap, and a trajectory not yet generated to `mean_tokens` or its budget.
    `prefix_tokens` is what the probes would read again on an engine without a prefix cache.
    """
    plan = make_plan(setup, store, _problems)
    preflight.check_engine(setup, plan)
    drafts = set(store.keys(TRAJECTORY_DRAFTS))
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for model, lots in plan.work().items():
        for lot in lots:
            lengths = _lengths(store, lot, mean_tokens)
            if not lot.batch:
                new = sum(lot.recipe.draft_key(problem) not in drafts for problem in lot.problems)
                totals[model.id, "generation"].update(
                    trajectories=new, calls=new, output_tokens=new * lengths[0]
                )
            for bank in lot.lacking:
                for tokens in lengths:
                    totals[model.id, bank.name].update(_probes(bank, tokens))
    rows = [
        {"model": m, "work": w} | {name: total[name] for name in COUNTS} for (m, w), total in totals.items()
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def _problems(
    name: str, benchmark: Benchmark, splits: SplitSettings, earlier: Sequence[Problem]
) -> list[Problem]:
    try:
        return load_problems(name, benchmark, splits, earlier)
    except Unavailable:
        if not (benchmark.dataset and benchmark.dataset.size):
            raise
        return placeholders(name, benchmark, splits, benchmark.dataset.size)


def _lengths(store: Store, lot: Lot, mean_tokens: int | None) -> list[int]:
    if lot.batch:
        return store.read(TRAJECTORIES, [lot.batch.key], ["tokens"])["tokens"].to_pylist()[
            : len(lot.problems)
        ]
    return [min(mean_tokens or lot.recipe.budget, lot.recipe.budget)] * len(lot.problems)


def _probes(bank: Bank, tokens: int) -> dict[str, int]:
    if not isinstance(bank, Asked):
        return {"trajectories": 1}
    settings, events = bank.settings, bank.settings.events
    grid, waits, steps = (
        tokens // settings.dense.every,
        min(settings.deer.most, tokens),
        tokens // TOKENS_PER_STEP,
    )
    calls = {
        "dense": grid,
        "wording": grid,
        "events": min(events.most, len(range(events.start, tokens + 1, events.gap))),
        "boundary": waits,
        "deer": waits,
        "entropy": steps,
        "readout": steps + waits,
    }[bank.name]
    spread_evenly = (calls + 1) * tokens // 2 if calls else 0
    return dict(zip(COUNTS, (1, calls, calls * bank.max_tokens, spread_evenly), strict=True))
