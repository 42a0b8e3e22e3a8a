"""The link that sets a new installation's first password. It is void once any password is set."""

import hashlib

from itsdangerous import TimestampSigner

from mailmcp.admin import people
from mailmcp.admin.owner import Owner
from mailmcp.auth import owner
from mailmcp.errors import Refused
from mailmcp.store.installation import Installation

LINK_SECONDS = 86400


async def link(installation: Installation) -> str:
    """The link, or "" if there is a password. It is signed and not stored, so each replica's works."""
    if await owner.has_password(installation.db):
        return ""
    code = _signer(installation).sign("first").decode()
    return f"{installation.settings.public_url}/first-password?code={code}"


async def check(installation: Installation, code: str) -> None:
    """Raises Refused unless the link with this code can still be used."""
    if await owner.has_password(installation.db):
        raise Refused("This link has done its work: a password is set. Sign in with it.")
    if not _signer(installation).validate(code.encode(errors="replace"), LINK_SECONDS):
        raise Refused(
            "This link is incomplete, or more than a day old. "
            "On the server, repeat the command that printed it, or run `mailmcp password`."
        )


async def choose(installation: Installation, code: str, password: str, typed_zone: str = "") -> None:
    """Set the first person's password, and their time zone if one is given."""
    await check(installation, code)
    zone = people.checked_zone(typed_zone)
    await owner.set_password(installation.db, password, first=True)
    if zone:
        await people.set_zone(await Owner.named(installation), zone)


def _signer(installation: Installation) -> TimestampSigner:
    keys = installation.vault.keys("first password")[::-1]
    return TimestampSigner(keys, salt=installation.id, digest_method=hashlib.sha256)
