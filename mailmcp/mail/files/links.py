"""One-use links. Whoever has one acts for the grant that made it, on that one file."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from mailmcp.auth.tokens import digest
from mailmcp.errors import Invalid, NotFound, Refused, StorageUnavailable
from mailmcp.mail.caller import Caller
from mailmcp.mail.files.attachments import find_attachment
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import FILES, Grant
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.files import transfers
from mailmcp.store.files.transfers import PIECE, State, Transfer
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import messages

PATH = "/files/"
LINK_SECONDS = 600
TRANSFER_SECONDS = 900  # from the first byte to the last
UPLOAD_SECONDS = 3600  # for which a file that has arrived can be attached
LARGEST_UPLOAD = 50_000_000
MOST_WAITING = 50
MOST_WAITING_BYTES = 200_000_000
MOST_EXPORTS = 20
MOST_EXPORT_BYTES = 2_000_000_000  # A piece's start is a 32-bit column.


class TooLarge(Invalid):
    def __init__(self) -> None:
        super().__init__(f"A file may be {LARGEST_UPLOAD // 1_000_000} MB at most. Send a smaller one.")


class DeadLink(NotFound):
    def __init__(self) -> None:
        super().__init__(
            "This link does not work. A link is for one use within 10 minutes, and ends when its agent's "
            "access changes. Call the tool that gave it again for a new one."
        )


def check_possible(caller: Caller) -> None:
    if not caller.installation.settings.public_url:
        raise Refused("Ask the owner to start `mailmcp stdio` with `--files FOLDER`.")


async def make(
    caller: Caller, handle: str, name: str, mailbox_id: int | None = None, data: bytes = b""
) -> tuple[str, str]:
    """Store a link, and return its URL and expiry. With a mailbox and bytes it is for a download."""
    secret = secrets.token_urlsafe(24)

    def add(tx: Tx) -> Transfer:
        _make_room(tx, caller.grant, 1, len(data))
        return transfers.add(tx, caller.grant, digest(secret), handle, name, LINK_SECONDS, mailbox_id, data)

    added = await caller.db.write(add)
    return _url(caller, secret), caller.time(added.expires)


def _url(caller: Caller, secret: str) -> str:
    return f"{caller.installation.settings.public_url}{PATH}{secret}"


@dataclass
class Offer:
    """An export that is being stored piece by piece. Its link works once it is finished."""

    caller: Caller
    secret: str
    transfer: Transfer

    @classmethod
    @asynccontextmanager
    async def of(cls, caller: Caller, name: str, mailbox_id: int) -> AsyncIterator["Offer"]:
        """Begin storing an export. It is removed if the block fails."""
        secret = secrets.token_urlsafe(24)

        def add(tx: Tx) -> Transfer:
            grant = caller.grant
            added = transfers.add(
                tx, grant, digest(secret), transfers.EXPORT, name, TRANSFER_SECONDS, mailbox_id
            )
            _check_exports(tx, grant)
            return added

        offer = cls(caller, secret, await caller.db.write(add))
        try:
            yield offer
        except BaseException:
            await asyncio.shield(Link(caller, offer.transfer).discard())
            raise

    async def write(self, piece: bytes) -> None:
        def keep(tx: Tx) -> Transfer:
            grown = _advance(tx, self.transfer, "writing", TRANSFER_SECONDS, self.transfer.size + len(piece))
            _check_exports(tx, self.caller.grant)
            transfers.add_piece(tx, grown, self.transfer.size, piece)
            return grown

        await self.caller.check_unchanged()
        self.transfer = await self.caller.db.write(keep)

    async def finish(self, exported: Sequence[str]) -> tuple[str, str]:
        """Return its URL and expiry. The link ends if one of these messages leaves the grant's view."""

        def offer(tx: Tx) -> Transfer:
            transfers.name_exported(tx, self.transfer, exported)
            return _advance(tx, self.transfer, "offered", LINK_SECONDS, self.transfer.size)

        return _url(self.caller, self.secret), self.caller.time((await self.caller.db.write(offer)).expires)


def _check_exports(tx: Tx, grant: Grant) -> None:
    while True:
        count, size = transfers.held(tx, grant, exports=True)
        if count <= MOST_EXPORTS and size <= MOST_EXPORT_BYTES:
            return
        if not transfers.drop_ended(tx, grant):
            raise Refused(
                f"At most {MOST_EXPORTS} exports may wait, of {MOST_EXPORT_BYTES // 10**9} GB together. "
                "Download the earlier ones, or export less."
            )


