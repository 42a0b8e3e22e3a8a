import pytest

from mailmcp.auth import owner
from tests.servers.dovecot import letter
from tests.web.browsing import PASSWORD, Browser


@pytest.fixture
async def agent(world):
    """Of a mailbox whose mail waits for approval, and which has written to old@example.org before."""
    world.account.fill([letter(sender=world.account.address, to="old@example.org")], "Sent")
    await world.connect(send="approve")
    return await world.agent()


@pytest.fixture
async def browser(world):
    """Signed in."""
    await owner.set_password(world.db, PASSWORD)
    browser = Browser(world.http)
    await browser.sign_in()
    return browser
