"""Downloads messages into the mirror. One batch comes while those before it are parsed and stored."""

import asyncio
import heapq
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from mailmcp.errors import MailError, Unavailable
from mailmcp.remote.imap import Fetched, Rejected
from mailmcp.remote.imap.download import LARGE, Download, Downloader, Interrupted, identity, is_ambiguous
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import checkpoints, excluded, ingest, maintenance, parsed_message, placements
from mailmcp.store.mirror.folders import ALL_MAIL
from mailmcp.store.mirror.ingest import ServerMessage
from mailmcp.worker.leased_mailbox import LeaseLost
from mailmcp.worker.session import Session
from mailmcp.worker.sync import not_mail, parsing
from mailmcp.worker.sync.authserv import Authserv
from mailmcp.worker.sync.folder_state import FolderState
from mailmcp.worker.sync.sources import MISSING, SHORTENED, Source, unreadable

log = logging.getLogger(__name__)

FIRST_BATCH = 40  # small, so that the newest mail shows at once
BATCH = 125
BATCH_BYTES = 2 * 2**20  # for each parser process
USUAL_COMPRESSION = 3  # A batch counts on no more, since the next mail may not compress at all.
IN_FLIGHT = 2  # batches downloaded and not yet stored
SEARCH_SPAN = 20_000  # UIDs asked about at once

# By folder id. They outlive a connection, to learn which messages end one.
Downloaders = defaultdict[int, Downloader]


@dataclass
class _Backlog:
    """How far a folder's backfill has downloaded. Its stored floor follows as the batches are stored."""

    below: int
    uids: list[int] = field(default_factory=list)  # the next to download, ascending


