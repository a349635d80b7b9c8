import json
import math
import shutil
from functools import partial
from pathlib import Path

import pytest
from support.mock_server import Answer, MockServer
from support.reasoning import TOKENIZER, Study, reason, trace, write_problems, write_rows
from support.release import SMALL, save, write_release
from support.scripted import scripted, with_engine

import unsettled
from unsettled.api.workspace import open_store, working
from unsettled.early_exit.collection import preflight
from unsettled.early_exit.settings import BANKS
from unsettled.engines.interface import EngineError
from unsettled.errors import InputError

pytestmark = pytest.mark.usefixtures("local_ray")
EXAMPLES = Path(__file__).parents[2] / "examples"
EVERY_BANK = f"collect.banks=[{','.join(BANKS)}]"


def unreliable(request, model, folder):
    """Fails on every prompt that holds the text of the file `fault`."""
    fault = folder / "fault"
    if fault.exists() and fault.read_text() in TOKENIZER.decode(request.prompt):
        raise EngineError("scripted fault", retryable=True)
    return reason(request, model)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, thinker, local_ray):
    """One store and one actor for the module."""
    folder = tmp_path_factory.mktemp("study")
    study = Study(folder, *thinker, script=partial(unreliable, folder=folder))
    with working(study.config()):
        yield study


@pytest.fixture
def study(shared):
    for part in ("experiments", "shards"):
        shutil.rmtree(shared.root / part, ignore_errors=True)
    (shared.folder / "fault").unlink(missing_ok=True)
    write_problems(shared.problems, range(10))
    return shared


def state(study):
    return unsettled.status(study.config()).to_pylist()[0]


def test_every_bank_probes_where_it_should_and_reads_the_reply(study):
    write_problems(study.problems, [6])
    assert study.collect(EVERY_BANK).to_pylist()[0]["trajectories"] == 1
    ((ids, prompt, answer, finished, *signals),) = study.rows(
        "SELECT token_ids, prompt_tokens, final_answer, finished, logprobs, entropies, margins "
        "FROM trajectories"
    )
    assert (TOKENIZER.decode(ids, False), answer, finished) == (trace(7), "7", True)
    assert {len(signal) for signal in signals} == {len(ids)}

    def bank(name, columns="answer"):
        return study.rows(f"SELECT position, {columns} FROM probes WHERE bank = '{name}' ORDER BY position")

    def before(text):
        return TOKENIZER.encode(trace(7)).char_to_token(trace(7).index(text))

    wait, last_step = before("Wait"), before("That gives")
    grid = [(position, "7" if position > wait else "0") for position in range(16, len(ids), 16)]
    assert bank("dense") == bank("wording") == grid
    suffix = len(TOKENIZER.encode("**Final Answer**\n\n\\[ \\boxed{").ids)
    assert bank("dense", "prompt_tokens") == [(at, prompt + at + suffix) for at, _ in grid]
    assert bank("events", "triggers")[:2] == [
        (before(" Therefore"), ["reflection_transition"]),
        (last_step, ["conclusion_marker"]),
    ]
    assert bank("boundary") == [(wait, "0")]
    assert bank("deer", "answer, text, confidence") == [(wait, "0", "{0}", pytest.approx(0.9))]
    assert bank("readout", "answer, text") == [(wait, "0", "0}"), (last_step, "7", "7}")]
    assert bank("margin", "signal") == [(at, pytest.approx(10 + math.log(0.9))) for at in (wait, last_step)]
    assert bank("entropy", "signal") == [(at, pytest.approx(0.1 * math.log(21))) for at in (wait, last_step)]
    (_, first), (_, second) = bank("similarity", "signal")
    assert first is None and 0 < second < 0.9


def test_a_trajectory_that_the_budget_cuts_off_has_no_answer_and_a_last_probe(study):
    study.collect("benchmarks.custom.budget=32")
    assert study.rows("SELECT DISTINCT finished, final_answer, tokens FROM trajectories") == [(False, "", 32)]
    assert study.rows("SELECT max(position) FROM probes WHERE bank = 'dense'") == [(32,)]


