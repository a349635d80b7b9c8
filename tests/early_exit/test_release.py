import gzip
import json
import shutil

import pytest
from support.release import LLAMA, MODELS, RESULTS, save, write_release

RUN = f"{RESULTS}/governor_v2/development__m0__amc23__seed_42"
TRIALS = f"{RESULTS}/related_work/deer_confidence_bank_cap30/full/m0__amc23__seed_42/trials.jsonl.gz"
FILES = [
    f"{RUN}/main/run_manifest.json",
    f"{RUN}/main/traj/problem_3.json",
    f"{RUN}/dense_simple32/probes/problem_3.json",
    f"{RUN}/adaptive_simple32/probes/problem_3.json",
    TRIALS,
    "benchmark/TokenDeprivation/data/amc23/test.jsonl",
    "benchmark/FalseConsensus/governor_v2/generated/split_manifest.json",
]
DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-25]),
    "foreign": lambda path: save(path, {"name": "something else"}),
}


@pytest.mark.parametrize("kind", ["gztar", "xztar", "tar", "zip"])
def test_an_archive_gives_the_folders_tables(small, ask, release, tmp_path, kind):
    assert small("import", release).code == 0
    expected = ask("FROM probes ORDER BY ALL"), ask("FROM trajectories ORDER BY ALL")
    shutil.rmtree(tmp_path / "store")
    archive = shutil.make_archive(tmp_path / "copy", kind, tmp_path, "release")
    assert small("import", archive).code == 0
    assert (ask("FROM probes ORDER BY ALL"), ask("FROM trajectories ORDER BY ALL")) == expected
    assert len(expected[1]) == 40


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_a_bad_file_is_named_and_nothing_shows(small, release, tmp_path, name, damage):
    DAMAGE[damage](release / name)
    finished = small("import", release)
    assert finished.code == 2
    assert name.rpartition("/")[2] in finished.err
    assert not (tmp_path / "store/experiments").exists()


@pytest.mark.parametrize(
    "source",
    [
        f"{RUN}/dense_simple32/probes/problem_2.json",
        f"{RUN}/adaptive_simple32/probes/problem_3.json",
        f"{RUN.replace('m0', 'm1')}/dense_simple32/probes/problem_3.json",
    ],
)
def test_a_file_from_elsewhere_in_the_release_is_refused(small, release, source):
    shutil.copy(release / source, release / FILES[2])
    finished = small("import", release)
    assert finished.code == 2
    assert FILES[2] in finished.err


def test_trials_cut_at_a_line_end_are_refused(small, release):
    lines = gzip.decompress((release / TRIALS).read_bytes()).splitlines()
    save(release / TRIALS, *map(json.loads, lines[:-1]))
    assert "trials.jsonl.gz lacks problem 18" in small("import", release).err


@pytest.mark.parametrize("kind", ["xztar", "tar", "zip"])
def test_a_truncated_archive_is_named(small, release, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "copy", kind, release)
    with open(archive, "r+b") as file:  # noqa: PTH123
        file.truncate(len(file.read()) // 1024 * 512)
    finished = small("import", archive)
    assert finished.code == 2
    assert f"{archive}: it is truncated" in finished.err


def test_a_failed_import_leaves_the_earlier_one(small, ask, release):
    small("import", release)
    (release / FILES[1]).unlink()
    assert small("import", release).code == 2
    assert ask("SELECT count(*) FROM trajectories") == [(40,)]


def test_a_full_clone_gives_further_models_and_leaves_the_rest_alone(small, ask, tmp_path):
    clone = write_release(tmp_path / "clone", models=MODELS | {LLAMA: "heldout_architecture"})
    runs = clone / RESULTS / "governor_v2"
    save(runs / "_quarantine_bos/confirmation__m2__amc23__seed_45/main/run_manifest.json", "invalid")
    save(runs / "_quarantine__m2__amc23__seed_45/main/run_manifest.json", "invalid")
    save(runs / "confirmation__m2__amc23__seed_45/dense_simple32/probes.csv", "a copy")
    path = runs / "confirmation__m2__amc23__seed_45/main/traj/problem_4.json"
    save(path, json.loads(path.read_text()) | {"full_text": "SoĠÏĢĠ+Ġ1.ĊDone"})
    assert small("import", clone).code == 0
    assert ask(f"SELECT scope FROM environments WHERE model = '{LLAMA}'") == [(LLAMA,)]
    assert ask(f"SELECT text FROM trajectories WHERE model = '{LLAMA}' AND problem_id = 4") == [
        ("So π + 1.\nDone",)
    ]


@pytest.mark.parametrize("table", ["environments", "problems", "trajectories", "probes"])
def test_importing_again_mends_lost_shards(small, ask, release, tmp_path, table):
    small("import", release)
    before = ask(f"FROM {table} ORDER BY ALL")
    for shard in (tmp_path / "store/shards" / table).iterdir():
        shard.unlink()
    assert small("import", release).code == 0
    assert ask(f"FROM {table} ORDER BY ALL") == before
