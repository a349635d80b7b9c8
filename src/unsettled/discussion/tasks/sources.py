"""The tasks that the settings name."""

from collections.abc import Callable
from typing import Any

from unsettled.discussion.settings import DiscussionSettings
from unsettled.discussion.tasks import custom, hidden_profile, hiddenbench, medeinst, musique
from unsettled.discussion.tasks.task import Task

LOADERS: dict[str, Callable[[Any, int, int], list[Task]]] = {
    "hidden_profile": hidden_profile.generate,
    "hiddenbench": hiddenbench.load,
    "musique": musique.load,
    "medeinst": medeinst.load,
    "custom": custom.load,
}


def load_tasks(settings: DiscussionSettings) -> dict[str, list[Task]]:
    """By benchmark."""
    sources = settings.tasks.items()
    return {name: LOADERS[source.kind](source, settings.agents, settings.seed) for name, source in sources}
