"""Settings under which the CPU build of vLLM runs the small model, for tests marked `vllm`."""

from importlib.util import find_spec

import pytest

OVERRIDES = (
    "engine=vllm",
    "engine.device=cpu",
    "engine.block_size=32",
    "+engine.arguments.enforce_eager=true",
)
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="run by `make test-vllm`")
