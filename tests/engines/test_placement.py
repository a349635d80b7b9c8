import json
from pathlib import Path

import pytest
import yaml
from support.scripted import configured, profile

from unsettled.engines.placement import Placement, autoscalable_nodes, place
from unsettled.errors import InputError

HEAD = {"CPU": 16}


def gpus(*counts):
    return [HEAD, *({"CPU": 8, "GPU": count} for count in counts)]


@pytest.mark.parametrize(
    ("overrides", "models", "nodes", "expected"),
    [
        (["engine=vllm"], ["qwen3-8b"], gpus(1, 4), Placement(5, (1,))),
        (["engine=vllm"], ["r1-qwen-32b"], gpus(1, 2), Placement(1, (2,))),  # the actor holds both GPUs
        (["engine=vllm"], ["r1-qwen-32b", "qwen3-8b"], gpus(8), Placement(2, (2, 1))),
        (["engine=vllm", "engine.replicas=9"], ["qwen3-8b"], gpus(2), Placement(2, (1,))),
        ([], ["smollm2"], gpus(2), Placement(2, (1,))),
        ([], ["smollm2"], [HEAD, HEAD], Placement(2, (0,))),
        (["engine=endpoint"], ["qwen3-8b"], gpus(2), Placement(1, (0,))),
    ],
)
def test_replicas_fill_the_cluster(overrides, models, nodes, expected):
    assert place(configured(*overrides).engine, [*map(profile, models)], nodes, ()) == expected


def test_gpus_on_different_nodes_do_not_add_up():
    with pytest.raises(InputError, match=r"needs 2 GPU\(s\) on one node .* has 1"):
        place(configured("engine=vllm").engine, [profile("r1-qwen-32b")], gpus(1, 1), gpus(1, 1, 1))


def test_workers_that_the_autoscaler_has_yet_to_start_count(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert autoscalable_nodes() == []
    config = yaml.safe_load((Path(__file__).parents[2] / "cluster.yaml").read_text())
    for kind, resources in zip(config["available_node_types"].values(), gpus(1, 4), strict=True):
        kind["resources"] = resources
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))  # as `ray up` leaves it
    placed = place(configured("engine=vllm").engine, [profile("r1-qwen-32b")], [HEAD], autoscalable_nodes())
    assert placed == Placement(4, (2,))
