"""An engine with the real interface whose replies come from a function. Its ledger rows say `simulated`.

    settings = scripted(lambda request, model: "4")     # for run_jobs or open_caller
    config = with_engine(configure(), settings)         # for the Python API

A script returns text, or raises EngineError. It may be async. In a pool it runs in the actor, so it cannot
report through a closure. Tokens are SmolLM2's, whatever the profile, with `</think>` added as one more.
"""

import asyncio
import copy
import inspect
import math
import sys
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from ray import cloudpickle
from tokenizers import Tokenizer

from unsettled.config import configure
from unsettled.engines.decoding import Step, Token, TokenEngine
from unsettled.engines.interface import Usage
from unsettled.engines.settings import EVERYTHING, EngineSettings, RetrySettings
from unsettled.engines.tokenizer import ChatTokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
configured = cache(configure)  # composing takes a fraction of a second


def profile(name="smollm2", **changes):
    """A built-in model profile, with changes."""
    (model,) = configured(f"model={name}").models.values()
    return type(model)(**vars(model) | changes)


def portable(thing):
    """Ray's workers cannot import test modules. This sends the module of a job or script along with it."""
    module = sys.modules.get(getattr(thing, "func", thing).__module__)
    if module and not module.__name__.startswith("unsettled"):
        cloudpickle.register_pickle_by_value(module)
    return thing


def scripted(script, *, token_s=0.0, probability=0.9, capabilities=EVERYTHING, **common):
    """`probability` is every token's. `common` overrides replicas, concurrency or retry."""
    retry = RetrySettings(attempts=3, backoff_s=0, max_backoff_s=0, timeout_s=None)
    defaults = {"name": "scripted", "replicas": 1, "concurrency": 16, "retry": retry}
    return ScriptedSettings(portable(script), token_s, probability, capabilities, **defaults | common)


def with_engine(config, settings):
    config = copy.copy(config)
    object.__setattr__(config, "engine", settings)
    return config


class ScriptedSettings:
    gpus, identity = EngineSettings.gpus, EngineSettings.identity

    def __init__(self, script, token_s, probability, capabilities, **common: Any):
        vars(self).update(common, script=script, token_s=token_s, probability=probability)
        self.capabilities = capabilities

    def load(self, model, gpus=None):
        return ScriptedEngine(self, model)


class PlainTokenizer:
    """What ChatTokenizer needs of a Transformers tokenizer, without the seconds that importing one takes."""

    bos_token_id = None

    def __init__(self):
        path = hf_hub_download(SMOLLM2, "tokenizer.json", local_files_only=True)
        self.backend_tokenizer = Tokenizer.from_str(Path(path).read_text(encoding="utf-8"))
        self.backend_tokenizer.add_tokens(["</think>"])

    def apply_chat_template(self, messages, **_):
        turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
        return f"{turns}<|im_start|>assistant\n"


class ScriptedEngine(TokenEngine):
    simulated = True

    def __init__(self, settings, model):
        super().__init__(settings, model)
        self.settings, self.tokenizer = settings, ChatTokenizer(model, PlainTokenizer())
        self.requests = []

    async def decode(self, prompt, request):
        self.requests.append(request)
        text = self.settings.script(request, self.model)
        ids = self.tokenizer.encode(await text if inspect.isawaitable(text) else text)
        logprob = math.log(self.settings.probability)
        for count, token in enumerate(ids[: request.max_tokens], 1):
            await asyncio.sleep(self.settings.token_s)
            watched = logprob if token == request.watch else -10.0
            usage = Usage(len(prompt), 0, None, count)
            full = "length" if count == request.max_tokens else None
            yield Step([Token(token, logprob, logprob, 0.1, watched)], usage, full)
        yield Step([], Usage(len(prompt), 0, None, len(ids) + 1), "stop")

    async def close(self):
        pass


portable(scripted)
