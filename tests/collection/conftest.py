import pytest
from support.reasoning import thinking_model


@pytest.fixture(scope="session")
def thinker(tmp_path_factory):
    return thinking_model(tmp_path_factory.mktemp("thinker"))
