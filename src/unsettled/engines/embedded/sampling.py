"""From logits to tokens. A request's random numbers depend on its seed and its step alone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from unsettled.engines.decoding import TOP_K, Token, entropy
from unsettled.engines.interface import Request

BLOCK = 256
LEAST_TEMPERATURE = 1e-5  # below it, decoding is greedy


@torch.inference_mode()
def sample(
    logits: torch.Tensor, requests: Sequence[Request], steps: Sequence[int], allowed: Sequence[bytes | None]
) -> list[Token]:
    """One token for each row of `logits`. `allowed` has a byte for each token, zero where it is forbidden."""
    permitted = logits.clone() if any(allowed) else logits
    for row, mask in enumerate(allowed):
        if mask:
            forbidden = torch.from_numpy(np.frombuffer(mask, np.uint8)[: logits.shape[1]] == 0)
            permitted[row].masked_fill_(forbidden.to(logits.device), -torch.inf)
    hot = [row for row, request in enumerate(requests) if request.temperature >= LEAST_TEMPERATURE]
    cold = sorted(set(range(len(requests))) - set(hot))
    chosen = torch.empty(len(requests), dtype=torch.long, device=logits.device)
    if cold:
        chosen[cold] = _rows(permitted, cold).max(-1).indices
    if hot:
        chosen[hot] = _draw(_rows(permitted, hot), [requests[r] for r in hot], [steps[r] for r in hot])
    tokens = [Token(token) for token in chosen.tolist()]

    if scored := [row for row, r in enumerate(requests) if r.logprobs or r.watch is not None]:
        logprobs = _rows(logits, scored).log_softmax(-1)
        wanted = [[tokens[row].id, requests[row].watch or 0] for row in scored]
        picked = logprobs.gather(1, torch.tensor(wanted, device=logits.device)).tolist()
        tops = logprobs.topk(TOP_K).values.tolist()
        for row, (own, watched), top in zip(scored, picked, tops, strict=True):
            tokens[row] = Token(tokens[row].id, own, top[0], entropy(top), watched)
    return tokens


def _rows(values: torch.Tensor, rows: list[int]) -> torch.Tensor:
    return values if len(rows) == len(values) else values[rows]


def _draw(logits: torch.Tensor, requests: Sequence[Request], steps: Sequence[int]) -> torch.Tensor:
    """Top-p sampling without a sort: a draw from outside the nucleus is rejected and made again."""
    temperature, top_p = logits.new_tensor([[r.temperature, r.top_p] for r in requests]).T
    randoms = [np.random.default_rng([r.seed % 2**64, step]) for r, step in zip(requests, steps, strict=True)]
    weights = (logits / temperature[:, None]).softmax(-1)
    if spare := -weights.shape[1] % BLOCK:
        weights = functional.pad(weights, (0, spare))
    chosen = torch.empty(len(requests), dtype=torch.long, device=logits.device)
    rows = torch.arange(len(requests), device=logits.device)
    while len(rows):
        chosen[rows] = drawn = _race(weights, [randoms[row] for row in rows.tolist()])
        if all(request.top_p == 1 for request in requests):
            break
        likelier = (weights - weights.gather(1, drawn[:, None])).clamp_(min=0).sign_().mul_(weights)
        outside = (likelier.sum(-1) >= top_p[rows]) & (top_p[rows] < 1)
        rows, weights = rows[outside], likelier[outside]
    return chosen


def _race(weights: torch.Tensor, randoms: Sequence[np.random.Generator]) -> torch.Tensor:
    """The Gumbel-max trick, first among blocks of tokens and then within one.

    Unlike a search of the cumulative sum, it changes its choice under float noise only in a near tie.
    """
    blocks = weights.view(len(weights), -1, BLOCK)
    times = np.stack([random.standard_exponential(blocks.shape[1] + BLOCK) for random in randoms])
    within, among = weights.new_tensor(times).clamp_(min=1e-30).tensor_split([BLOCK], 1)
    block = (blocks.sum(-1) / among).argmax(-1)
    return block * BLOCK + (blocks[torch.arange(len(block)), block] / within).argmax(-1)
