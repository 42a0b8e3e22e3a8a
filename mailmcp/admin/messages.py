"""Reads one message for the owner, in any mailbox."""

from mailmcp.mail import reading
from mailmcp.mail.caller import Caller
from mailmcp.store.auth.grants import READ, Grant
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation

_OWNER = Grant(audit.OWNER, audit.OWNER, frozenset({READ}))


async def read(installation: Installation, handle: str, cursor: str | None) -> reading.ReadMessage:
    """Return a page of the text that an agent gets, with the quoted history."""
    return await reading.read_message(await Caller.of(installation, _OWNER), handle, full=True, cursor=cursor)
