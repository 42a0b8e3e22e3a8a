import pytest
from argon2 import PasswordHasher

from tests.people.conftest import hook  # noqa: F401
from tests.web.conftest import browser, host, installation, reach, stored_mailboxes  # noqa: F401
from tests.world import first_owner


@pytest.fixture
def public_url(request):
    """A loopback address, as in the guide. `reach` opens no socket to it, and `world` has its own."""
    return "" if "world" in request.fixturenames else "http://127.0.0.1:8080"


@pytest.fixture
def owner(installation):  # noqa: F811
    return first_owner(installation)


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    monkeypatch.setattr(
        "mailmcp.auth.owner._hasher", PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
    )


@pytest.fixture
def logins_work(monkeypatch):
    """A mailbox can be added with no server behind it."""

    async def try_logins(settings, config, *_, **__):
        return config, {}

    async def passes(*_):
        pass

    monkeypatch.setattr("mailmcp.admin.mailboxes.logins.try_logins", try_logins)
    for check in ("check_addresses", "check_server"):
        monkeypatch.setattr(f"mailmcp.admin.mailboxes.logins.{check}", passes)
