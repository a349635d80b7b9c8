"""Faults that would spoil a collection, found from the tokenizers alone, before any model loads."""

import logging
from collections.abc import Sequence

from unsettled.early_exit.collection import similarity
from unsettled.early_exit.collection.banks import Asked, Bank
from unsettled.early_exit.collection.job import prompt_ids
from unsettled.early_exit.collection.plan import Lot, Plan
from unsettled.early_exit.collection.positions import Site
from unsettled.early_exit.collection.recipe import Setup
from unsettled.engines.settings import ModelProfile
from unsettled.engines.tokenizer import ChatTokenizer, load_tokenizer
from unsettled.errors import InputError

log = logging.getLogger(__name__)

MOST_DENSE_PROBES = 1024  # of one trajectory; the paper has up to 512


def check_engine(setup: Setup, plan: Plan) -> None:
    """Needs no download."""
    work = plan.work()
    engine = setup.engine
    if work and not (engine.capabilities.token_ids and engine.capabilities.logprobs):
        raise InputError(
            f"collection needs token ids and log-probabilities, which the {engine.name} engine lacks as "
            "configured. Use engine=transformers, engine=vllm, or a vLLM server with engine.server=vllm."
        )
    for model, lots in work.items():
        banks = {bank.name: bank for lot in lots for bank in lot.lacking}
        for name, bank in banks.items():
            if lacking := [need for need in bank.needs if not getattr(engine.capabilities, need)]:
                raise InputError(
                    f"the {name} bank needs `{lacking[0]}`, which the {engine.name} engine lacks"
                )
        budget, every = max(lot.recipe.budget for lot in lots), setup.collect.probes.dense.every
        if banks.keys() & {"dense", "wording"} and budget // every > MOST_DENSE_PROBES:
            raise InputError(
                f"a probe every {every} of {budget:,} tokens is more than {MOST_DENSE_PROBES:,} for one "
                "trajectory. The quick start's settings suit short traces only: add experiment=custom, or "
                "raise collect.probes.dense.every."
            )
        if "margin" in banks and plan.stage.is_imported:
            raise InputError(
                "the margin bank reads what was recorded while generating, and imported traces lack that. "
                "Take it out of collect.banks."
            )
        marked = {"margin", *(["deer"] if model.confidence == "geometric" else [])} & banks.keys()
        if marked and model.end_of_thinking is None:
            raise InputError(
                f"the {min(marked)} bank needs end_of_thinking, which {model.id} has not been given"
            )
        if "events" in banks and plan.stage.is_imported:
            log.warning(
                "Imported traces hold no entropies, so their events bank has no entropy_drop triggers."
            )


def check_models(setup: Setup, plan: Plan) -> None:
    for model, lots in plan.work().items():
        tokenizer = load_tokenizer(model)
        check_template(tokenizer, lots[0].recipe.prompt(lots[0].problems[0]))
        _check_context(tokenizer, model, lots)
    if any(bank.name == "similarity" for lot in plan.lots for bank in lot.lacking):
        similarity.load_encoder(setup.collect.probes.similarity.model)


def check_template(tokenizer: ChatTokenizer, user_turn: str) -> None:
    model, template = tokenizer.model, str(tokenizer.pretrained.chat_template)
    prompt = prompt_ids(tokenizer, user_turn)
    remedy = "Point the profile's `tokenizer` at a corrected copy."
    if prompt[:2] == [tokenizer.bos_id] * 2:
        raise InputError(f"the chat template of {model.id} starts the prompt with two BOS tokens. {remedy}")
    if "bos_token" in template and tokenizer.bos_id is None:
        raise InputError(f"the chat template of {model.id} asks for a BOS token, and none is set. {remedy}")
    marker = tokenizer.end_of_thinking_id
    if "</think>" in template and model.end_of_thinking != "</think>":
        raise InputError(
            f"{model.id} ends its thinking with </think>, but its profile says {model.end_of_thinking!r}. "
            "Correct end_of_thinking and close_thinking."
        )
    if marker is not None and marker not in tokenizer.encode(model.close_thinking or ""):
        raise InputError(f"close_thinking of {model.id} lacks its end_of_thinking, {model.end_of_thinking!r}")


def _check_context(tokenizer: ChatTokenizer, model: ModelProfile, lots: Sequence[Lot]) -> None:
    """Refuse a context that no problem of a benchmark fits. One long problem fails alone, and is recorded."""
    for benchmark in sorted({lot.recipe.place.benchmark for lot in lots if not lot.batch}):
        own = [lot for lot in lots if lot.recipe.place.benchmark == benchmark]
        recipe, problems = own[0].recipe, {problem for lot in own for problem in lot.problems}
        rest = recipe.budget + max((_room(tokenizer, bank) for bank in own[0].wanted), default=0)
        needs = {p.problem_id: len(prompt_ids(tokenizer, recipe.prompt(p))) + rest for p in problems}
        over = sorted(problem_id for problem_id, tokens in needs.items() if tokens > model.context_tokens)
        if len(over) == len(needs):
            raise InputError(
                f"{model.id} has a context of {model.context_tokens:,} tokens, and on {benchmark} a "
                f"prompt, the budget and a probe take {min(needs.values()):,} or more. Lower "
                f"benchmarks.{benchmark}.budget, shorten the problems, or raise the profile's context_tokens."
            )
        if over:
            log.warning(
                "These problems of %s may not fit the context of %s: %s",
                *(benchmark, model.id, ", ".join(map(str, over[:20]))),
            )


def _room(tokenizer: ChatTokenizer, bank: Bank) -> int:
    return (
        len(tokenizer.encode(bank.suffix(Site(0, True)))) + bank.max_tokens if isinstance(bank, Asked) else 0
    )
