"""A scripted reasoning model for collection: it first believes 0, then says "Wait" and finds the sum."""

import asyncio
import copy
import json
import os
import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import ray
from support.scripted import PlainTokenizer, portable, scripted, with_engine
from tokenizers.processors import TemplateProcessing

import unsettled

SMALL = (
    "experiment=custom",
    "benchmarks.custom.budget=200",
    "collect.probes.dense.every=16",
    "collect.probes.events.start=0",
    "collect.probes.events.gap=4",
    "collect.batch_size=4",
)
TEMPLATE = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n{# #}"
TOKENIZER = PlainTokenizer().backend_tokenizer
configure = cache(unsettled.configure)


def thinking_model(folder, template=TEMPLATE, adds_bos=False, **special_tokens):
    """Overrides that make SmolLM2's profile that of a model with an end-of-thinking token."""
    saved = copy.deepcopy(TOKENIZER)
    if adds_bos:
        bos = special_tokens["bos_token"]
        saved.post_processor = TemplateProcessing(f"{bos} $A", special_tokens=[(bos, saved.token_to_id(bos))])
    saved.save(str(folder / "tokenizer.json"))
    described = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template} | special_tokens
    (folder / "tokenizer_config.json").write_text(json.dumps(described))
    settings = {"tokenizer": folder, "thinking": "always", "end_of_thinking": "</think>"}
    return [f"models.smollm2.{k}={v}" for k, v in (settings | {"close_thinking": "\n</think>\n\n"}).items()]


def trace(total):
    return (
        "At first sight the two numbers cancel, so that nothing at all is left of them in the end.\n\n"
        "Wait, they are both positive. Therefore I have to add one to the other, which is easy.\n\n"
        f"That gives {total}, and a second look agrees.\n</think>\n\nIt is \\boxed{{{total}}}."
    )


@portable
def reason(request, model):
    prompt = TOKENIZER.decode(request.prompt, skip_special_tokens=False)
    total = sum(map(int, re.search(r"(\d+) \+ (\d+)", prompt).groups()))
    if prompt.endswith("assistant\n"):
        return trace(total)
    answer = total if "Wait" in prompt else 0
    return f"{{{answer}}} and more" if prompt.endswith("\\boxed") else f"{answer}}} \\] and more"


def write_problems(path, numbers):
    rows = [{"problem": f"What is {n} + 1?", "reference": n + 1} for n in numbers]
    return write_rows(path, rows)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Study:
    """An experiment in a folder, on one engine."""

    def __init__(self, folder, *overrides, script=reason, **engine):
        self.folder, self.engine = Path(folder), scripted(script, **engine)
        self.problems, self.root = self.folder / "problems.jsonl", self.folder / "store"
        self.overrides = (
            *SMALL,
            f"benchmarks.custom.path={self.problems}",
            f"storage.root={self.root}",
            *overrides,
        )

    def config(self, *overrides):
        return with_engine(configure(*self.overrides, *overrides), self.engine)

    def collect(self, *overrides):
        return unsettled.collect(self.config(*overrides))

    def rows(self, query):
        return [tuple(row.values()) for row in unsettled.sql(self.config(), query).to_pylist()]

    def calls(self):
        """The number of answered calls: for trajectories under None, and for each bank."""
        return dict(self.rows("SELECT variant, count(*) FROM calls WHERE outcome = 'ok' GROUP BY ALL"))

    def observations(self):
        return [
            self.rows(f"SELECT * EXCLUDE (latency_ms) FROM {view} ORDER BY ALL")
            for view in ("trajectories", "probes")
        ]


async def _watch(request, model, folder):
    """Logs each trajectory as it begins. Past as many as the file `hold` says, they wait for it to go."""
    prompt = TOKENIZER.decode(request.prompt, skip_special_tokens=False)
    if prompt.endswith("assistant\n"):
        problem, node = int(re.search(r"\d+", prompt)[0]), ray.get_runtime_context().get_node_id()
        with (folder / "generations").open("a") as log:
            log.write(json.dumps({"problem": problem, "node": node, "pid": os.getpid()}) + "\n")
        begun = (folder / "generations").read_text().count("\n")
        with suppress(FileNotFoundError):
            while begun > int((folder / "hold").read_text()):
                await asyncio.sleep(0.02)
    return reason(request, model)


def watched(folder, *overrides, replicas=1):
    script = partial(_watch, folder=folder)
    return Study(folder, *overrides, script=script, replicas=replicas, concurrency=2, token_s=0.001)


def collect_slowly(folder, overrides):
    watched(folder, *overrides).collect()
