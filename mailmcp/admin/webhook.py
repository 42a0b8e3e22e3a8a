"""The owner's webhook: the address that is told when something needs them."""

from mailmcp.outbox.policy import WEBHOOK
from mailmcp.remote import webhook
from mailmcp.store.db import key_values
from mailmcp.store.installation import Installation


async def host(installation: Installation) -> str:
    """The webhook's host, or "" if none is set."""
    sealed = await installation.db.read(key_values.get, WEBHOOK)
    return webhook.host(installation.vault.unseal(sealed)) if sealed else ""


async def set_address(installation: Installation, typed: str) -> None:
    """Send a test to the address, and store it if that arrives."""
    url = webhook.checked(typed)
    await webhook.post(url, "This is where mailmcp will say that a mail needs you.")
    await installation.db.write(key_values.put, WEBHOOK, installation.vault.seal(url))


async def remove(installation: Installation) -> None:
    await installation.db.write(key_values.remove, WEBHOOK)
