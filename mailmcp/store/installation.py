"""One mailmcp: its settings, keys and database, set up and checked against each other."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from mailmcp.settings import Settings
from mailmcp.store.accounts import people
from mailmcp.store.db import backups, key_values
from mailmcp.store.db.database import Database, open_database
from mailmcp.store.db.migrations import migrate
from mailmcp.store.db.sql import Tx
from mailmcp.vault import Vault

# Values whose names start with "sealed." are encrypted. This one proves that the key fits.
SEALED_ID = "sealed.id"
# Its name once a second person has been added. The triggers of migration 0011 then refuse older releases.
SHARED_ID = "sealed.id.shared"


@dataclass(frozen=True)
class Installation:
    id: str
    settings: Settings
    vault: Vault
    db: Database
    # Set when this process is asked to stop, so that long waits end early.
    draining: asyncio.Event = field(default_factory=asyncio.Event)

    async def zone_of(self, person_id: int) -> ZoneInfo:
        """Read a person's time zone. A request has it already, in its `Caller` or `Owner`."""
        return self.settings.zone_or_own(await self.db.look_up(people.zone, person_id))


@asynccontextmanager
async def open_installation(settings: Settings) -> AsyncIterator[Installation]:
    settings.prepare_home()
    vault = Vault(settings.keys)
    db = open_database(settings)
    try:
        await migrate(db)
        sealed = await db.read(_sealed_id) or await db.write_durably(
            key_values.put_first, SEALED_ID, vault.seal(secrets.token_hex(16))
        )
        installation = Installation(vault.unseal(sealed), settings, vault, db)
        await backups.enter_service(db)
        yield installation
    finally:
        await db.close()


def shut_out_older_releases(tx: Tx) -> None:
    """Make every release that knows no people fail to open this database, or to go on with it, for good."""
    key_values.rename(tx, SEALED_ID, SHARED_ID)


def _sealed_id(tx: Tx) -> str | None:
    # In this order, it is found even if it is renamed in between.
    return key_values.get(tx, SEALED_ID) or key_values.get(tx, SHARED_ID)
