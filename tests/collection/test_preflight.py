"""What is refused or counted before any model loads."""

import pytest
import ray
from huggingface_hub import constants
from support.reasoning import TEMPLATE, Study, thinking_model, write_problems

import unsettled
from unsettled.early_exit.collection.job import prompt_ids
from unsettled.engines.tokenizer import load_tokenizer
from unsettled.errors import InputError

NO_MARKER = "models.smollm2.end_of_thinking=null", "models.smollm2.close_thinking=null"
BOS = {"bos_token": "<|endoftext|>"}


@pytest.fixture(autouse=True)
def nothing_starts(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    ("template", "special", "overrides", "message"),
    [
        ("{{ bos_token }}" * 2, BOS, (), "two BOS tokens"),
        ("{{ bos_token }}", {}, (), "asks for a BOS token, and none is set"),
        ("{# </think> #}", {}, NO_MARKER, "ends its thinking with </think>"),
        ("", {}, ["models.smollm2.end_of_thinking=</thought>"], "is not a token"),
        ("", {}, ["models.smollm2.close_thinking=Done."], "close_thinking .* lacks its end_of_thinking"),
        ("", {}, ["models.smollm2.context_tokens=230"], "has a context of 230 tokens"),
        ("", {}, [*NO_MARKER, "collect.banks=[margin]"], "margin bank needs end_of_thinking"),
        ("", {}, ["benchmarks.custom.budget=32768"], "more than 1,024 for one trajectory"),
        ("", {}, ["collect.seeds={train:[],dev:[],test:[]}"], "nothing to collect"),
        ("", {}, ["experiment.traces_from=paper"], "only replays the traces of paper"),
    ],
)
def test_a_fault_is_refused_and_nothing_is_stored(tmp_path, template, special, overrides, message):
    study = Study(tmp_path, *thinking_model(tmp_path, template + TEMPLATE, **special), *overrides)
    write_problems(study.problems, range(5))
    with pytest.raises(InputError, match=message):
        study.collect()
    assert not list(study.root.glob("shards/*"))


@pytest.mark.parametrize("template", [TEMPLATE, "{{ bos_token }}" + TEMPLATE])
def test_a_model_that_expects_a_bos_gets_exactly_one(tmp_path, template):
    overrides = thinking_model(tmp_path, template, adds_bos=True, **BOS)
    tokenizer = load_tokenizer(unsettled.configure(*overrides).models["smollm2"])
    prompt = prompt_ids(tokenizer, "Why?")
    assert prompt[0] == tokenizer.bos_id and prompt.count(tokenizer.bos_id) == 1


def test_an_endpoint_without_token_ids_is_refused(cli):
    refused = cli("collect", "engine=endpoint", "engine.base_url=http://127.0.0.1:1/v1")
    assert refused.code == 2 and "needs token ids and log-probabilities" in refused.err


def test_the_papers_dry_run_counts_its_design_with_no_download(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    rows = cli("collect", "experiment=paper", "--mean-tokens=6400", "--format=json").json()
    generation = [row["trajectories"] for row in rows if row["work"] == "generation"]
    assert generation == [570 * 3, 570 * 3, 114 * 3, 114 * 3]
    qwen = {row["work"]: row for row in rows if row["model"] == "Qwen/Qwen3-8B"}
    assert qwen["generation"]["output_tokens"] == 1710 * 6400
    assert (qwen["dense"]["calls"], qwen["dense"]["output_tokens"]) == (1710 * 100, 1710 * 100 * 32)
    assert qwen["dense"]["prefix_tokens"] == 1710 * sum(range(64, 6401, 64))
    assert qwen["deer"]["calls"] == 1710 * 30
    assert not (tmp_path / "store").exists()
