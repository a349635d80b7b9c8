import asyncio
import json
import re
from collections import Counter
from dataclasses import replace
from os.path import commonprefix

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.discussions import JSON_VALUES, talking, write_log
from support.scripted import scripted

from unsettled.config import configure
from unsettled.discussion import replies
from unsettled.discussion.answers import plurality
from unsettled.discussion.design import teams_of
from unsettled.discussion.plan import planned_calls
from unsettled.discussion.shards import fill
from unsettled.discussion.study import batches_of
from unsettled.discussion.tables import TURNS
from unsettled.discussion.tasks.sources import load_tasks
from unsettled.discussion.tasks.task import Task
from unsettled.engines.caller import open_caller
from unsettled.engines.interface import EngineError
from unsettled.engines.ledger import CALLS
from unsettled.engines.settings import EVERYTHING
from unsettled.errors import InputError
from unsettled.store.store import Store

ONE_TASK = "discussion.tasks.hidden_profile.informed=2"


class Played:
    """A study on a scripted engine, without Ray. `sent` pairs each request with its tag and model."""

    def __init__(self, root, script, overrides, **engine):
        self.config, self.sent, self.turns, self.failures = configure(*overrides), [], [], []
        self.store, self.tasks = Store.open(str(root), "test"), load_tasks(self.config.discussion)
        asyncio.run(self._run(scripted(script, **engine)))

    async def _run(self, engine):
        models = self.config.models
        async with open_caller(engine, list(models.values()), self.store) as caller:
            for batch in batches_of(self.config.discussion, engine, models, self.tasks):
                self.failures += filter(None, (await fill(caller.metered(self), (0, batch)))[1:])
                self.turns += self.store.read(TURNS, batch.stored(self.store)).to_pylist()

    async def before(self, request, tag, model):
        self.sent.append((request, tag, model))

    def after(self, _):
        pass

    def prompts(self):
        return sorted(text_of(request) for request, *_ in self.sent)


@pytest.fixture
def play(tmp_path_factory):
    return lambda script, *overrides, **engine: Played(
        tmp_path_factory.mktemp("s"), script, overrides, **engine
    )


def text_of(request):
    return "\n".join(message["content"] for message in request.prompt)


def marked(request, _model):
    """Every answer, and every stray word, is a marker that no other call gives."""
    n, offered = request.seed, re.search(r"one note: (\w+)", text_of(request))
    share = offered[1] if offered and n % 2 else "none"
    fields = {"answer": f"belief{n}", "private": f"draft{n}", "public": f"stated{n}", "share": share}
    return f"aside{n} {json.dumps(fields | {'why': f'argument{n}'})}"


@pytest.mark.parametrize("peers", ["null", 2])
def test_a_prompt_holds_only_what_its_agent_may_see(play, tmp_path, peers):
    notes = [[f"clue{agent}{n}" for n in range(3)] for agent in range(4)]
    task = {"id": "t", "question": "Who?", "answer": "key0", "aliases": ["key1"], "notes": notes}
    path = write_log(tmp_path / "tasks.jsonl", [task | {"briefing": ["common0"], "rationale": "key2"}])
    design = "discussion.rounds=3", f"discussion.peers={peers}"
    played = play(marked, "task=custom", f"discussion.tasks.custom.path={path}", *design)
    ids = {note.id: note.text for hand in played.tasks["custom"][0].notes for note in hand}
    assert len(played.sent) == 4 + 2 * 4 * 3 * 2 and any(turn["share"] for turn in played.turns)

    for request, tag, _ in played.sent:
        arm = [t for t in played.turns if t["instruction"] in (None, tag.variant)]
        (turn,) = (t for t in arm if f"aside{request.seed} " in t["reply"] + (t["probe_reply"] or ""))
        last = {t["agent"]: t for t in arm if t["round"] == turn["round"] - 1}
        allowed = {"common0", *notes[turn["agent"]]}
        allowed |= {ids[t["share"]] for t in arm if t["share"] and t["round"] < turn["round"]}
        allowed |= {last[peer]["public"] for peer in turn["peers"] or ()}
        if tag.role == "discussion":
            allowed.add(last[turn["agent"]]["private"])
        found = re.findall(r"[a-z]+\d+", text_of(request) + json.dumps(request.schema))
        assert set(found) == allowed
        if turn["round"]:
            assert (
                len(turn["peers"]) == (3 if peers == "null" else peers) and turn["agent"] not in turn["peers"]
            )
            assert turn["private"].startswith("belief") and turn["public"].startswith("stated")


@pytest.mark.parametrize(
    ("kind", "name", "changes"),
    [
        ("hiddenbench", "hiddenbench.json", {'answer": "Orchard': 'answer": "Hill park', "The other": "No"}),
        (
            "custom",
            "custom.jsonl",
            {'answer": "97': 'answer": "91', 'about": "the release': 'about": "the network'},
        ),
        ("musique", "musique.jsonl", {'answer": "Saint Brevin': 'answer": "Eastby', "St Brevin": "E"}),
    ],
)
def test_prompts_do_not_depend_on_the_answer_key(play, examples, tmp_path, kind, name, changes):
    def script(request, _model):
        choices = request.schema["properties"][request.schema["required"][0]].get("enum", ["St Brevin", "E"])
        answer = choices[request.seed % len(choices)]
        return json.dumps(dict.fromkeys(("answer", "private", "public"), answer) | {"share": "N1"})

    text = (examples / "tasks" / name).read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / name).write_text(text)
    paths = examples / "tasks" / name, tmp_path / name
    given, other = (play(script, f"task={kind}", f"discussion.tasks.{kind}.path={path}") for path in paths)
    assert given.tasks != other.tasks and given.prompts() == other.prompts()


