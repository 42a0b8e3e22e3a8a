import pytest

from mailmcp.admin import first_password
from mailmcp.auth import owner
from tests.servers.dovecot import letter
from tests.web.browsing import PASSWORD, Browser
from tests.web.chromium import PHONE, chromium, press, shown


@pytest.fixture
async def agent(world):
    """An agent whose mail waits for approval. Its mailbox has written to old@example.org before."""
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


@pytest.fixture
async def tab(world):
    """Signed in, through the link of a new installation."""
    link = await first_password.link(world.installation)
    async with chromium(world.url, **PHONE) as tab:
        await tab.goto(link)
        for label in ("New password", "Once more"):
            await tab.get_by_label(label).fill(PASSWORD)
        await press(tab, "Set the password")
        assert "you are signed in" in await shown(tab)
        assert (await tab.goto(link)).status == 403
        yield tab
