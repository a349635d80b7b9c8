import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("UNSETTLED_API_KEY", raising=False)
