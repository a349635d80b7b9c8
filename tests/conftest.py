import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import unsettled
from unsettled.api.workspace import working
from unsettled.cli.main import main
from unsettled.cluster import Cluster
from unsettled.settings import RaySettings
from unsettled.store.store import Store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test data, which is not part of this repository."""
    folder = os.environ.get("UNSETTLED_TEST_DATA")
    if not folder:
        pytest.skip("set UNSETTLED_TEST_DATA to the folder of public test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def paper_store(public_data, tmp_path_factory):
    """The paper's release, from import to confirmation. Copy it before writing to it."""
    root = tmp_path_factory.mktemp("paper")
    config = unsettled.configure("experiment=paper", f"storage.root={root}")
    with working(config):
        unsettled.import_release(config, public_data / "release.tar.xz")
        for step in (unsettled.sweep, unsettled.seal, unsettled.confirm):
            step(config)
    return root


@pytest.fixture
def cli(capsys, tmp_path):
    """Run `unsettled WORDS` in this process, on a store of the test's own unless WORDS name one."""

    def run(*words):
        words = [str(word) for word in words]
        if not any(word.startswith("storage.root=") for word in words):
            words.append(f"storage.root={tmp_path / 'store'}")
        code = main(words)
        return Finished(code, *capsys.readouterr())

    return run


@dataclass
class Finished:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="module")
def local_ray(tmp_path_factory):
    """One real local Ray for a module's tests. Commands run in this process use it."""
    store = Store.open(str(tmp_path_factory.mktemp("ray")), "ray")
    with Cluster(RaySettings(address=None, num_cpus=2, runtime_env={}), store) as cluster:
        cluster.start()
        yield
