"""One mailmcp: its settings, keys and database, set up and checked against each other."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

from mailmcp.errors import StorageUnavailable
from mailmcp.settings import Settings
from mailmcp.store.accounts import people
from mailmcp.store.db import backups, key_values, upgrading
from mailmcp.store.db.database import Database, open_database
from mailmcp.store.db.key_values import SEALED_ID
from mailmcp.store.history.call_files import CallFiles
from mailmcp.store.worker import replicas
from mailmcp.vault import Vault


@dataclass(frozen=True)
class Installation:
    id: str
    settings: Settings
    vault: Vault
    db: Database
    # Set when this process is asked to stop, so that long waits end early.
    draining: asyncio.Event = field(default_factory=asyncio.Event)

    async def address(self, *, for_agents: bool = False) -> str:
        """Return the start of every link: the public URL, else where a replica serves now, else "".

        `mailmcp serve` has its own address as the public URL. With `for_agents`, it must have /mcp.
        """
        return self.settings.public_url or await self.db.look_up(replicas.address, for_agents)

    def at(self, address: str) -> "Installation":
        """Return this installation with `address` as its public URL."""
        return replace(self, settings=self.settings.model_copy(update={"public_url": address}))

    async def zone_of(self, person_id: int) -> ZoneInfo:
        """Read a person's time zone. A request has it already, in its `Caller` or `Owner`."""
        return self.settings.zone_or_own(await self.db.look_up(people.zone, person_id))


@asynccontextmanager
async def open_installation(settings: Settings) -> AsyncIterator[Installation]:
    settings.prepare_home()
    vault = Vault(settings.keys)
    db = open_database(settings)
    try:
        await upgrading.upgrade(settings, db)
        sealed = await db.read(key_values.get, SEALED_ID) or await db.write_durably(
            key_values.put_first, SEALED_ID, vault.seal(secrets.token_hex(16))
        )
        installation = Installation(vault.unseal(sealed), settings, vault, db)
        await backups.enter_service(db)
        with suppress(StorageUnavailable):
            # So that a command lists, backs up and erases the last calls of a replica that was killed.
            await CallFiles(settings.home, installation.id).take_in(db)
        yield installation
    finally:
        await db.close()
