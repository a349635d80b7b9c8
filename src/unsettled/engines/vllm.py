"""vLLM, in this process or as a server. Either way it is sent token ids, so the template is applied once."""

import math
import operator
import os
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, Any
from unittest.mock import patch

import msgspec

from unsettled.engines.client import Client, Count, ReportedUsage
from unsettled.engines.decoding import TOP_K, Step, Token, TokenEngine, entropy
from unsettled.engines.interface import EngineDied, EngineError, Request, Usage
from unsettled.engines.settings import EndpointSettings, ModelProfile, VllmSettings
from unsettled.engines.stops import MOST_STOPS
from unsettled.engines.tokenizer import ChatTokenizer, load_tokenizer
from unsettled.errors import InputError


class VllmEngine(TokenEngine):
    def __init__(self, settings: VllmSettings, model: ModelProfile, gpus: tuple[int, ...] | None) -> None:
        super().__init__(settings, model)
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # stdout is for results
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")  # a replica never spans nodes
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        self.tokenizer = load_tokenizer(model)
        try:
            with patch.dict(os.environ, _visible(gpus)):
                self.llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**engine_arguments(settings, model)))
        except (TypeError, ValueError, OSError, RuntimeError) as error:
            raise InputError(f"vLLM cannot load {model.id}: {error}") from error

    async def decode(self, prompt: list[int], request: Request) -> AsyncGenerator[Step, None]:
        from vllm import SamplingParams
        from vllm.exceptions import VLLMClientError
        from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
        from vllm.v1.engine.exceptions import EngineDeadError

        generated = 0
        try:
            parameters = SamplingParams(
                **_sampling(request),
                structured_outputs=None
                if request.schema is None
                else StructuredOutputsParams(json=dict(request.schema)),
                detokenize=bool(request.stop),
                output_kind=RequestOutputKind.DELTA,
            )
            (rendered,) = await self.llm.renderer.render_cmpl_async([{"prompt_token_ids": prompt}])
            # Closing this generator aborts the request.
            async with aclosing(self.llm.generate(rendered, parameters, uuid.uuid4().hex)) as outputs:
                async for output in outputs:
                    (new,) = output.outputs
                    generated += len(new.token_ids)
                    written = output.num_cache_creation_tokens
                    usage = Usage(len(prompt), output.num_cached_tokens, written, generated)
                    tops = [{token: p.logprob for token, p in top.items()} for top in new.logprobs or ()]
                    yield _step(self.tokenizer, request, new, tops, usage)
        except EngineDeadError as error:
            self.dead = True
            raise EngineDied(f"vLLM's engine for {self.model.id} died; its log gives the cause") from error
        except (EngineError, InputError):
            raise
        except Exception as error:
            refused = isinstance(error, ValueError | VLLMClientError)
            raise EngineError(f"vLLM failed: {error.__cause__ or error!r}", not refused) from error

    async def close(self) -> None:
        self.llm.shutdown()


def engine_arguments(settings: VllmSettings, model: ModelProfile) -> dict[str, Any]:
    fixed = {
        "model": model.id,
        "revision": model.revision,
        "tokenizer": model.tokenizer,
        "tokenizer_revision": "main" if model.tokenizer else model.revision,
        "dtype": settings.dtype,
        "max_model_len": model.context_tokens,
        "block_size": settings.block_size,
        "enable_prefix_caching": True,
        # By default sliding-window layers, as in gpt-oss, keep only a request's end, so probes would miss.
        "prefix_cache_retention_interval": None,
        "logprobs_mode": "raw_logprobs",
        "generation_config": "vllm",  # none of the model's own sampling defaults
        "tensor_parallel_size": model.tensor_parallel,
        # The actor holds all the GPUs, so Ray's executor would wait for them for ever.
        "distributed_executor_backend": "mp" if model.tensor_parallel > 1 else None,
    }
    if clash := sorted(fixed.keys() & settings.arguments.keys()):
        raise InputError(
            f"engine.arguments.{clash[0]} is fixed, or comes from the engine's or model's settings"
        )
    from vllm.config import StructuredOutputsConfig

    compact = StructuredOutputsConfig(backend="guidance", disable_any_whitespace=True)
    return {"structured_outputs_config": compact, "disable_log_stats": True} | settings.arguments | fixed


class Logprobs(msgspec.Struct):
    top_logprobs: list[dict[Annotated[str, msgspec.Meta(pattern=r"^token_id:\d{1,9}$")], float]]


class Choice(msgspec.Struct):
    token_ids: list[Count] | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class Chunk(msgspec.Struct):
    choices: list[Choice] = []
    usage: ReportedUsage | None = None


