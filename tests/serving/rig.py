"""A rule file, a made-up reasoning model behind the real engine interface, and the endpoint in front."""

import asyncio
import json
import math
import random
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import openai
from support.scripted import SMOLLM2, PlainTokenizer, configured, profile, scripted, with_engine

import unsettled
from unsettled.api.workspace import open_store
from unsettled.early_exit import recorded, replay, traces
from unsettled.early_exit.certification.rule_file import Data, RuleFile
from unsettled.early_exit.rules.decisions import group
from unsettled.early_exit.rules.grid import expand
from unsettled.early_exit.settings import RuleSettings, Schedule
from unsettled.early_exit.tables import GRADES, PROBES, TRAJECTORIES
from unsettled.engines.decoding import Step, Token, TokenEngine
from unsettled.engines.interface import Usage
from unsettled.engines.tokenizer import ChatTokenizer

PLUGINS = (Path(__file__).with_name("signal_plugin.py"),)
TRIGGERS = ("conclusion_marker", "entropy_drop", "reflection_transition")
SCHEDULES = {
    "every_8": Schedule(("dense",), 8, 8),
    "every_16": Schedule(("dense",), 8, 16),
    "events": Schedule(("dense", "events"), 16, 32, TRIGGERS, gap=6),
    "mixed": Schedule(("dense", "boundary"), 8, 8, gap=3),
}
AGREE = {"family": "consensus", "schedule": "every_8", "validity": "nonempty", "certainty": False}
AGREE |= {"window_size": 2, "share": 1.0}
THINKER = {"thinking": "optional", "end_of_thinking": "</think>", "close_thinking": "\n</think>\n\n"}
ASK = {"model": SMOLLM2, "messages": [{"role": "user", "content": "What is 3 + 4?"}]}
TOOLS = [{"type": "function", "function": {"name": "area", "parameters": {"type": "object"}}}]
LONG = "<think>\n" + "Let me add them again. " * 300 + "</think>\n\nIt is \\boxed{7}."
SHORT = "<think>\n" + "Let me add them again. " * 8 + "</think>\n\nIt is \\boxed{7}."


def write_rule(folder, grid, model=SMOLLM2, certificate=None):
    (rule,) = expand(RuleSettings(SCHEDULES, {"rule": grid}, PLUGINS))
    versions = {signal.name: signal.family.version for signal in rule.signals}
    probes, data = configured().collect.probes, Data("made-up", "", (), {}, "")
    file = RuleFile(
        1, rule.id, model, certificate, rule.grid(), rule.schedules(), versions, "any", probes, data
    )
    (path := folder / "rule.json").write_bytes(file.encode())
    return path


def config_for(folder, engine=None, model=THINKER, base=(), **serve):
    config = configured(*base)
    config = replace(
        config,
        experiment=replace(config.experiment, name="live", traces_from="live"),
        storage=replace(config.storage, root=str(folder / "store")),
        rules=replace(config.rules, plugins=PLUGINS),
        models={"model": profile(**model)},
        serve=replace(config.serve, port=0, **serve),
    )
    return with_engine(config, engine.settings) if engine else config


@asynccontextmanager
async def endpoint(config, rule):
    async with (
        unsettled.serving(config, rule) as url,
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
    ):
        yield client


async def streamed(client, **fields):
    """The reasoning, the content, the finish reason and the usage."""
    stream = await client.chat.completions.create(
        **ASK | fields, stream=True, stream_options={"include_usage": True}
    )
    *chunks, last = [chunk async for chunk in stream]
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert deltas[0].role == "assistant" and not last.choices and len({c.id for c in chunks}) == 1
    assert not any(chunk.choices[0].finish_reason for chunk in chunks[:-1])
    reasoning, content = ("".join(getattr(d, n, "") or "" for d in deltas) for n in ("reasoning", "content"))
    return reasoning, content, chunks[-1].choices[0].finish_reason, last.usage


