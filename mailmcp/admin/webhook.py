"""Sets and removes the owner's webhook: the address that is told when something needs them."""

from mailmcp.outbox import notifications
from mailmcp.remote import webhook
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.worker import replicas

TEST = "This is where mailmcp will say that something needs you."


async def host(installation: Installation) -> str:
    """The webhook's host, or "" if none is set."""
    return await notifications.host(installation)


async def set_address(installation: Installation, typed: str, *, from_page: bool = False) -> None:
    """Send a test to the address, and store it if that arrives. One from a page must be public."""
    url = webhook.checked(typed)
    if from_page:
        await installation.db.read(replicas.refuse_beside_older, "Setting the webhook on a page")
    await notifications.post_to(installation, url, from_page, TEST)
    await installation.db.write(_store, installation.vault.seal(url), from_page)


async def remove(installation: Installation) -> None:
    await installation.db.write(_store, "", False)


def _store(tx: Tx, sealed: str, from_page: bool) -> None:
    notifications.store(tx, sealed, from_page)
    audit.write(tx, audit.OWNER, "set_webhook")
