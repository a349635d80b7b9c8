import pytest
from support.reasoning import write_rows
from support.vllm import OVERRIDES, needs_vllm

import unsettled

pytestmark = [pytest.mark.vllm, needs_vllm]


def test_collection_on_vllm_records_every_token_and_probes_from_its_cache(tmp_path, local_ray):
    rows = [{"problem": f"Write a long story about {n} cats.", "reference": n} for n in (2, 3)]
    config = unsettled.configure(
        "experiment=custom",
        *OVERRIDES,
        f"storage.root={tmp_path}",
        f"benchmarks.custom.path={write_rows(tmp_path / 'problems.jsonl', rows)}",
        "benchmarks.custom.budget=192",
        "collect.banks=[dense,deer,entropy,readout]",
        "collect.probes.answer.max_tokens=4",
        "collect.probes.deer={words:[and],most:2,max_tokens:4}",
        "collect.probes.readout.max_tokens=4",
    )
    unsettled.collect(config)

    def one(query):
        return tuple(unsettled.sql(config, query).to_pylist()[0].values())

    whole = "tokens = len(token_ids) AND tokens = len(logprobs) AND tokens = len(entropies)"
    count, tokens, expected = one(
        f"SELECT count(*), sum(tokens), sum((tokens - finished::INT) // 64) FROM trajectories WHERE {whole}"
    )
    probes, computed = one(
        "SELECT count(*), sum(prompt_tokens - cached_tokens) FROM probes WHERE bank = 'dense'"
    )
    assert count == 2 and probes == expected > 0
    assert computed < tokens
    lowest, highest = one("SELECT min(confidence), max(confidence) FROM probes WHERE bank = 'deer'")
    assert 0 <= lowest <= highest < 1 and highest > 0
    assert one("SELECT count(*) FROM calls WHERE engine <> 'vllm' OR outcome <> 'ok'") == (0,)
