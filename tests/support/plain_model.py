"""Transformers' own forward pass: one sequence, nothing cached, nothing of ours."""

import torch
from transformers import AutoModelForCausalLM


def load(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")


def logprobs(model, prompt, output):
    """[step, token]: the distribution that each token of `output` was chosen from."""
    ids = torch.tensor([[*prompt, *output[:-1]]])
    with torch.inference_mode():
        return model(ids, use_cache=False, logits_to_keep=len(output)).logits[0].log_softmax(-1)
