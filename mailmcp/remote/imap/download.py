"""Fetches messages so that one which the server cannot give costs only that message."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mailmcp.errors import Unavailable
from mailmcp.remote.imap import structure
from mailmcp.remote.imap.connection import Connection
from mailmcp.remote.imap.responses import UNREADABLE, Fetched
from mailmcp.remote.imap.wire import Rejected, Throttled

LARGE = 256 * 1024  # bytes; the attachments of a larger message stay on the server
STRIKES = 3  # lost connections after which a message is passed over


@dataclass(frozen=True)
class Download:
    raw: bytes  # only the header, or nothing, if `missing`
    omitted: dict[str, int] = field(default_factory=dict)
    shortened: bool = False  # some text was left out too
    missing: bool = False


def identity(message: Fetched) -> str:
    """What a message is known by in any folder; "" if the server would not say. Message-ID is the sender's
    to choose, so it would let one mail pose as another."""
    if message.identity:
        return message.identity[:100]
    if "HEADER" not in message.sections:
        return ""
    return hashlib.sha256(b"%d\n%b" % (message.size or 0, message.sections["HEADER"])).hexdigest()[:32]


class Downloader:
    """Reads from one folder, which must be open. It outlives connections, to learn what ends them."""

    def __init__(self) -> None:
        self._strikes: Counter[tuple[str, int]] = Counter()

    async def describe(self, connection: Connection, uids: Sequence[int]) -> list[Fetched]:
        """Flags, size and identity of each UID that still exists."""
        if connection.gmail:
            names = "X-GM-MSGID X-GM-THRID"
        else:
            names = "EMAILID" if "OBJECTID" in connection.capabilities else "BODY.PEEK[HEADER]"
        items = f"{connection.flag_items} INTERNALDATE RFC822.SIZE {names}"
        found = await self._fetch(connection, uids, items)
        if silent := [uid for uid in uids if uid not in found]:
            present = set(await connection.uids(min(silent), max(silent))).intersection(silent)
            flags = await self._fetch(connection, sorted(present), "FLAGS")
            found |= {uid: flags.get(uid, Fetched(uid)) for uid in present}
        return [found[uid] for uid in uids if uid in found]

    async def download(self, connection: Connection, messages: Sequence[Fetched]) -> list[Download]:
        """One result for each message, in order."""
        small = [each.uid for each in messages if each.size and each.size <= LARGE]
        large = [each.uid for each in messages if not each.size or each.size > LARGE]
        bodies = await self._fetch(connection, small, "BODY.PEEK[]")
        found = {uid: Download(each.sections[""]) for uid, each in bodies.items() if each.sections.get("")}
        structures = await self._fetch(connection, large, "BODYSTRUCTURE")
        for uid in large:
            if download := await self._large(connection, structures.get(uid, Fetched(uid))):
                found[uid] = download
        missing = [each.uid for each in messages if each.uid not in found]
        headers = await self._fetch(connection, missing, "BODY.PEEK[HEADER]")
        for uid in missing:
            found[uid] = Download(headers.get(uid, Fetched(uid)).sections.get("HEADER", b""), missing=True)
        return [found[each.uid] for each in messages]

    async def _large(self, connection: Connection, message: Fetched) -> Download | None:
        uid = message.uid
        with suppress(KeyError, *UNREADABLE):
            plan = structure.outline(message.structure)
            sections = (await self._fetch(connection, [uid], plan.items))[uid].sections
            return Download(plan.assemble(sections), plan.omitted, bool(plan.shortened))
        # Without a usable structure, the start of the message is the best guess at its text.
        start = await self._fetch(connection, [uid], f"BODY.PEEK[]<0.{structure.MAX_KEPT}>")
        raw = start.get(uid, Fetched(uid)).sections.get("")
        return Download(raw, shortened=len(raw) >= structure.MAX_KEPT) if raw else None

    async def _fetch(self, connection: Connection, uids: Sequence[int], items: str) -> dict[int, Fetched]:
        """Halves a batch that the server refuses, or once hung up on, until the cause stands alone."""
        strikes = max((self._strikes[items, uid] for uid in uids), default=STRIKES)
        if len(uids) <= 1 and strikes >= STRIKES:
            return {}
        if len(uids) == 1 or not strikes:
            if connection.closed:
                raise Unavailable("The connection to the IMAP server was lost. Try again shortly.")
            try:
                found = await connection.fetch(uids, items)
            except Rejected:
                if len(uids) == 1:
                    return {}
            except Throttled:
                raise
            except Unavailable:
                self._strikes.update((items, uid) for uid in uids)
                raise
            else:
                self._strikes.pop((items, uids[0]), None)
                return found
        half = len(uids) // 2
        return await self._fetch(connection, uids[:half], items) | await self._fetch(
            connection, uids[half:], items
        )
