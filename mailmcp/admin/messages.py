"""Reads one message for the owner, in any of their mailboxes."""

from mailmcp.admin.owner import Owner
from mailmcp.mail import reading
from mailmcp.store.auth.grants import READ


async def read(owner: Owner, handle: str, cursor: str | None) -> reading.ReadMessage:
    """Return a page of the text that an agent gets, with the quoted history."""
    return await reading.read_message(await owner.caller(READ), handle, full=True, cursor=cursor)
