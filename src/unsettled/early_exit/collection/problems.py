"""A benchmark's problems, from a file or a Hugging Face data set, each with its reference and split."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, StringConstraints, field_validator

from unsettled.early_exit.collection.settings import Benchmark, Dataset, SplitSettings
from unsettled.early_exit.collection.splits import assign, canonical
from unsettled.early_exit.settings import Split
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.records import Row, column_name, read_rows

PACKAGED = "package:"
REFERENCE_COLUMNS = ("reference", "target", "ground_truth", "gold")
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def label(cell: Any) -> str | None:
    return str(cell or "").strip().lower() or None


def _split_label(cell: Any) -> str | None:
    return "dev" if label(cell) in ("val", "valid", "validation") else label(cell)


class ProblemRow(Row):
    model_config = ConfigDict(extra="allow")  # for `stratify`

    problem: Text = Field(validation_alias=AliasChoices("problem", "question", "prompt"))
    reference: Text = Field(validation_alias=AliasChoices(*REFERENCE_COLUMNS, "answer"))
    split: Annotated[Split | None, BeforeValidator(_split_label)] = None

    @field_validator("reference")
    @classmethod
    def _whole_number(cls, reference: str) -> str:
        """A column of numbers is often saved as floats: 27.0 is 27."""
        return re.sub(r"^(-?\d+)\.0$", r"\1", reference)


@dataclass(frozen=True)
class Problem:
    benchmark: str
    problem_id: int
    split: Split
    problem: str
    reference: str


class Unavailable(InputError):
    """A data set could not be downloaded."""


def load_problems(
    name: str, benchmark: Benchmark, splits: SplitSettings, earlier: Sequence[Problem] = ()
) -> list[Problem]:
    """A problem's id is its row's index, but one that is among `earlier` keeps its id and its split.

    So an edit of the file neither moves a held-out problem into train nor orphans a stored trajectory.
    A copy of another benchmark's problem in `earlier` takes that one's split.
    """
    rows = [row for path in _files(name, benchmark) for row in read_rows(path, ProblemRow)]
    if (dataset := benchmark.dataset) and not benchmark.path and dataset.size not in (None, len(rows)):
        raise InputError(
            f"the data set {dataset.id} gave {len(rows):,} problems, and benchmarks.{name}.dataset.size "
            f"expects {dataset.size:,}. Check its `files` and `revision`."
        )
    order = sorted(range(len(rows)), key=lambda index: digest("limit", splits.seed, rows[index][1].problem))
    sample = {index: rows[index] for index in sorted(order[: benchmark.limit])}
    own = [problem for problem in earlier if problem.benchmark == name]
    split_of = split_rows(sample.values(), benchmark.stratify, splits, [*earlier, *own])
    ids = _ids({index: row.problem for index, (_, row) in sample.items()}, own)
    problems = []
    for index, (where, row) in sample.items():
        reference = _reference(where, row.reference, benchmark.reference_after)
        problems.append(Problem(name, ids[index], split_of[canonical(row.problem)], row.problem, reference))
    return sorted(problems, key=lambda problem: problem.problem_id)


def placeholders(name: str, benchmark: Benchmark, splits: SplitSettings, size: int) -> list[Problem]:
    """As many problems in each split as a data set of this size would give, for counting."""
    split_of = assign(dict.fromkeys(map(str, range(size)[: benchmark.limit]), ()), {}, splits)
    return [Problem(name, int(text), split, text, "") for text, split in split_of.items()]


def split_rows(
    rows: Iterable[tuple[str, ProblemRow]],
    stratify: Iterable[str],
    settings: SplitSettings,
    earlier: Iterable[Problem],
) -> dict[str, Split]:
    """The split of each canonical problem: the one its row states, the one it had, or a new one."""
    columns = [column_name(column) for column in stratify]
    unseen = set(columns)
    strata: dict[str, tuple[str, ...]] = {}
    stated: dict[str, Split] = {}
    for where, row in rows:
        problem, cells = canonical(row.problem), row.model_extra or {}
        unseen -= cells.keys()
        strata.setdefault(problem, tuple(_stratum(cells.get(column)) for column in columns))
        if row.split and stated.setdefault(problem, row.split) != row.split:
            raise InputError(
                f"{where}: this problem is in {row.split} here and in {stated[problem]} above. "
                "Give all its copies one split."
            )
    if unseen:
        raise InputError(f"`stratify` names the column {min(unseen)}, which no problem has")
    return assign(strata, {canonical(p.problem): p.split for p in earlier} | stated, settings)


def _stratum(cell: object) -> str:
    return "" if cell is None else canonical(str(cell)).rstrip(".")


def _ids(texts: Mapping[int, str], earlier: Iterable[Problem]) -> dict[int, int]:
    """From a row's index to its id."""
    known = defaultdict(list)
    for problem in sorted(earlier, key=lambda problem: -problem.problem_id):
        known[problem.problem].append(problem.problem_id)
    kept = {index: known[text].pop() for index, text in texts.items() if known[text]}
    taken = set(kept.values())
    spare = itertools.count(max(taken | texts.keys()) + 1)
    return kept | {index: next(spare) if index in taken else index for index in texts if index not in kept}


def _reference(where: str, reference: str, after: str | None) -> str:
    if after is None:
        return reference
    _, found, rest = reference.rpartition(after)
    if not found or not rest.strip():
        raise InputError(
            f"{where}: the reference has nothing after {after!r}. "
            "If the column holds bare answers, set the benchmark's reference_after=null."
        )
    return rest.strip()


def _files(name: str, benchmark: Benchmark) -> list[Path]:
    if benchmark.path and benchmark.path.startswith(PACKAGED):
        return [Path(__file__).with_name(benchmark.path.removeprefix(PACKAGED))]
    if benchmark.path:
        return [Path(benchmark.path).expanduser()]
    if benchmark.dataset:
        return _download(name, benchmark.dataset)
    raise InputError(f"the benchmark {name} has no problems. Give benchmarks.{name}.path=FILE.")


def _download(name: str, dataset: Dataset) -> list[Path]:
    from huggingface_hub import snapshot_download

    remedy = f"To read a local copy, give benchmarks.{name}.path=FILE."
    try:
        folder = snapshot_download(
            dataset.id, repo_type="dataset", revision=dataset.revision, allow_patterns=dataset.files
        )
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        reason = str(error).strip().partition("\n")[0]
        raise Unavailable(f"cannot download the data set {dataset.id}: {reason} {remedy}") from error
    if not (files := sorted(Path(folder).glob(dataset.files))):
        raise InputError(f"the data set {dataset.id} has no file matching {dataset.files}. {remedy}")
    return files
