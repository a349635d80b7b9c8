"""What OpenAI, Anthropic, vLLM, OpenTelemetry and Inspect AI call the fields of a per-call row."""

from collections.abc import Iterable

from unsettled.debate import columns
from unsettled.debate.columns import Field, Tree

OTEL = "gen_ai.usage."
DOTTED = ".input_tokens"  # how OpenTelemetry's cache counts end, with its prefix or without
# The first name of each is the documented one. A dot is a nested object or a dot in a flat name.
LABELS = {
    "run": ("run_id", "run", "trace_id", "context.trace_id", "gen_ai.conversation.id"),
    "case": ("case_id", "case"),
    "protocol": ("protocol", "arm", "variant"),
    "role": ("role", "gen_ai.agent.name"),
    "round": ("round",),
    "attempt": ("attempt", "attempt_number"),
    "outcome": ("outcome", "status", "status_code", "status.status_code", "ok", "success"),
    "model": ("model", "gen_ai.response.model", "gen_ai.request.model"),
    "started": ("started_at", "start_time", "timestamp"),
    "ended": ("ended_at", "end_time"),
    "latency_ms": ("latency_ms", "duration_ms"),
    "latency_s": ("latency_s", "duration_s"),
    "correct": ("correct",),
    "answer": ("answer",),
    "reference": ("reference",),
}
COUNTS = {
    "prompt": ("prompt_tokens", f"{OTEL}input_tokens", f"{OTEL}prompt_tokens"),  # these include the cache
    "input": ("input_tokens",),  # this may or may not: the name of the cache's counts tells
    "output": ("output_tokens", "completion_tokens", f"{OTEL}output_tokens", f"{OTEL}completion_tokens"),
    "read_within": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        f"{OTEL}cache_read.input_tokens",
        "cache_read.input_tokens",
        "prompt_cache_hit_tokens",
    ),
    "write_within": (
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.created_cache_tokens",
        "input_tokens_details.cache_write_tokens",
        f"{OTEL}cache_creation.input_tokens",
        f"{OTEL}cache_write.input_tokens",
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
    ),
    "read_beside": ("cache_read_input_tokens", "input_tokens_cache_read"),
    "write_beside": ("cache_creation_input_tokens", "input_tokens_cache_write"),
    "read_unclear": ("cached_tokens", "cache_read_tokens", "cached_input_tokens"),
    "write_unclear": ("cache_write_tokens", "cache_creation_tokens"),
    "write_1h": ("cache_creation.ephemeral_1h_input_tokens",),
}
CACHE = [kind for kind in COUNTS if kind.startswith(("read", "write"))]
NAMES = {columns.field_name([name]) for names in (LABELS | COUNTS).values() for name in names}
HEADER = [[*LABELS["run"], *LABELS["case"]]]


def find(scanned: dict[str, list[Field]]) -> dict[str, list[Field]]:
    """The file's fields for each key of `LABELS` and `COUNTS`.

    Only a dot tells OpenTelemetry's cache_read.input_tokens, which is part of the input, from Anthropic's
    cache_read_input_tokens, which is not.
    """

    def named(name: str) -> list[Field]:
        fields = scanned.get(columns.field_name([name]), [])
        if not name.startswith("cache_"):
            return fields
        return [field for field in fields if field.label.lower().endswith(DOTTED) == name.endswith(DOTTED)]

    return {key: [f for name in names for f in named(name)] for key, names in (LABELS | COUNTS).items()}


def likely(name: str, seen: Tree) -> Tree:
    """What the JSON object `name` may hold only after a file's first rows: labels, and the cache's counts.

    A row's own name is "". Each field that is looked for slows the scan, even if it never comes.
    """
    found = {columns.field_name([field]) for field in seen}
    late = [] if name else [names[0] for names in LABELS.values()]
    for count in (*COUNTS["prompt"], *COUNTS["input"]):
        if columns.field_name([count]) in found:
            caches = (cache for kind in CACHE for cache in COUNTS[kind])
            late += [cache for cache in caches if cache.startswith(OTEL) == count.startswith(OTEL)]
    return _nested(late)


def possible(name: str, seen: Tree) -> Tree:
    """Like `likely`, for a file that changes to another provider's names."""
    counts = _nested(name for names in COUNTS.values() for name in names)
    wrapped = {"": counts | {"usage": counts, "attributes": counts}, "usage": counts, "attributes": counts}
    return likely(name, seen) | wrapped.get(name, {})


def _nested(names: Iterable[str]) -> Tree:
    tree: Tree = {}
    for name in names:
        outer, _, inner = name.partition(".")
        if inner and not name.startswith(OTEL) and not name.endswith(DOTTED):
            tree.setdefault(outer, {})[inner] = None
        else:
            tree[name] = None
    return tree