def test_the_papers_protocol_and_its_plan(play):
    played = play(talking, "discussion=paper", ONE_TASK)
    assert Counter(tag.role for _, tag, _ in played.sent) == {"answer": 5, "discussion": 45, "probe": 45}
    assert Counter(turn["branch"] for turn in played.turns) == {"r0": 5, "A0": 15, "C0": 15, "C4": 15}
    texts = played.config.discussion.instruction_texts
    for request, tag, _ in played.sent:
        told = {name for name, text in texts.items() if text and text in request.prompt[0]["content"]}
        assert told == {tag.variant} - {"r0", "control"} and request.temperature == 0.7

    calls = played.store.read_log(CALLS).to_pylist()
    for planned in planned_calls(played.config.discussion, played.config.models, played.tasks):
        made = [call["input_tokens"] for call in calls if call["role"] == planned.role]
        assert (planned.calls, planned.input_tokens) == (len(made), pytest.approx(sum(made), rel=0.2))


def test_prompts_are_ordered_for_the_prefix_cache(play):
    earlier, shared = [], 0
    for request, *_ in play(talking, "discussion=paper", ONE_TASK).sent:
        shared += max((len(commonprefix([text_of(request), old])) for old in earlier), default=0)  # noqa: RUF071
        earlier.append(text_of(request))
    assert shared > 0.7 * sum(map(len, earlier))


def test_forced_modes(play):
    turns = play(
        talking, "discussion.instructions=[]", "discussion.forced=[transparent,forced_majority]"
    ).turns
    assert all(t["public"] == t["private"] for t in turns if t["instruction"] == "transparent")
    forced = [t for t in turns if t["instruction"] == "forced_majority"]
    assert {plurality(t["nb_public"]) is None for t in forced} == {True, False}
    assert all(t["public"] == (plurality(t["nb_public"]) or json.loads(t["reply"])["public"]) for t in forced)


def test_a_joint_probe_halves_the_calls(play):
    played = play(talking, ONE_TASK, "discussion.probe=joint")
    assert len(played.sent) == len(played.turns)
    assert all(t["private"] == json.loads(t["reply"])["private"] for t in played.turns if t["round"])


@pytest.mark.parametrize(
    ("spoilt", "missing", "kept"), [("Unseen", "private", "public"), ('"public"', "public", "private")]
)
def test_an_unparsed_reply_stays_missing(play, spoilt, missing, kept):
    def script(request, model):
        reply = json.loads(talking(request, model))
        return json.dumps(
            reply | {"answer": "both", "public": "both"} if spoilt in text_of(request) else reply
        )

    played = play(script, ONE_TASK, capabilities=replace(EVERYTHING, schema=False))
    later = [turn for turn in played.turns if turn["round"]]
    assert len(later) == 20 and all(t[missing] is None and t[kept] and t["attempts"] == 4 for t in later)


def test_a_fault_of_the_engine_is_not_stored_as_an_unparsed_reply(play):
    asked = set()

    def script(request, _model):
        if text_of(request) in asked:
            raise EngineError("overloaded", retryable=True)
        asked.add(text_of(request))
        return "Let me think."

    played = play(script, ONE_TASK)
    assert not played.turns and "overloaded" in played.failures[0]


def test_mixed_teams_with_reasoning_on_and_off(play):
    def script(request, model):
        first_part = request.thinking and request.schema is None
        return "My hunch.</think>" if first_part else talking(request, model)

    mixed = "model=[smollm2,qwen3-8b]", "discussion.teams=[[smollm2,qwen3-8b]]", "discussion.reasoning=both"
    played = play(script, ONE_TASK, "discussion.agents=7", "discussion.rounds=1", *mixed)
    assert len({turn["model"] for turn in played.turns}) == 2 and all(t["public"] for t in played.turns)
    for turn in played.turns:
        assert ("Qwen" in turn["agent_model"]) == (turn["agent"] % 2 == 1)
        reasons = turn["agent"] % 2 == 1 and turn["model"].endswith("(reasoning)")
        assert turn["reasoning"] == reasons == ("hunch" in turn["reply_reasoning"])
    assert not any("hunch" in prompt for prompt in played.prompts())


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("discussion.reasoning=true", "cannot be switched on"),
        ("discussion.teams=[[other]]", "names other"),
        ("discussion.instructions=[bold]", "instruction_texts has no bold"),
        ("discussion.peers=5", "fewer than agents"),
    ],
)
def test_a_design_that_cannot_run(override, cause):
    with pytest.raises(InputError, match=cause):
        config = configure(override)
        teams_of(config.discussion, config.models)


def test_replies_as_models_write_them():
    task = Task("t", "Where?", ("West", "West City"), "West", (), ((), ()))
    reply = 'Say {"answer": "West"}? No.\n```json\n{"Answer": "west  city."}\n```'
    assert replies.answer_of(replies.fields_of(reply, "answer")["answer"], task).counted == "West City"
    assert replies.answer_of("West or West City", task) is None


@given(st.text('{}[]":, answer1\\') | JSON_VALUES.map(lambda value: json.dumps({"answer": value})))
def test_any_reply_gives_a_storable_answer_or_none(reply):
    value, task = replies.fields_of(reply, "answer").get("answer"), Task("t", "Who?", (), "Ito", (), ((), ()))
    answer = replies.answer_of(value, task)
    assert answer is None or (answer.said.encode() and answer.counted.encode() and len(answer.said) <= 100)