async def whole(client, **fields):
    reply = await client.chat.completions.create(**ASK | fields)
    (choice,) = reply.choices
    return getattr(choice.message, "reasoning", ""), choice.message.content, choice.finish_reason, reply.usage


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def replayed(config, rule):
    """For each recorded trajectory: where replay stops, what it charges, and the answer that it commits."""
    store = open_store(config)
    batches = traces.batches(store.manifest(traces.STAGE))
    trajectories = store.read(TRAJECTORIES, [batch.key for batch in batches])
    probes = store.read(PROBES, [key for batch in batches for key in batch.banks.values()])
    some = recorded.assemble(trajectories, probes, GRADES.schema.empty_table(), 8192, "any")
    ((stops, measured),) = replay.outcomes(group([rule]), some)
    answers, measures = (
        some.probes.table["answer"].to_pylist(),
        dict(zip(replay.MEASURES, measured[:, 0], strict=True)),
    )
    return {
        name: (None, charged, None)
        if at < 0
        else (stops.taken.position[at], charged, answers[stops.commit[at]])
        for name, at, charged in zip(
            trajectories["trajectory_id"].to_pylist(),
            stops.at[0],
            measures["main_tokens"] + measures["probe_tokens"],
            strict=True,
        )
    }


class ToolTokenizer(PlainTokenizer):
    """Its template shows the tools, and the calls of earlier turns."""

    chat_template = "<tool_call>"

    def apply_chat_template(self, messages, tools=None, **_):
        shown = [tools, *(call["function"] for turn in messages for call in turn.get("tool_calls", ()))]
        turns = [turn | {"role": turn["role"].replace("assistant", "model")} for turn in messages]
        return "".join(map(json.dumps, filter(None, shown))) + super().apply_chat_template(turns)


plain_tokenizer = cache(ToolTokenizer)


class Reasoner(TokenEngine):
    """Writes `text(prompt)` as its trajectory, from wherever it is asked to go on, and answers probes.

    Its probabilities depend on the prompt alone. The time that a probe takes does not.
    """

    simulated = True

    def __init__(self, text=LONG, answer=lambda prompt, chance: "7", token_s=0.002, probe_s=0.0):
        self.text, self.answer, self.token_s, self.probe_s = text, answer, token_s, probe_s
        self.settings = scripted(self.load)
        self.settings.load = self.load
        self.requests, self.prompts, self.running, self.generated = [], [], 0, 0

    def load(self, model, gpus=None):
        super().__init__(self.settings, model)
        self.tokenizer = ChatTokenizer(model, plain_tokenizer())
        return self

    async def decode(self, prompt, request):
        said = self.tokenizer.decode(prompt)
        question, _, so_far = said.partition("<|im_start|>assistant\n")
        is_probe, chance = so_far.endswith(("\\boxed", "\\boxed{")), random.Random(said)
        if "Hello" in question:  # the check at start-up
            yield Step([Token(5, -1, -1, 0.5)], Usage(len(prompt), 0, None, 1), "length")
            return
        self.requests.append(request)
        self.prompts.append(said)
        self.running += 1
        try:
            if is_probe:
                await asyncio.sleep(random.uniform(0, self.probe_s))
                text = ("" if so_far.endswith("{") else "{") + self.answer(said, chance) + "}"
            else:
                text = (self.text(question) if callable(self.text) else self.text).removeprefix(so_far)
            ids = self.tokenizer.encode(text)
            for count, token in enumerate(ids[: request.max_tokens], 1):
                await asyncio.sleep(0 if is_probe else self.token_s)
                logprob, self.generated = math.log(chance.uniform(0.5, 1)), self.generated + 1
                scored = Token(token, logprob, logprob, chance.random(), logprob - chance.uniform(0, 10))
                yield Step(
                    [scored],
                    Usage(len(prompt), 0, None, count),
                    "length" if count == request.max_tokens else None,
                )
            self.generated += 1
            yield Step([], Usage(len(prompt), 0, None, len(ids) + 1), "stop")
        finally:
            self.running -= 1

    async def close(self):
        pass
