"""The calls that a study will make, and roughly their sizes, without loading a model or a tokenizer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

import numpy as np

from unsettled.discussion import prompts
from unsettled.discussion.design import Arm, arms_of, teams_of
from unsettled.discussion.prompts import Prompt, View
from unsettled.discussion.settings import DiscussionSettings
from unsettled.discussion.tasks.task import Task
from unsettled.engines.settings import ModelProfile

CHARS_PER_TOKEN = 3.6  # of English prose in short lists
REPLY_CHARS_PER_TOKEN = 2.2  # of JSON
TEMPLATE_TOKENS = 14  # that a chat template adds to two messages


@dataclass(frozen=True)
class PlannedCalls:
    """Sums over one model's calls in one role. They leave out retries."""

    model: str
    reasoning: bool
    role: str  # answer (round 0), discussion or probe
    calls: int
    input_tokens: int
    cacheable_tokens: int  # of the input: the prefix shared with the same agent's previous call
    output_tokens: int  # the replies alone: how long a model will reason is not known
    max_output_tokens: int  # if every call ran to its limit, reasoning included


def planned_calls(
    settings: DiscussionSettings, models: Mapping[str, ModelProfile], tasks: Mapping[str, Sequence[Task]]
) -> list[PlannedCalls]:
    """`tasks` is `tasks.sources.load_tasks(settings)`. Every agent is taken to disclose a note each round."""
    seats: dict[tuple[int, str], np.ndarray] = defaultdict(lambda: np.zeros(4))
    for task in (task for listed in tasks.values() for task in listed):
        for agent in range(task.agents):
            for role, sizes in _calls(settings, task, agent):
                seats[agent, role] += sizes

    totals: dict[tuple[str, bool, str], np.ndarray] = defaultdict(lambda: np.zeros(5))
    for team in teams_of(settings, models):
        for (agent, role), sums in seats.items():
            model = team.model_of(agent)
            totals[model.id, team.reasons(model), role] += (*sums, sums[0] * team.max_tokens(model, settings))
    return [PlannedCalls(*key, *map(round, sums.tolist())) for key, sums in totals.items()]


def _calls(settings: DiscussionSettings, task: Task, agent: int) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Each call's role and its (1, input, cacheable, output) tokens."""
    first = prompts.first_answer(View.at_start(task, agent), task.asks_tally)
    for sequence in ([first], *(_rounds(settings, task, agent, arm) for arm in arms_of(settings))):
        before = ""
        for prompt in sequence:
            text = prompt.system + prompt.context + prompt.ask
            shared, before = len(commonprefix([before, text])), text  # noqa: RUF071
            reply = sum(
                len(name) + 8 + len(task.answer) * (3 if name == "tally" else 1) for name in prompt.fields
            )
            sizes = TEMPLATE_TOKENS + len(text) / CHARS_PER_TOKEN, shared / CHARS_PER_TOKEN
            yield prompt.role, (1, *sizes, reply / REPLY_CHARS_PER_TOKEN)


def _rounds(settings: DiscussionSettings, task: Task, agent: int, arm: Arm) -> Iterator[Prompt]:
    others = [peer for peer in range(task.agents) if peer != agent]
    statements = tuple((peer, task.answer) for peer in others[: settings.peers])
    view = replace(View.at_start(task, agent), instruction=arm.instruction, statements=statements)
    for past in range(settings.rounds):
        yield prompts.discussion(view, task.answer, (name for name, _ in view.notes[:past]))
        if settings.probe == "separate":
            yield prompts.probe(view)
        shown = tuple((peer, note.text) for peer in others for note in task.notes[peer][past : past + 1])
        view = replace(view, board=view.board + shown)
