import contextlib
import dataclasses

import httpx2
import pytest
from starlette.applications import Starlette

from mailmcp.auth import owner
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.remote.public import Network
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Identity, MailboxConfig
from mailmcp.web.routes import routes
from tests.web.browsing import PASSWORD, Browser, Host


async def _no_names(host):
    return []


@pytest.fixture
def public_url():
    return "https://mail.example.com"


@pytest.fixture
def installation(installation, public_url):
    return dataclasses.replace(
        installation, settings=installation.settings.model_copy(update={"public_url": public_url})
    )


@pytest.fixture
async def reach(public_url, installation):
    """`reach()` gives an HTTP client of a new replica's routes: replicas share nothing but SQL."""
    async with contextlib.AsyncExitStack() as stack:

        def reach(address="192.0.2.1", network=None, installation=installation):
            app = Starlette(
                routes=routes(
                    installation,
                    Audit(installation),
                    Limits(installation.db),
                    network or Network(_no_names),
                )
            )
            transport = httpx2.ASGITransport(app, client=(address, 1))
            client = httpx2.AsyncClient(transport=transport, base_url=public_url, trust_env=False)
            stack.push_async_callback(client.aclose)
            return client

        yield reach


@pytest.fixture
async def stored_mailboxes(reach, db):
    def config(address):
        return MailboxConfig(identities=[Identity(address=address)], imap="imaps://imap.test", user=address)

    return [await db.write(mailboxes.add, a, config(a), "") for a in ("me@example.com", "work@example.com")]


@pytest.fixture
async def browser(reach, db, stored_mailboxes):
    """Signed in."""
    await owner.set_password(db, PASSWORD)
    browser = Browser(reach())
    await browser.sign_in()
    return browser


@pytest.fixture
async def host(reach):
    """Registered."""
    host = Host(reach())
    await host.register()
    return host
