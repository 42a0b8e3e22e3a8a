import pytest

from mailmcp.worker.sync import order


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(order, "POLL_SECONDS", 0.3)


@pytest.fixture
def owner(world):
    return world.owner
