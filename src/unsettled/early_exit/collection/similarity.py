"""The similarity of two reasoning steps, on a small sentence encoder that runs on the CPU."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

from unsettled.engines.hub import pretrained
from unsettled.engines.settings import needs_extra
from unsettled.errors import InputError

MOST_TOKENS = 256  # of a step; sentence encoders are not trained on more

_thread = ThreadPoolExecutor(1)  # one, so that each step is embedded once and the event loop stays free


async def cosine(model: str, first: str, second: str) -> float:
    def compare() -> float:
        return float(_embed(model, first) @ _embed(model, second))

    return await asyncio.get_running_loop().run_in_executor(_thread, compare)


@cache
def load_encoder(model: str) -> tuple[Any, Any]:
    with needs_extra("cpu"):
        import torch  # noqa: F401
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    try:
        return pretrained(AutoTokenizer, model), pretrained(AutoModel, model).eval()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the sentence encoder {model}: {str(error).splitlines()[0]}") from error


@lru_cache(maxsize=1024)
def _embed(model: str, text: str) -> Any:
    """Mean pooling, to unit length. Unbatched, so that a live step and a stored one get the same bits."""
    tokenizer, encoder = load_encoder(model)
    import torch

    with torch.inference_mode():
        tokens = tokenizer(text, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        return torch.nn.functional.normalize(encoder(**tokens).last_hidden_state[0].mean(0), dim=0)
