"""What a configured discussion or collection would ask of its models, in the planner's terms."""

from unsettled.config import Config
from unsettled.debate.workloads import Workload


def discussion(config: Config) -> list[Workload]:
    from unsettled.discussion.plan import planned_calls
    from unsettled.discussion.tasks.sources import load_tasks

    return [
        Workload(
            *(planned.model, planned.role + ", with reasoning" * planned.reasoning, planned.calls),
            *(planned.input_tokens, planned.cacheable_tokens),
            *(planned.output_tokens, planned.max_output_tokens),
        )
        for planned in planned_calls(config.discussion, config.models, load_tasks(config.discussion))
    ]


def collection(config: Config) -> list[Workload]:
    """Every call reads the problem, and a probe also reads the trajectory so far."""
    from unsettled.api.collection import plan_collection

    workloads = []
    for row in plan_collection(config, config.cost.trajectory_tokens).to_pylist():
        read = row["calls"] * config.cost.problem_tokens + row["prefix_tokens"]
        cacheable = 0 if row["work"] == "generation" else read
        sizes = row["calls"], read, cacheable, row["output_tokens"], row["output_tokens"]
        workloads.append(Workload(row["model"], row["work"], *sizes))
    return workloads


STUDIES = {"discussion": discussion, "collection": collection}