class VllmEndpoint(TokenEngine):
    def __init__(self, settings: EndpointSettings, model: ModelProfile) -> None:
        super().__init__(settings, model)
        self.client, self.tokenizer = Client(settings, model), load_tokenizer(model)

    async def decode(self, prompt: list[int], request: Request) -> AsyncGenerator[Step, None]:
        body = _sampling(request) | {
            "prompt": prompt,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }
        if request.schema is not None:
            body["structured_outputs"] = {"json": dict(request.schema)}
        generated, last = 0, None
        async with aclosing(self.client.events("/completions", body, Chunk)) as chunks:
            async for chunk in chunks:
                for new in chunk.choices:
                    generated += len(self._known(new.token_ids))
                    if generated > request.max_tokens:
                        raise InputError(
                            f"{self.client.url} did not enforce the budget of {request.max_tokens:,} tokens"
                        )
                    named = new.logprobs.top_logprobs if new.logprobs else ()
                    tops = [
                        {int(name.removeprefix("token_id:")): p for name, p in top.items()} for top in named
                    ]
                    step = _step(
                        self.tokenizer, request, new, tops, Usage(len(prompt), None, None, generated)
                    )
                    if step.finish_reason:
                        last = step  # held back for the usage that follows it
                    elif step.tokens:  # an empty one must not hold off the time limit
                        yield step
                if last and chunk.usage:
                    last = Step(last.tokens, chunk.usage.usage(), last.finish_reason)
        if last:
            yield last

    async def close(self) -> None:
        await self.client.close()

    def _known(self, token_ids: list[int] | None) -> list[int]:
        if token_ids is None:
            raise InputError(f"{self.client.url} returns no token ids. Use engine.server=openai.")
        if None in map(self.tokenizer.backend.id_to_token, token_ids):
            raise EngineError(
                f"{self.client.url} returned a token that the tokenizer of {self.model.id} lacks. "
                "Check that it serves this model"
            )
        return token_ids


def _sampling(request: Request) -> dict[str, Any]:
    """Spelled out in full, or a server fills the gaps from the model's own generation config."""
    scored = request.logprobs or request.watch is not None
    if scored and request.schema is not None:
        raise InputError("vLLM applies a schema before it takes log-probabilities, so they would not be raw")
    neutral = {
        "top_k": 0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0,
        "frequency_penalty": 0,
    }
    return neutral | {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "seed": request.seed,
        "stop": list(request.stop[:MOST_STOPS]),
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
        # vLLM gives the top tokens or named ones, never both, so a watched token is sought among the top.
        "logprobs": TOP_K if scored else None,
    }


def _step(
    tokenizer: ChatTokenizer, request: Request, new: Any, tops: Sequence[dict[int, float]], usage: Usage
) -> Step:
    if new.finish_reason not in (None, "stop", "length"):
        raise EngineError(f"vLLM ended the request early: {new.finish_reason!a:.40}", retryable=True)
    if request.logprobs or request.watch is not None:
        if len(tops) != len(new.token_ids) or not all(map(operator.contains, tops, new.token_ids)):
            raise EngineError("vLLM left out the log-probabilities of a token", retryable=True)
        tokens = [_scored(token, top, request.watch) for token, top in zip(new.token_ids, tops, strict=True)]
    else:
        tokens = [Token(token) for token in new.token_ids]
    ended_turn = new.finish_reason == "stop" and not isinstance(new.stop_reason, str)
    if ended_turn and tokens and tokens[-1].id in (new.stop_reason, tokenizer.pretrained.eos_token_id):
        tokens.pop()
    return Step(tokens, usage, new.finish_reason)


def _scored(token: int, logprobs: dict[int, float], watch: int | None) -> Token:
    top = sorted(logprobs.values(), reverse=True)[:TOP_K]
    # Logits, or tokens that top-p has removed. Written so that NaN is refused too.
    if not (top[0] < 1e-3 and top[-1] > -9999 and sum(map(math.exp, top)) < 1.05):
        raise InputError("vLLM's log-probabilities are not raw. Start it with --logprobs-mode raw_logprobs.")
    watched = -math.inf if watch is None else logprobs.get(watch, -math.inf)
    return Token(token, logprobs[token], top[0], entropy(top), watched)


def _visible(gpus: tuple[int, ...] | None) -> dict[str, str]:
    """The engine's processes inherit this, so that the models of one team each get GPUs of their own."""
    if not gpus:
        return {}
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": ",".join(given.split(",")[gpu] if given else str(gpu) for gpu in gpus)}
