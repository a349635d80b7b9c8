PYTHON ?= python3
BIN := .venv/bin
# A wrapper for whatever starts Ray or vLLM, such as one that leaves loopback as the only network.
OFFLINE ?=
TEST_TOOLS := .venv/test-tools

.PHONY: run test test-vllm lint setup benchmark

run:
	$(MAKE) setup TEST_TOOLS=
	$(OFFLINE) $(BIN)/unsettled run

test: setup
	$(OFFLINE) $(BIN)/pytest

# The tests marked `vllm`, on a CPU build of vLLM in a throwaway environment. ARGS go to pytest.
test-vllm: .venv/models
	PYTHON=$(PYTHON) OFFLINE='$(OFFLINE)' tests/engines/vllm.sh $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: setup
	$(OFFLINE) $(BIN)/python -m benchmarks $(if $(RELEASE),--release $(RELEASE))

# Every download happens here.
setup: .venv/installed .venv/models $(TEST_TOOLS)

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[cpu,dev]'
	touch $@

.venv/models: .venv/installed
	$(BIN)/hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' --include '*.safetensors' --include '*.txt'
	$(BIN)/hf download --quiet sentence-transformers/all-MiniLM-L6-v2 config.json model.safetensors tokenizer.json tokenizer_config.json
	touch $@

# An S3 server and a browser, where this machine can install them. Tests that need a missing one skip.
.venv/test-tools: .venv/installed
	if command -v micromamba; then micromamba create --quiet --yes --prefix .venv/seaweedfs -c conda-forge seaweedfs; fi
	if ! command -v chromium && [ -f /etc/debian_version ] && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core; fi
	touch $@
