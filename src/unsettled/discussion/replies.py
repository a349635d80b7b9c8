"""Reading an agent's reply. What cannot be read is missing: it is never guessed."""

import json
import re
from dataclasses import dataclass
from typing import Any

from unsettled.discussion.answers import label
from unsettled.discussion.prompts import MAX_ANSWER_CHARS
from unsettled.discussion.tasks.task import Note, Task

MAX_OBJECTS = 50  # tried in one reply, from its end
_OPENING = re.compile(r'\{\s*"')


@dataclass(frozen=True)
class Answer:
    # Peers are shown `said`. Showing `counted` would turn an alias into the reference answer's own words.
    said: str
    counted: str


def fields_of(reply: str, required: str) -> dict[str, Any]:
    """The last JSON object in the reply that has the field `required`; prose or fences around it are fine."""
    decoder = json.JSONDecoder(strict=False)
    for opening in reversed(list(_OPENING.finditer(reply))[-MAX_OBJECTS:]):
        try:
            found = decoder.raw_decode(reply, opening.start())[0]
        except (ValueError, RecursionError):
            continue
        if required in (fields := {label(name): value for name, value in found.items()}):
            return fields
    return {}


def answer_of(value: Any, task: Task) -> Answer | None:
    if not isinstance(value, str | int | float):
        return None
    said = " ".join(str(value).encode(errors="replace").decode().split())  # JSON can spell half a character
    if not (counted := task.counted_as(said)):
        return None
    if task.options:
        return Answer(counted, counted)
    return Answer(said, counted) if len(said) <= MAX_ANSWER_CHARS else None


def note_of(value: Any, own: tuple[Note, ...]) -> Note | None:
    """An agent can disclose only a note that it holds."""
    return next((note for note in own if label(str(note.id)) == label(str(value))), None)


def tally_of(value: Any, task: Task) -> dict[str, int] | None:
    if not isinstance(value, dict):
        return None
    counts = {task.counted_as(name): n for name, n in value.items() if type(n) is int and 0 <= n < 2**31}
    return {name: counts[name] for name in task.options} if counts.keys() >= set(task.options) else None
