import pytest

from mailmcp.outbox import delivery


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(delivery, "backoff", lambda attempts: 0.05)
    monkeypatch.setattr(delivery, "RECHECK_SECONDS", 0.05)


@pytest.fixture
async def agent(world):
    """With every scope, on an empty mailbox that sends without approval."""
    await world.connect()
    return await world.agent()
