import pytest
from support.release import SMALL, write_release


@pytest.fixture
def release(tmp_path):
    return write_release(tmp_path / "release")


@pytest.fixture
def small(cli):
    """`cli` with the settings of the made-up release. Later overrides win."""
    return lambda command, *words: cli(command, *SMALL, *words)


@pytest.fixture
def ask(small):
    return lambda query: [tuple(row.values()) for row in small("sql", query, "--format", "json").json()]