def _make_room(tx: Tx, grant: Grant, count: int, size: int) -> None:
    """Make room for so many more files and bytes, or refuse."""
    transfers.lock_share(tx, grant)
    while True:
        held, held_bytes = transfers.held(tx, grant)
        if held + count <= MOST_WAITING and held_bytes + size <= MOST_WAITING_BYTES:
            return
        if not transfers.drop_spent(tx, grant):
            raise Refused(
                f"At most {MOST_WAITING} unused links and uploads may wait, of "
                f"{MOST_WAITING_BYTES // 1_000_000} MB together. Use some, or wait until they expire."
            )


@dataclass(frozen=True)
class Link:
    """A link that could be used when it was looked up. Of several requests, one gets to use it."""

    caller: Caller
    transfer: Transfer

    @classmethod
    async def find(cls, installation: Installation, secret: str) -> "Link":
        transfer = await installation.db.look_up(transfers.by_link, digest(secret))
        grant = await installation.db.look_up(grants.live, transfer.grant_id) if transfer else None
        if not transfer or not grant:
            raise DeadLink
        link = cls(await Caller.of(installation, grant), transfer)
        try:
            link.caller.require(FILES)
            # The mail may have left the grant's folders since.
            for some in in_batches(transfer.exported):
                seen = await link.caller.db.read(messages.mailboxes_of, link.caller.view, some)
                if len(seen) < len(some):
                    raise DeadLink
                for mailbox_id in set(seen):
                    link.caller.mailbox_by_id(mailbox_id)
            if not (link.is_upload or transfer.exported):
                message, _ = await find_attachment(link.caller, transfer.handle)
                link.caller.mailbox_by_id(message.mailbox_id)
        except (NotFound, Refused):
            raise DeadLink from None
        return link

    @property
    def is_upload(self) -> bool:
        return self.transfer.state == "awaited"

    @property
    def action(self) -> str:
        """What the audit log calls its use."""
        return "upload" if self.is_upload else "download_export" if self.transfer.exported else "download"

    @property
    def logged(self) -> dict[str, str]:
        """Its mailbox and target in the audit log. The entry of the call has an export's messages."""
        target = "" if self.transfer.exported else self.transfer.handle
        return {"mailbox": min(self.caller.used, default=""), "target": target}

    async def receive(self, chunks: AsyncIterator[bytes], declared: int | None) -> int:
        """Store an upload, and return its size. If it breaks off, the link works again."""
        largest = LARGEST_UPLOAD if declared is None else declared
        if largest > LARGEST_UPLOAD:
            raise TooLarge

        def begin(tx: Tx) -> Transfer:
            _make_room(tx, self.caller.grant, 0, largest)
            return _advance(tx, self.transfer, "receiving", TRANSFER_SECONDS, largest)

        def keep(tx: Tx, start: int, data: bytes) -> None:
            if not transfers.hold(tx, receiving):
                raise DeadLink
            transfers.add_piece(tx, receiving, start, data)

        def finish(tx: Tx) -> None:
            _advance(tx, receiving, "received", UPLOAD_SECONDS, size)
            self._record(tx)

        db, size = self.caller.db, 0
        receiving = await db.write(begin)
        try:
            async for piece in _in_pieces(chunks):
                if size + len(piece) > largest:
                    raise TooLarge
                await db.write(keep, size, piece)
                size += len(piece)
            await db.write_durably(finish)
        except BaseException:
            with suppress(StorageUnavailable):
                await db.write(transfers.reopen, self.transfer)
            raise
        return size

    async def spend(self) -> None:
        """Mark a download's link as used. This precedes the first byte, so that no part is fetched twice."""

        def begin(tx: Tx) -> None:
            _advance(tx, self.transfer, "sending", TRANSFER_SECONDS, self.transfer.size)
            self._record(tx)

        await self.caller.db.write_durably(begin)

    async def pieces(self) -> AsyncIterator[bytes]:
        """Yield a download's bytes, for as long as its grant is unchanged."""
        for start in range(0, self.transfer.size, PIECE):
            if (piece := await self.caller.db.read(transfers.piece, self.transfer, start)) is None:
                raise DeadLink
            yield piece

    async def discard(self) -> None:
        with suppress(StorageUnavailable):
            await self.caller.db.write(transfers.remove, self.transfer)

    def _record(self, tx: Tx) -> None:
        grant = self.caller.grant
        audit.write(tx, grant.name, self.action, person_id=grant.person_id, grant_id=grant.id, **self.logged)


def _advance(tx: Tx, transfer: Transfer, state: State, seconds: float, size: int) -> Transfer:
    if advanced := transfers.advance(tx, transfer, state, seconds, size):
        return advanced
    raise DeadLink


async def _in_pieces(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    waiting = bytearray()
    async for chunk in chunks:
        waiting += chunk
        while len(waiting) >= PIECE:
            yield bytes(waiting[:PIECE])
            del waiting[:PIECE]
    if waiting:
        yield bytes(waiting)
