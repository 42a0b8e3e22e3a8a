"""Fetches messages in batches. One that the server cannot give does not fail the others."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mailmcp.errors import Unavailable
from mailmcp.remote.imap import structure
from mailmcp.remote.imap.connection import Connection
from mailmcp.remote.imap.responses import UNREADABLE, Fetched
from mailmcp.remote.imap.transfer import Transfer
from mailmcp.remote.imap.wire import Rejected, Throttled

LARGE = 256 * 1024  # bytes; the attachments of a larger message stay on the server
STRIKES = 3  # lost connections after which a message is passed over
SAMPLE = 64 * 1024  # bytes from each end of a large message that go into its `body_hash`

_MESSAGE_ID = re.compile(rb"\nmessage-id[ \t]*:\s*<[^\s<>]")


@dataclass(frozen=True)
class Download:
    raw: bytes  # only the header, or nothing, if `missing`
    omitted: dict[str, int] = field(default_factory=dict)
    shortened: bool = False  # some text was left out too
    missing: bool = False


def identity(message: Fetched, size: int | None = None) -> str:
    """What a message is known by in any folder, or "" if the server would not say.

    Message-ID is the sender's to choose, so it would let one mail pose as another. `size` stands in for
    the one that the server gives now.
    """
    if message.identity:
        return message.identity[:100]
    if "HEADER" not in message.sections:
        return ""
    return hashlib.sha256(
        b"%d\n%b" % (message.size or 0 if size is None else size, message.sections["HEADER"])
    ).hexdigest()[:32]


def _is_large(message: Fetched) -> bool:
    return not message.size or message.size > LARGE


def is_ambiguous(message: Fetched) -> bool:
    """Whether a different mail may have the same `identity`, since nobody gave this one an id."""
    header = message.sections.get("HEADER")
    return not message.identity and header is not None and not _MESSAGE_ID.search(b"\n" + header.lower())


class Interrupted(Exception):
    """A download gave way to more urgent work. Asked for again, it goes on where it stopped."""


class Downloader:
    """Downloads from the open folder. It is kept across connections, to learn which messages break them."""

    def __init__(self) -> None:
        self._strikes: Counter[tuple[str, int]] = Counter()
        self._transfers: dict[tuple[int, str], Transfer] = {}  # of a batch that is not finished

    async def describe(self, connection: Connection, uids: Sequence[int], *more: str) -> list[Fetched]:
        """Flags, size, identity and any `more` items of each UID that still exists."""
        if connection.gmail:
            names = "X-GM-MSGID X-GM-THRID"
        else:
            names = "EMAILID" if "OBJECTID" in connection.capabilities else "BODY.PEEK[HEADER]"
        items = " ".join([connection.flag_items, "INTERNALDATE RFC822.SIZE", names, *more])
        found = await self._fetch(connection, uids, items)
        if silent := [uid for uid in uids if uid not in found]:
            present = set(await connection.uids(min(silent), max(silent))).intersection(silent)
            flags = await self._fetch(connection, sorted(present), "FLAGS")
            found |= {uid: flags.get(uid, Fetched(uid)) for uid in present}
        return [found[uid] for uid in uids if uid in found]

    async def download(
        self, connection: Connection, messages: Sequence[Fetched], give_way: Callable[[], bool] = bool
    ) -> list[Download]:
        """One result for each message, in order.

        Raises `Interrupted` if `give_way()` is true between two pieces of a very long text.
        """
        large = {each.uid: (each.uid, identity(each)) for each in messages if _is_large(each)}
        structures = await self._fetch(connection, list(large), "BODYSTRUCTURE")
        found = {}
        for uid, key in large.items():
            if download := await self._large(connection, structures.get(uid, Fetched(uid)), key, give_way):
                found[uid] = download
        for key in large.values():
            self._transfers.pop(key, None)
        bodies = await self._fetch(connection, [m.uid for m in messages if m.uid not in large], "BODY.PEEK[]")
        found |= {uid: Download(each.sections[""]) for uid, each in bodies.items() if each.sections.get("")}
        missing = [each.uid for each in messages if each.uid not in found]
        headers = await self._fetch(connection, missing, "BODY.PEEK[HEADER]")
        for uid in missing:
            found[uid] = Download(headers.get(uid, Fetched(uid)).sections.get("HEADER", b""), missing=True)
        return [found[each.uid] for each in messages]

    async def body_hash(self, connection: Connection, message: Fetched, download: Download) -> str:
        """Return a hash of the body, which tells messages of one identity apart, or "" if it is not given."""
        if download.missing:
            return ""
        samples = [download.raw]
        if _is_large(message):
            # What is downloaded of a large message may differ between releases, and its two ends cannot.
            uid, samples = message.uid, []
            for offset in (0, max(0, (message.size or 0) - SAMPLE)):
                found = await self._fetch(connection, [uid], f"BODY.PEEK[]<{offset}.{SAMPLE}>")
                samples.append(found.get(uid, Fetched(uid)).sections.get("", b""))
        return hashlib.sha256(b"".join(samples)).hexdigest()[:32] if all(samples) else ""

    async def _large(
        self, connection: Connection, message: Fetched, key: tuple[int, str], give_way: Callable[[], bool]
    ) -> Download | None:
        uid = message.uid
        with suppress(KeyError, *UNREADABLE):
            transfer = self._transfers.setdefault(key, Transfer(structure.outline(message.structure)))
            while not transfer.done:
                if transfer.received > 2 * structure.MAX_KEPT:
                    raise ValueError("the parts are far longer than the server said")
                items = transfer.items(connection.piece_bytes)
                transfer.feed((await self._fetch(connection, [uid], items))[uid].sections)
                if not transfer.done and give_way():
                    raise Interrupted
            return Download(transfer.assemble(), transfer.outline.omitted, bool(transfer.outline.shortened))
        # Without a usable structure, the start of the message is the best guess at its text.
        start = await self._fetch(connection, [uid], f"BODY.PEEK[]<0.{structure.MAX_KEPT}>")
        raw = start.get(uid, Fetched(uid)).sections.get("")
        return Download(raw, shortened=len(raw) >= structure.MAX_KEPT) if raw else None

    async def _fetch(self, connection: Connection, uids: Sequence[int], items: str) -> dict[int, Fetched]:
        """Fetch a batch. If the server refuses it, or once hung up on it, halve it to find the cause."""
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
