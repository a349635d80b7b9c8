"""CPU time to grade the release's distinct pairs, beside plain math-verify. Start-up and children count."""

import json
import random
import tempfile
from pathlib import Path

from benchmarks.harness import Figure, run_python
from unsettled.api.release import import_release
from unsettled.api.store import sql
from unsettled.config import configure

PAIRS = """
    SELECT DISTINCT reference, answer FROM (
        SELECT reference, final_answer AS answer FROM trajectories
        UNION ALL
        SELECT reference, probes.answer FROM probes JOIN trajectories USING (trajectory_id)
    ) ORDER BY ALL
"""
BLOCK = 25  # The baseline is sampled in runs of neighbours, so that its cache of references works as usual.
ONE_BLOCK_IN = 4

LOAD = "import json, sys; pairs = [tuple(pair) for pair in json.load(open(sys.argv[1]))]\n"
OURS = LOAD + "from unsettled.grading.grader import grade; grade(pairs, float(sys.argv[2]))"
THEIRS = LOAD + (
    "from math_verify import parse, verify\n"
    "for reference, answer in pairs: verify(parse(f'${reference}$'), parse(f'${answer}$'))"
)


def measure(release: Path) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        config = configure("experiment=paper", f"storage.root={folder}/store")
        import_release(config, release)
        pairs = [(row["reference"], row["answer"] or "") for row in sql(config, PAIRS).to_pylist()]

        def cpu_s(program: str, chosen: list[tuple[str, str]]) -> float:
            path = Path(folder, "pairs.json")
            path.write_text(json.dumps(chosen))
            return run_python("-c", program, path, config.grading.timeout_s).cpu_s

        starts = range(0, len(pairs), BLOCK)
        starts = sorted(random.Random(0).sample(starts, len(starts) // ONE_BLOCK_IN))
        sample = [pair for start in starts for pair in pairs[start : start + BLOCK]]
        start_up_s = cpu_s(THEIRS, [])
        theirs_s = start_up_s + (cpu_s(THEIRS, sample) - start_up_s) * len(pairs) / len(sample)
        one = [(r"\frac{\sqrt{3}}{3}", r"\frac{1}{\sqrt{3}}")]
        return [
            Figure(
                f"Grade the release's {len(pairs):,} distinct pairs",
                cpu_s(OURS, pairs),
                theirs_s,
                "CPU-s",
                f"plain math-verify, scaled from {len(sample):,} pairs",
                "at least 3 times less",
            ),
            Figure(
                "Grade one pair in a new process",
                cpu_s(OURS, one),
                cpu_s(THEIRS, one),
                "CPU-s",
                "plain math-verify",
                "at least 2 times less",
            ),
        ]
