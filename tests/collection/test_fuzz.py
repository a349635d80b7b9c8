"""Any file of problems or traces gives a result or an InputError."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

import unsettled
from unsettled.early_exit.collection.problems import load_problems
from unsettled.early_exit.collection.recipe import Setup
from unsettled.early_exit.collection.recorded import import_traces
from unsettled.errors import InputError
from unsettled.store.store import Store

EXAMPLES = Path(__file__).parents[2] / "examples"
GOOD = {"problem": "What is 1 + 1?", "reference": "2", "reasoning": "It is 2."}
COLUMNS = [
    *GOOD,
    "answer",
    "Split",
    "level",
    "response",
    "finish_reason",
    "finished",
    "seed",
    "benchmark",
    "",
]
WORDS = ["test", "length", "</think>", "<think>", "\\boxed{", "\ud800", "\0", " ", "####", "{problem}"]
cells = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=2,
)
rows = st.lists(st.dictionaries(st.sampled_from(COLUMNS), cells, max_size=2).map(GOOD.__or__), max_size=3)
files = rows.map(lambda rows: ("rows.jsonl", "\n".join(map(json.dumps, rows)).encode()))


@st.composite
def damaged(draw, *names):
    name = draw(st.sampled_from(names))
    content = (EXAMPLES / name).read_bytes()
    at = draw(st.integers(0, len(content)))
    inserted = draw(st.binary(max_size=3) | st.sampled_from([b'"', b",", b"\n", b";", b"\\"]))
    return name, content[:at] + inserted + content[at + draw(st.integers(0, 40)) :]


def test_problems():
    config = unsettled.configure("experiment=custom")

    @given(files | damaged("problems.csv", "problems.jsonl"), st.sampled_from([(), ("level",)]))
    def check(file, stratify):
        with TemporaryDirectory() as folder, suppress(InputError):
            (path := Path(folder, file[0])).write_bytes(file[1])
            benchmark = replace(config.benchmarks["custom"], path=str(path), stratify=stratify)
            problems = load_problems("custom", benchmark, config.collect.splits)
            assert problems and all(p.problem.encode() and p.reference.encode() for p in problems)

    check()


def test_traces(thinker):
    config = unsettled.configure("experiment=custom", "benchmarks.custom.stratify=[level]", *thinker)
    setup = Setup(config.engine, config.models, config.benchmarks, config.collect)

    @settings(max_examples=150)
    @given(files | damaged("traces.jsonl"))
    def check(file):
        with TemporaryDirectory() as folder:
            (path := Path(folder, file[0])).write_bytes(file[1])
            store = Store.open(folder, "any")
            try:
                import_traces(store, setup, path)
            except InputError:
                assert store.manifest("traces") is None
            else:
                assert store.manifest("traces").of("trajectories")

    check()