class Fetcher:
    """Downloads mail. A long download raises `Interrupted` once `give_way()` is true."""

    def __init__(self, session: Session, downloaders: Downloaders, give_way: Callable[[], bool]) -> None:
        self.session = session
        self._downloaders = downloaders
        self._give_way = give_way
        self._authserv = Authserv(session)
        self._gained: set[int] = set()  # messages that have shown up in one more folder, not yet logged
        self._backlogs: dict[int, _Backlog] = {}  # by `FolderState.numbering`
        self._batch = FIRST_BATCH
        self._old_mail = parsing.BackfillParser()
        self._left_out: set[str] = set()  # the identities of replies to excluded mail

    async def take(self, folder: FolderState, uids: Collection[int], *, news: bool) -> list[int]:
        """Mirrors a batch of these UIDs, oldest first, and returns it. `news` logs each as an arrival."""
        if not await self.session.stay(folder):
            return []
        taken = await self._take(folder, heapq.nsmallest(self._batch, uids), news=news)
        await self.session.drain()
        return taken

    async def backfill(self, folder: FolderState) -> None:
        """Downloads a batch of old mail, newest first. It may still be on its way to the store afterwards."""
        session = self.session
        if not await session.stay(folder):
            return
        key = folder.numbering
        backlog = self._backlogs.setdefault(key, _Backlog(folder.floor))
        high, span = backlog.below - 1, SEARCH_SPAN
        while not backlog.uids and high > 0:
            low = max(1, high - span + 1)
            backlog.uids = await session.imap.uids(low, high, since=session.config.since)
            high, span = low - 1, span * 4  # UIDs can be far apart.
        if backlog.uids:
            taken = await self._take(folder, backlog.uids[: -self._batch - 1 : -1], lower_floor=True)
            del backlog.uids[-len(taken) :]
            backlog.below = min(taken)
            await session.drain(keep=IN_FLIGHT)
        else:
            await session.drain()
            self._old_mail.rest()
            await self.clear(folder, below=0)
            await session.save(folder, floor=1)
            del self._backlogs[key]

    async def reread(self, message_ids: Collection[int]) -> None:
        """Downloads messages again if their text is missing, or was read by an earlier parser."""
        session = self.session
        by_folder = defaultdict(list)
        for own in (await session.leased.db.read(placements.of_messages, message_ids)).values():
            if placement := next((p for p in own if p.uid > 0 and p.folder_id in session.folders), None):
                by_folder[placement.folder_id].append(placement.uid)
        for folder_id, uids in by_folder.items():
            folder = session.folders[folder_id]
            with suppress(Rejected):  # The folder has just gone or will not open, as the next poll will see.
                while uids and await session.stay(folder):
                    del uids[: len(await self._take(folder, uids[: self._batch]))]
                    await session.drain()
                    if self._give_way():
                        raise Interrupted

    def forget_failures(self) -> None:
        """Lets messages be asked for again that were passed over for ending the connection."""
        self._downloaders.clear()

    @property
    def has_gained(self) -> bool:
        """Whether messages have appeared in a further folder, and may have been moved or copied."""
        return bool(self._gained)

    def forget_gained(self, message_ids: Collection[int]) -> None:
        """Stops tracking messages whose old placements were dropped, since that has logged their move."""
        self._gained.difference_update(message_ids)

    async def log_gained(self) -> None:
        if self._gained:
            await self.session.leased.write(placements.log_moved, self.session.mailbox_id, self._gained)
            self._gained = set()

    async def clear(self, folder: FolderState, below: int = 2**62, *, erase: bool = False) -> None:
        """Drops the folder's placements. With `erase`, messages that were only here are not kept for long."""

        def some(tx: Tx) -> set[int]:
            uids = placements.window(tx, folder.id, below, 1000)
            dropped = placements.drop(tx, self.session.mailbox_id, folder.id, uids)
            if erase:
                maintenance.expire(tx, dropped)
            return dropped

        while dropped := await self.session.leased.write(some):
            self.forget_gained(dropped)

    async def _take(
        self, folder: FolderState, uids: list[int], *, news: bool = False, lower_floor: bool = False
    ) -> list[int]:
        """Downloads as many of `uids` as make a batch, starts storing them, and returns them."""
        session, downloader = self.session, self._downloaders[folder.id]
        described = await downloader.describe(session.imap, uids)
        await self._check_labels(described)
        if await not_mail.recognise(session, folder, described):
            described = []
        described = await self._without_left_out(folder, described)
        entries = {each.uid: entry for each in described if (entry := self._entry(folder, each))}
        names = [entry.identity for entry in entries.values()]
        known = await session.leased.db.read(ingest.known, session.mailbox_id, names)

        wanted: list[Fetched] = []
        current = {name for name, each in known.items() if each.version >= parsed_message.READER_VERSION}
        most = BATCH_BYTES * (2 if self._old_mail.is_heavy() else 1)
        room = min(most, session.imap.piece_bytes * min(session.imap.compression, USUAL_COMPRESSION))
        for each in described:
            if room <= 0:
                uids = uids[: uids.index(each.uid)]
                break
            if (entry := entries.get(each.uid)) and (entry.identity not in current or is_ambiguous(each)):
                current.add(entry.identity)
                wanted.append(each)
                # A large message leaves its attachments behind, but costs a round trip of its own.
                room -= min(each.size or LARGE, max(LARGE, (each.size or 0) // 16))
        downloads = await downloader.download(session.imap, wanted, self._give_way)
        self._batch = min(BATCH, len(uids) + 5) if room <= 0 else BATCH

        sources = {}
        usual = await self._authserv.usual() if wanted else ""
        for each, download in zip(wanted, downloads, strict=True):
            sources[each.uid] = self._source(download, usual)
            if is_ambiguous(each):
                body_hash = await downloader.body_hash(session.imap, each, download)
                entries[each.uid] = replace(entries[each.uid], body_hash=body_hash)
        batch = [entries[uid] for uid in uids if uid in entries]
        # Only the step after the last batch sets the floor to 1, once all is stored.
        floor = max(min(uids), 2) if lower_floor else None
        session.start_storing(partial(self._store, folder, batch, sources, news, floor))
        return uids

    async def _check_labels(self, described: list[Fetched]) -> None:
        """Raises if mail has a label that is newer than our listing, and may be an excluded one, renamed."""
        session = self.session
        new = {label for each in described for label in each.labels or ()} - session.known_labels
        if new and session.provider.hides_labels:
            if any(each.name in new for each in await session.imap.list_folders()):
                raise Unavailable("The labels have changed.")  # A new connection begins with a listing.
            session.known_labels |= new

    async def _without_left_out(self, folder: FolderState, described: list[Fetched]) -> list[Fetched]:
        """Takes out mail from before the owner's cut-off, and mail that an excluded folder has too."""
        session, since = self.session, self.session.config.since
        # The cut-off may have moved. A sweep goes by SEARCH, which knows only days, and misses some of these.
        if out := {each.uid for each in described if (each.arrived or since) < since}:
            await session.leased.write(placements.drop, session.mailbox_id, folder.id, out)
        if session.config.exclude_folders:
            names = {each.uid: identity(each, 0) for each in described}
            copies = await session.leased.db.read(excluded.copies, session.mailbox_id, names)
            folder.withheld |= copies
            out |= copies
        return [each for each in described if each.uid not in out]

    def _entry(self, folder: FolderState, message: Fetched) -> ServerMessage | None:
        marks = self.session.provider.marks(folder, message)
        if marks is None:
            return None
        # A message that the server will not describe is still shown, under a name of its own.
        name = identity(message) or f"{folder.id}/{folder.validity}/{message.uid}"
        if name in self._left_out:
            return None
        return ServerMessage(
            message.uid,
            name,
            marks,
            message.arrived,
            message.size or 0,
            message.thread,
            copy_of=self.session.copies.get((folder.id, folder.validity, message.uid)),
            identity_at=partial(identity, message),
        )

    def _source(self, download: Download, usual: str) -> Source:
        notice = MISSING if download.missing else SHORTENED if download.shortened else None
        return Source(
            download.raw, download.omitted, self.session.config.authserv, notice, usual_authserv=usual
        )

    async def _store(
        self,
        folder: FolderState,
        batch: Sequence[ServerMessage],
        sources: dict[int, Source],
        news: bool,
        floor: int | None,
        earlier: asyncio.Task[None] | None,
    ) -> None:
        unread = list(sources.values())
        results = await (self._old_mail.parse(unread) if floor else parsing.parse(unread, urgent=news))
        parsed = dict(zip(sources, results, strict=True))
        entries = [replace(entry, parsed=parsed.get(entry.uid)) for entry in batch]
        if earlier:
            await earlier  # The checkpoint must never pass a batch that was not stored.

        try:
            await self._write(folder, entries, news, floor)
        except (LeaseLost, MailError):
            raise
        except Exception as error:
            log.error(
                "A batch of mail was not stored (%s). This is a fault in mailmcp.", type(error).__name__
            )
            await self._write_singly(folder, entries, news)
        folder.floor = floor or folder.floor

    async def _write_singly(self, folder: FolderState, entries: list[ServerMessage], news: bool) -> None:
        """Stores entries one by one. One that the database will not take is stored as unreadable."""
        for entry in entries:
            try:
                await self._write(folder, [entry], news, None)
            except (LeaseLost, MailError):
                raise
            except Exception:
                await self._write(folder, [replace(entry, parsed=unreadable())], news, None)

    async def _write(
        self, folder: FolderState, entries: list[ServerMessage], news: bool, floor: int | None
    ) -> None:
        session = self.session

        def write(tx: Tx) -> set[int]:
            if floor:
                checkpoints.save(tx, folder.id, floor=floor)
            shared = session.provider.shares_marks
            kept = entries
            if session.config.exclude_folders:
                kept = excluded.mark_returned(tx, session.mailbox_id, entries)
                self._left_out |= excluded.leave_out_replies(tx, session.mailbox_id, folder.role, entries)
            kept = [entry for entry in kept if entry.identity not in self._left_out]
            return ingest.store(tx, session.mailbox_id, folder.id, kept, news=news, shared=shared)

        gained = await session.leased.write(write)
        if news and folder.role != ALL_MAIL:
            self._gained |= gained
