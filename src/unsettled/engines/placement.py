"""How many replicas of an engine a cluster can hold, and the refusal when the answer is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unsettled.engines.settings import EndpointSettings, EngineSettings, ModelProfile
from unsettled.errors import InputError

MOST_AUTOSCALED_NODES = 64  # of a kind whose number the autoscaler does not limit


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
    """The cluster at its largest, as its autoscaler reported it. Empty without an autoscaler."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return [
        dict(group.resources)
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if 0 <= group.max_count < 2**16 else MOST_AUTOSCALED_NODES)
    ]
