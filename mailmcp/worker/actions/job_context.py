"""What a job works with: the connection, and ways to change the server that keep the mirror true."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from mailmcp.errors import Conflict, Invalid
from mailmcp.remote.imap import Copied, Fetched, Rejected, Status
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import placements
from mailmcp.store.mirror.placements import Marks, Placement
from mailmcp.store.worker import jobs
from mailmcp.store.worker.jobs import Job
from mailmcp.worker.sync.folder_state import FolderState
from mailmcp.worker.sync.order import Sync

MAX_MESSAGES = 1000  # in one job, so that others get their turn

Placed = dict[int, list[Placement]]  # by message


class Renumbered(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "The server has renumbered its folder, which is being read again. Try again shortly."
        )


class JobContext:
    """Methods raise `imap.Rejected` when the server refuses, and `Unavailable` when it is lost."""

    def __init__(self, sync: Sync) -> None:
        self._sync = sync
        self._follower = sync.follower
        self.session = sync.session
        self.leased = sync.session.leased
        self.imap = sync.session.imap
        self.provider = sync.session.provider
        self.store_plan: Callable[[Tx, Job, Any], None] = jobs.start
        self._writing: tuple[int, Status] | None = None
        self._numbering: dict[int, int] = {}  # of each folder when this job first opened it

    async def start(self, job: Job, plan: object, *, durably: bool = True) -> None:
        """Stores a job's plan, before its first write to the server. It is then finished, however late."""
        if not job.started:
            await self.session.before_writing()  # A read-only mailbox refuses the job as a whole.
            await (self.leased.write_durably if durably else self.leased.write)(self.store_plan, job, plan)

    async def folder(self, role: str, *, create: bool = False) -> FolderState | None:
        """The folder with a role. With `create`, a server that has none gets one under the usual name."""
        if (folder := self.session.with_role(role)) or not create:
            return folder
        await self.create(role.title())
        return self.session.with_role(role)

    async def create(self, typed: str) -> str:
        """Makes a folder unless it exists, and returns the server's name for it."""
        await self.session.before_writing()
        name = await self.imap.create(typed)
        await self.list_folders()
        return name

    async def list_folders(self) -> None:
        """Mirrors the server's list of folders."""
        await self._sync.list_folders()

    async def catch_up(
        self, folders: Iterable[FolderState] | None = None, *, all_flags: bool = False
    ) -> None:
        """Mirrors every change on the server, in these folders or else in all."""
        if folders is None:
            await self._sync.catch_up(all_flags=all_flags)
        else:
            await self._follower.catch_up_on([each for each in folders if each.mirrored])
        self._writing, self._numbering = None, {}

    async def refill(self, folders: Iterable[FolderState]) -> None:
        """Matches the mail of folders again, if the server gave it new UIDs when it renamed them."""
        await self._sync.refill([each for each in folders if each.mirrored and each.complete])

    def is_arriving(self, folder: FolderState) -> bool:
        """Whether new mail in a folder is still to be downloaded."""
        return self._follower.is_arriving(folder)

    def refusal(self, folder: FolderState) -> str:
        """Why the server would not open a folder, which `catch_up` has then passed over, or ""."""
        return self._follower.refusal(folder)

    async def download_again(self, message_ids: Collection[int]) -> None:
        """Asks again for the text of messages that the server did not give."""
        await self._sync.download_again(await self.locate(message_ids))

    async def check(
        self, folder: FolderState, placed: Iterable[Placement], reported: Mapping[int, Fetched] | None = None
    ) -> dict[int, Marks]:
        """Mirrors the marks of placements in one folder, and returns those that still exist, by UID.

        The server is asked, unless it has just `reported` them all.
        """
        mirrored = {each.uid: each.marks for each in placed}
        if reported is None or not mirrored.keys() <= reported.keys():
            _, reported = await self.open_and_fetch(folder, mirrored, self.imap.flag_items)
        return await self._follower.check(folder, mirrored, reported)

    async def take_moved(
        self, source: FolderState, target: FolderState, placed: Collection[Placement], report: Copied
    ) -> bool:
        """Mirrors a move from the server's report. False if that falls short, and both must be looked at."""
        old = {each.uid: each for each in placed}
        new = {uid: was for (validity, uid), was in report.sources.items() if validity == target.validity}
        if not (report.left and target.mirrored and sorted(new.values()) == sorted(old)):
            return False
        self._writing = None
        return await self._follower.take_moved(source, target, {uid: old[was] for uid, was in new.items()})

    async def find(self, folder: FolderState, message_id: str) -> list[int]:
        """Asks the server, not the mirror, for the UIDs that have this Message-ID."""
        self._writing = None
        self._check_numbering(folder, await self.session.open(folder))
        return await self.imap.find(message_id)

    async def append(self, folder: FolderState, raw: bytes, flags: Iterable[str] = ()) -> int | None:
        """Adds a message to a folder, and returns its UID where the server tells it."""
        if folder.mirrored and not folder.validity:
            await self.sync(folder)
        await self.session.before_writing()
        # A replica that was frozen while it waited for the go-ahead would add a second copy.
        uid = await self.imap.append(folder.name, raw, flags, confirm=self.leased.check)
        await self.sync(folder)
        return uid

    async def remove(self, folder: FolderState, uids: Collection[int]) -> None:
        """Erases UIDs that `find` gave, and no others."""
        if uids:
            await self.open(folder)
            await self.session.before_writing()
            reported = await self.imap.remove(uids)
            placed = await self.leased.db.read(placements.of_uids, folder.id, uids)
            if reported:
                await self._follower.drop_expunged(folder, placed)
            else:
                await self.settle(folder, placed.values())

    async def sync(self, folder: FolderState) -> None:
        """Mirrors what is new in a folder."""
        self._writing = None
        if folder.mirrored:
            await self._follower.take_in(folder)

    async def open(self, folder: FolderState) -> Status:
        """Selects a folder for writing, and makes sure that the job's UIDs still mean what they did."""
        return (await self.open_and_fetch(folder, (), ""))[0]

    async def open_and_fetch(
        self, folder: FolderState, uids: Collection[int], items: str
    ) -> tuple[Status, dict[int, Fetched]]:
        """Like `open`, with a FETCH of items that include FLAGS in the same round trip."""
        if self._writing and self._writing[0] == folder.id and self.imap.selected == folder.name:
            return self._writing[1], await self.imap.fetch(uids, items)
        self._writing = None
        if folder.mirrored and folder.validity:
            self._numbering.setdefault(folder.id, folder.numbering)
        write = not self.session.config.read_only
        status, found = await self.session.open_and_fetch(folder, uids, items, write=write)
        self._check_numbering(folder, status)
        self._writing = folder.id, status
        return status, found

    async def settle(self, folder: FolderState, placed: Collection[Placement]) -> None:
        """After a move or removal, drops from the mirror those of these placements that are gone."""
        if placed:
            try:
                left = await self.check(folder, placed)
            except Renumbered:
                if self.imap.messages:
                    raise
                await self._sync.drop_renumbered(folder)  # Courier renumbers a folder that is empty.
                return
            await self._follower.drop(folder, {each.uid for each in placed} - left.keys())

    async def placed(self, message_ids: Iterable[int]) -> Placed:
        """Where the mirror has these messages. Another mailbox's are nowhere."""
        found = await self.leased.db.read_eagerly(placements.of_messages, list(message_ids))
        return {id: [p for p in own if p.folder_id in self.session.folders] for id, own in found.items()}

    async def locate(self, message_ids: Collection[int]) -> Placed:
        """Like `confirm`, but looks in every folder for messages that left theirs since the last poll."""
        return await self.confirm(message_ids, follow=True)

    async def confirm(self, message_ids: Collection[int], *, follow: bool = False) -> Placed:
        """Those of the messages' mirrored placements that the server still has, with their marks of now."""
        if len(message_ids) > MAX_MESSAGES:
            raise Invalid(f"One job takes at most {MAX_MESSAGES:,} messages. Send them in batches.")
        placed = await self.placed(message_ids) if message_ids else {}
        numbered = [each for own in placed.values() for each in own if each.uid > 0]
        found: dict[Placement, Placement] = {}
        try:
            for folder, group in self.by_folder(numbered):
                marks = await self.check(folder, group)
                found |= {each: replace(each, marks=marks[each.uid]) for each in group if each.uid in marks}
        except (Rejected, Renumbered):
            follow = True  # The folder itself has changed.
        if follow and len(found) < len(numbered):
            await self.catch_up()
            return await self.placed(message_ids)
        return {
            id: [found.get(each, each) for each in own if each in found or each.uid < 0]
            for id, own in placed.items()
        }

    def by_folder(self, placed: Iterable[Placement]) -> list[tuple[FolderState, list[Placement]]]:
        """Groups placements by their folder."""
        groups = defaultdict(list)
        for each in placed:
            groups[each.folder_id].append(each)
        return [(self.session.folders[id], group) for id, group in groups.items()]

    def _check_numbering(self, folder: FolderState, status: Status) -> None:
        """Raises `Renumbered` if the folder's UIDs have changed their meaning since this job first saw it."""
        if not (folder.mirrored or status.messages):
            return  # Courier gives an empty folder a new UIDVALIDITY at each EXAMINE.
        numbering = folder.numbering if folder.mirrored else status.validity
        if self._numbering.setdefault(folder.id, numbering) != numbering:
            raise Renumbered