def test_a_bank_added_later_equals_one_made_at_once_and_costs_only_itself(study):
    study.collect("collect.banks=[dense]")
    first = study.calls()
    study.collect("collect.banks=[deer,margin]", "collect.batch_size=3")
    assert study.calls() == first | {"deer": 10}
    later = study.observations()
    shutil.rmtree(study.root / "shards")
    study.collect("collect.banks=[dense,deer,margin]")
    assert study.observations() == later
    assert not list(study.root.glob("shards/*_drafts/*"))


def test_changed_settings_never_mix_with_old_rows_and_going_back_is_free(study, caplog):
    study.collect()
    original, calls = study.observations(), study.calls()
    study.collect("collect.probes.dense.every=32", "collect.banks=[deer]")
    assert study.rows("SELECT DISTINCT bank FROM probes ORDER BY 1") == [("deer",), ("events",)]
    study.collect("benchmarks.custom.budget=20", "collect.banks=[]")
    assert study.rows("SELECT count(*), max(tokens) FROM trajectories") == [(10, 20)]
    assert "leave out 10 of the experiment's trajectories" in caplog.text
    study.collect("collect.batch_size=64")
    assert (study.observations(), study.calls()) == (original, calls | {None: 20})


def test_an_edited_file_costs_only_its_new_problems(study):
    study.collect()
    splits = dict(study.rows("SELECT problem, split FROM problems"))
    rows = [{"problem": f"What is {n} + 1?", "reference": 99 if n == 5 else n + 1} for n in range(11, 0, -1)]
    write_rows(study.problems, rows)
    study.collect()
    assert study.calls()[None] == 12
    assert study.rows("SELECT final_answer FROM trajectories WHERE reference = '99'") == [("6",)]
    assert study.rows("SELECT count(*), count(DISTINCT trajectory_id) FROM probes WHERE bank = 'deer'") == [
        (11, 11)
    ]
    assert all(
        splits.get(p, split) == split for p, split in study.rows("SELECT problem, split FROM problems")
    )


@pytest.mark.parametrize("fault", ["What is 3 + 1", "That gives 4, and"], ids=["trajectory", "probe"])
def test_a_failing_call_is_recorded_left_unscored_and_retried_alone(study, fault):
    (study.folder / "fault").write_text(fault)
    with pytest.raises(
        InputError, match=r"1 of the trajectories .*custom/4\d/3: .* attempt 3: scripted fault"
    ):
        study.collect()
    assert study.rows("SELECT count(*), bool_or(problem_id = 3) FROM trajectories") == [(9, False)]
    assert study.rows("SELECT max(attempt) FROM calls WHERE outcome = 'error'") == [(3,)]
    assert state(study)["state"] == "partial"
    (study.folder / "fault").unlink()
    study.collect()
    assert (study.calls()[None], state(study)["state"]) == (10, "complete")


def test_a_prompt_that_is_too_long_fails_alone(study):
    write_rows(study.problems, [{"problem": f"{'So ' * n}what is 1 + 1?", "answer": 2} for n in (0, 9000)])
    with pytest.raises(InputError, match="do not fit the context"):
        study.collect()
    assert study.rows("SELECT problem_id FROM trajectories") == [(0,)]
    assert study.rows("SELECT case_id FROM calls WHERE outcome = 'too_long'") == [("custom/1",)]


@pytest.mark.parametrize("table", ["trajectories", "probes", "problems", "environments"])
def test_a_rerun_replaces_a_truncated_shard(study, table):
    study.collect()
    whole = study.observations()
    shard = min(study.root.glob(f"shards/{table}/*"))
    shard.write_bytes(shard.read_bytes()[:100])
    assert state(study)["state"] == "damaged"
    study.collect()
    assert (study.observations(), state(study)["state"]) == (whole, "complete")
    assert (study.calls()[None] > 10) == (table == "trajectories")


