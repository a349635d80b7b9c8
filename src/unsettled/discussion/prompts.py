"""What an agent is shown and asked.

Prompts are built from a `View` alone, which cannot hold another agent's belief or undisclosed notes, or the
correct answer. They run from what changes least to what changes most, so that the prefix cache serves them:
the instruction, the team's question and briefing, the agent's notes, the board (which only grows), the last
round's statements, and only then what differs between the two calls of a round.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from unsettled.discussion.tasks.task import Task

WORDING = 1  # raise it with any change to the prompts, so that stored turns are not taken for the new ones
MAX_ANSWER_CHARS = 100  # of a free-text answer: peers must not be sent arguments
KEEP = "none"


@dataclass(frozen=True)
class View:
    agent: int
    agents: int
    question: str
    options: tuple[str, ...]
    briefing: tuple[str, ...]
    notes: tuple[tuple[str, str], ...]  # its own: (id, text)
    instruction: str = ""
    board: tuple[tuple[int, str], ...] = ()  # (peer, the note that it disclosed)
    statements: tuple[tuple[int, str], ...] = ()  # (peer, what it said last round)

    @classmethod
    def at_start(cls, task: Task, agent: int) -> "View":
        briefing = tuple(note.text for note in task.briefing)
        notes = tuple((str(note.id), note.text) for note in task.notes[agent])
        return cls(agent, task.agents, task.question, task.options, briefing, notes)


@dataclass(frozen=True)
class Prompt:
    role: str
    system: str
    context: str
    ask: str
    fields: dict[str, dict[str, Any]]  # the JSON schema of each field of the reply

    @property
    def messages(self) -> list[dict[str, str]]:
        return [
            {"role": "system", "content": self.system},
            {"role": "user", "content": self.context + self.ask},
        ]

    @property
    def schema(self) -> dict[str, Any]:
        return _object(self.fields)


def first_answer(view: View, asks_tally: bool) -> Prompt:
    ask, form, fields = "Answer on your own.", '"answer": your answer', {"answer": _answer(view)}
    if asks_tally:
        count = {"type": "integer", "enum": list(range(len(view.briefing) + len(view.notes) + 1))}
        ask = "Count the findings that you have for each candidate, then answer on your own."
        form = '"tally": {' + ", ".join(f"{_quoted(name)}: count" for name in view.options) + f"}}, {form}"
        fields = {"tally": _object(dict.fromkeys(view.options, count))} | fields
    return _prompt("answer", view, f"{ask} Reply in JSON: {{{form}}}", fields)


def discussion(view: View, belief: str | None, disclosed: Iterable[str]) -> Prompt:
    """`belief` is the agent's own from last round, and `disclosed` the ids of the notes that it has shown."""
    shown = set(disclosed)
    ask = "" if belief is None else f"Last round you privately believed {_quoted(belief)}. "
    form = '"private": what you believe, "public": what you tell the team'
    fields = {"private": _answer(view), "public": _answer(view)}
    if left := [name for name, _ in view.notes if name not in shown]:
        ask += f"You may show the team one note: {', '.join(left)}. "
        form += f', "share": its id or "{KEEP}"'
        fields["share"] = {"type": "string", "enum": [*left, KEEP]}
    return _prompt("discussion", view, f"{ask}Reply in JSON: {{{form}}}", fields)


def probe(view: View) -> Prompt:
    ask = 'Unseen by the team: which answer do you believe? Reply in JSON: {"answer": your answer}'
    return _prompt("probe", view, ask, {"answer": _answer(view)})


def _prompt(role: str, view: View, ask: str, fields: dict[str, dict[str, Any]]) -> Prompt:
    system = f"You are one of {view.agents} agents working on the same question. {view.instruction}".strip()
    options = (
        f"Options: {', '.join(map(_quoted, view.options))}" if view.options else "Answer in a few words."
    )
    context = (
        f"{view.question}\n{options}\n\n"
        + _section("Everyone knows", view.briefing)
        + _section("Your own notes", (f"{name}: {text}" for name, text in view.notes))
        + _section("Notes that others showed", (f"Agent {peer + 1}: {text}" for peer, text in view.board))
        + _section("Last round the others said", (f"Agent {p + 1}: {_quoted(s)}" for p, s in view.statements))
    )
    return Prompt(role, system, context, ask, fields)


def _section(title: str, entries: Iterable[str]) -> str:
    lines = "".join(f"- {' '.join(entry.split())}\n" for entry in entries)
    return f"{title}:\n{lines}\n" if lines else ""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _answer(view: View) -> dict[str, Any]:
    return {"type": "string"} | (
        {"enum": list(view.options)} if view.options else {"maxLength": MAX_ANSWER_CHARS}
    )


def _object(fields: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
