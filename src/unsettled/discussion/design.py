"""The teams and arms that the settings call for."""

from collections.abc import Mapping
from dataclasses import dataclass

from unsettled.discussion.settings import DiscussionSettings
from unsettled.discussion.tasks.task import Task, dice
from unsettled.engines.settings import ModelProfile
from unsettled.errors import InputError


@dataclass(frozen=True)
class Arm:
    name: str  # of the instruction, or of the forced mode
    instruction: str


@dataclass(frozen=True)
class Team:
    models: tuple[ModelProfile, ...]
    reasoning: bool  # of the models that have the choice

    @property
    def name(self) -> str:
        switched_on = self.reasoning and any(model.thinking == "optional" for model in self.models)
        return " + ".join(model.id for model in self.models) + " (reasoning)" * switched_on

    def model_of(self, agent: int) -> ModelProfile:
        return self.models[agent % len(self.models)]

    def reasons(self, model: ModelProfile) -> bool:
        return self.reasoning if model.thinking == "optional" else model.thinking == "always"

    def max_tokens(self, model: ModelProfile, settings: DiscussionSettings) -> int:
        return settings.reply_tokens + settings.reasoning_tokens * self.reasons(model)


def arms_of(settings: DiscussionSettings) -> list[Arm]:
    instructed = [Arm(name, settings.instruction_texts[name]) for name in settings.instructions]
    return instructed + [Arm(mode, "") for mode in settings.forced]


def teams_of(settings: DiscussionSettings, models: Mapping[str, ModelProfile]) -> list[Team]:
    teams: list[Team] = []
    for names in settings.teams or [(name,) for name in models]:
        if unknown := [name for name in names if name not in models]:
            raise InputError(
                f"discussion.teams names {unknown[0]}, and the chosen models are {', '.join(models)}. "
                "Add it with model=[...]."
            )
        if len(names) > settings.agents:
            raise InputError(
                f"discussion.teams has {len(names)} models in a team of {settings.agents} agents"
            )
        members = tuple(models[name] for name in names)
        teams += [Team(members, reasoning) for reasoning in _reasoning(members, settings.reasoning)]
    if not teams:
        raise InputError("no model is chosen. Choose one with model=NAME.")
    named = [team.name for team in teams]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"two teams would both be called {twice[0]}. Run them as separate experiments.")
    return teams


def _reasoning(members: tuple[ModelProfile, ...], wanted: bool | str | None) -> list[bool]:
    has_choice = any(model.thinking == "optional" for model in members)
    if not isinstance(wanted, bool):
        return [False, True] if wanted and has_choice else [False]
    if fixed := [model for model in members if model.thinking == ("never" if wanted else "always")]:
        raise InputError(
            f"reasoning cannot be switched {'on' if wanted else 'off'} for {fixed[0].id}. "
            "Set discussion.reasoning=null, or choose another model."
        )
    return [wanted and has_choice]


def peers_of(task: Task, agent: int, number: int, settings: DiscussionSettings) -> list[int]:
    """Whose statements the agent sees in this round. The draw is the same in every arm."""
    others = [peer for peer in range(task.agents) if peer != agent]
    if settings.peers is None or settings.peers >= len(others):
        return others
    return sorted(dice(settings.seed, task.task_id, agent, number).sample(others, settings.peers))
