"""Scans excluded folders, for ids that keep copies out of the mirror and for answers to follow-ups."""

from collections.abc import Awaitable, Callable
from functools import partial

from mailmcp.mime.message.headers import Headers, message_ids
from mailmcp.remote.imap import Fetched, Rejected, Status
from mailmcp.remote.imap.download import Downloader, identity
from mailmcp.store.db.sql import in_batches
from mailmcp.store.mirror import excluded, folders
from mailmcp.store.mirror.answers import Mail
from mailmcp.store.mirror.excluded import OWN_WRITING, Found, Scanned
from mailmcp.worker.session import Session
from mailmcp.worker.sync import parsing
from mailmcp.worker.sync.folder_state import FolderState
from mailmcp.worker.sync.follow import Follower
from mailmcp.worker.sync.sources import Source

BATCH = 250


class ExcludedScan:
    def __init__(
        self, session: Session, follower: Follower, list_folders: Callable[[], Awaitable[None]]
    ) -> None:
        self.due = True  # set by each listing
        self._session = session
        self._follower = follower
        self._list_folders = list_folders
        self._covered: dict[int, int] = {}  # by mirrored folder: its next UID at the last plan
        self._counters: dict[str, Status | None] = {}  # by excluded folder: at the last plan, or None if gone
        self._queue: dict[str, tuple[Scanned, list[int] | None]] = {}  # with the UIDs left, once asked for

    async def step(self) -> bool:
        """Scans a batch. It must run before new mail is downloaded, which may be a copy of any or a reply."""
        session = self._session
        if self._queue:
            await self._scan(next(iter(self._queue)))
        elif session.config.exclude_folders and (self.due or any(map(self._has_news, session.mirrored))):
            covered = {each.id: each.next_uid for each in session.mirrored}
            await self._plan()
            self.due, self._covered = False, covered
        else:
            return False
        return True

    def _has_news(self, folder: FolderState) -> bool:
        grown = folder.next_uid != self._covered.get(folder.id)
        return grown and (folder.role in OWN_WRITING or self._follower.is_arriving(folder))

    async def _plan(self) -> None:
        session = self._session
        await session.drain()
        every = await session.leased.db.read(folders.of, [session.mailbox_id])
        known = await session.leased.db.read(excluded.scanned, session.mailbox_id)
        private = folders.may_be_private(every)
        names = [each.name for each in every if each.id in private and not each.mirrored]
        statuses = await session.imap.statuses(names) if names else {}
        replaced = [name for name in known.keys() & statuses if was_replaced(known[name], statuses[name])]
        if replaced:
            await self._list_folders()  # which needs the old UIDVALIDITY, to find where the folder went
            self._queue = {name: (Scanned(statuses[name].validity, 1), None) for name in replaced}
        for name, status in statuses.items():
            if status != self._counters.get(name):
                self._queue.setdefault(name, (known.get(name, Scanned(status.validity, 1)), None))
        for name in known.keys() - names:
            if self._counters.get(name, True):
                await self._compare(name, [], 1)
                self._counters[name] = None
        self._counters |= statuses

    async def _scan(self, name: str) -> None:
        session, imap = self._session, self._session.imap
        start, uids = self._queue.pop(name)
        await session.drain()
        try:
            status = await imap.select(name)
            if status.messages and status.validity != start.validity:
                self.due = True
                return
            if uids is None:
                uids = await self._compare(name, await imap.uids(deleted=False), start.next_uid)
            some, left = uids[:BATCH], uids[BATCH:]
            described = await Downloader().describe(imap, some, "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]")
        except Rejected:
            del self._counters[name]  # so that the next plan tries again
            return
        reached = start._replace(next_uid=max(start.next_uid, some[-1] + 1 if some else status.next_uid))
        found = [_found(each) for each in described]
        for each in await session.leased.write(excluded.note, session.mailbox_id, name, reached, found):
            session.folders[each.folder_id].withheld.add(each.uid)
        if left:
            self._queue[name] = reached, left

    async def _compare(self, name: str, present: list[int], valid_below: int) -> list[int]:
        """Returns the UIDs still to be scanned, and lets copies of the mail that has left back in."""
        session = self._session
        before = await session.leased.db.read(excluded.uids, session.mailbox_id, name)
        kept = before.intersection(uid for uid in present if uid < valid_below)
        if kept != before:
            await session.leased.write(excluded.release, session.mailbox_id, name, before - kept)
            self.due = True  # It may have gone to another excluded folder.
            for folder in session.mirrored:
                if folder.withheld:
                    folder.withheld.clear()
                    self._follower.sweep_all(folder)
        return [uid for uid in present if uid not in kept]


async def arrived_since(session: Session, since: int) -> list[Mail]:
    """The headers of the mail that excluded folders have got since a time. None of it is stored."""
    found = []
    for folder in list(session.folders.values()):
        if not (folder.mirrored or folder.role in OWN_WRITING):
            await session.imap.select(folder.name)
            for uids in in_batches(await session.imap.uids(since=since), 100):
                fetched = await session.imap.fetch(uids, "INTERNALDATE BODY.PEEK[HEADER]")
                recent = [each for each in fetched.values() if (each.arrived or since) >= since]
                parsed = await parsing.parse(
                    [Source(each.sections.get("HEADER", b""), {}) for each in recent]
                )
                found += [
                    Mail(0, "", "", each.arrived or since, False, False, read.content)
                    for each, read in zip(recent, parsed, strict=True)
                ]
    return found


def was_replaced(before: Scanned, now: Status) -> bool:
    """Whether another folder has taken the name. Some servers give all folders one UIDVALIDITY."""
    return before.validity != now.validity or 0 < now.next_uid < before.next_uid


def _found(message: Fetched) -> Found:
    header = Headers(b"".join(message.sections.values()))
    message_id = next(iter(message_ids(header.get("message-id"))), "")
    return Found(message.uid, message_id, message.thread, message.size or 0, partial(identity, message))