def test_a_later_model_that_can_never_fit_is_refused_before_the_first_runs(study, monkeypatch):
    monkeypatch.setattr(study.engine, "gpus", lambda model, _: 64 * (model.id == "large"), raising=False)
    tokens = study.config().models["smollm2"].tokenizer
    large = "model=[smollm2,custom]", "models.custom.id=large", f"models.custom.tokenizer={tokens}"
    with pytest.raises(InputError, match="needs 64 GPU"):
        study.collect(*large)
    assert not study.calls()


def test_a_run_stops_when_another_changes_its_experiment(study, monkeypatch):
    def meanwhile(*_):
        monkeypatch.undo()
        study.collect("benchmarks.custom.budget=20")

    monkeypatch.setattr(preflight, "check_models", meanwhile)
    with pytest.raises(InputError, match="another run changed the traces"):
        study.collect()
    assert study.rows("SELECT count(*), max(tokens) FROM trajectories") == [(10, 20)]


def test_recorded_traces_are_probed_as_if_they_had_been_generated(study):
    rows = [{"problem": f"What is {n} + 1?", "reference": n + 1, "reasoning": trace(n + 1)} for n in range(5)]
    unsettled.import_traces(study.config(), write_rows(study.folder / "traces.jsonl", rows))
    before = study.observations()[0]
    study.collect()
    assert study.observations()[0] == before and None not in study.calls()
    assert study.rows("SELECT count(*), max(answer) FROM probes WHERE bank = 'deer'") == [(5, "0")]
    with pytest.raises(InputError, match="imported traces lack"):
        study.collect("collect.banks=[margin]")

    rows.append({"problem": "What is 8 + 1?", "reference": 9, "reasoning": trace(9)})
    unsettled.import_traces(study.config(), write_rows(study.folder / "traces.jsonl", rows))
    assert state(study)["state"] == "partial"
    study.collect()
    assert (study.calls()["deer"], state(study)["state"]) == (6, "complete")


def test_collection_adds_to_the_release_and_hides_none_of_it(tmp_path, thinker):
    def config(*overrides):
        return unsettled.configure(*SMALL, f"storage.root={tmp_path / 'store'}", *overrides)

    def shards():
        return {(shard.table, shard.key) for shard in open_store(config()).manifest("traces").shards}

    release = write_release(tmp_path / "release", problems=5)
    for path in release.rglob("traj/*.json"):  # one token a word, so that each text has its recorded length
        record = json.loads(path.read_text())
        save(path, record | {"full_text": "Add 1 + 1.\n\nWait" + " a" * (record["tokens_used"] - 10)})
    unsettled.import_release(config(), release)
    imported = shards()

    unsettled.collect(config("collect.banks=[dense,events,deer]", "collect.seeds.train=[7]"))
    assert shards() == imported
    with pytest.raises(InputError, match="holds imported traces"):
        unsettled.collect(config("model=smollm2"))
    with pytest.raises(InputError, match="already holds other traces"):
        unsettled.import_traces(config(), EXAMPLES / "traces.jsonl")

    tokens = thinker[0].replace("smollm2", "qwen3-8b")
    adding = config("model=qwen3-8b", tokens, "collect.banks=[dense,readout]")
    unsettled.collect(with_engine(adding, scripted(reason)))
    added = shards()
    assert added > imported and {table for table, _ in added - imported} == {"probes"}
    made = unsettled.sql(config(), "SELECT DISTINCT variant FROM calls").to_pylist()
    assert made == [{"variant": "readout"}]
    unsettled.import_release(config(), release)
    assert shards() == added


def test_a_trajectory_that_a_server_cuts_short_is_not_counted_as_wrong(study):
    scores = {"top_logprobs": [{"token_id:9": -0.5}]}
    cut = {"choices": [{"token_ids": [9], "logprobs": scores, "finish_reason": "length"}]}
    with MockServer([Answer(raw=f"data: {json.dumps(cut)}\n\n".encode())]) as server:
        config = unsettled.configure(*study.overrides, *server.overrides, "engine.server=vllm")
        with pytest.raises(InputError, match="cut it off after 1 of its 200 tokens"):
            unsettled.collect(config)
    assert study.rows("SELECT count(*) FROM trajectories") == [(0,)]
