"""How many replicas of an engine a cluster can hold, and the refusal when the answer is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from unsettled.engines.settings import EndpointSettings, EngineSettings, ModelProfile
from unsettled.errors import InputError

LAUNCHER_FILE = "~/ray_bootstrap_config.yaml"


@dataclass(frozen=True)
class Placement:
    replicas: int
    gpus: tuple[int, ...]  # of each model, within one replica


def place(
    settings: EngineSettings,
    models: Sequence[ModelProfile],
    alive: Sequence[Mapping[str, float]],
    possible: Sequence[Mapping[str, float]],
) -> Placement:
    """`alive` and `possible` give the resources of the nodes that run, and that an autoscaler may run."""
    largest = int(max(node.get("GPU", 0) for node in (*alive, *possible)))
    gpus = tuple(settings.gpus(model, largest > 0) for model in models)
    if (needed := sum(gpus)) > largest:
        raise InputError(
            f"engine={settings.name} needs {needed} GPU(s) on one node for "
            f"{' and '.join(model.id for model in models)}, and the largest node this cluster has or can "
            f"add has {largest}. Lower tensor_parallel, use a larger node, or choose another engine."
        )
    if needed:
        fit = max(sum(int(node.get("GPU", 0)) // needed for node in nodes) for nodes in (alive, possible))
        return Placement(min(settings.replicas or fit, fit), gpus)
    one_a_node = sum(node.get("CPU", 0) > 0 for node in alive)
    default = 1 if isinstance(settings, EndpointSettings) else max(one_a_node, 1)
    return Placement(settings.replicas or default, gpus)


def autoscalable_nodes() -> list[dict[str, float]]:
    """The cluster at its largest, from the file that `ray up` leaves on the head, where jobs run.

    Ray's `get_cluster_config` would be the place to ask, but its own autoscaler never reports there.
    """
    path = Path(LAUNCHER_FILE).expanduser()
    config = yaml.safe_load(path.read_text(encoding="utf-8")) if path.exists() else {}
    most = config.get("max_workers", 0)
    return [
        kind["resources"]  # the launcher fills these in from the instance type
        for kind in config.get("available_node_types", {}).values()
        for _ in range(min(kind.get("max_workers", most), most))
    ]
