"""The working connection, with the folders that it mirrors and the batches that it is storing."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Collection, Coroutine
from dataclasses import replace

from mailmcp.errors import Refused
from mailmcp.remote.imap import Connection, Fetched, Status
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import checkpoints, placements
from mailmcp.worker.gmail import provider_of
from mailmcp.worker.leased_mailbox import LeasedMailbox
from mailmcp.worker.sync.folder_state import FolderState

# A new or emptied folder with no more mail than this is taken in as new mail; a larger one is backfilled.
NEWS_MESSAGES = 1000


class Session:
    def __init__(self, leased: LeasedMailbox, imap: Connection) -> None:
        self.leased = leased
        self.imap = imap
        self.provider = provider_of(imap)
        self.mailbox_id = leased.mailbox.id
        self.config = leased.mailbox.config
        self.folders: dict[int, FolderState] = {}  # the excluded ones too
        self.mirrored: list[FolderState] = []  # in the order in which they are worked on
        # The messages that we have just moved or copied, by their new folder, UIDVALIDITY and UID.
        self.copies: dict[tuple[int, int, int], int] = {}
        self.known_labels: set[str] = set()  # as of the last listing of folders
        self.not_mail: set[str] = set()  # the names of folders that hold other things; see sync/not_mail.py
        self.not_mail_checked = -math.inf
        self.caught_up_for = 0  # the newest job when the last look for answers began
        self._storing: deque[asyncio.Task[None]] = deque()

    def start_storing(self, work: Callable[[asyncio.Task[None] | None], Coroutine[None, None, None]]) -> None:
        """Stores a batch in the background by `work`, which is given the previous task to wait for."""
        self._storing.append(asyncio.create_task(work(self._storing[-1] if self._storing else None)))

    async def drain(self, keep: int = 0) -> None:
        """Waits until downloaded batches are stored. Whatever else reads the mirror must come after."""
        while len(self._storing) > keep:
            await self._storing[0]
            self._storing.popleft()

    async def close(self) -> None:
        self.imap.close()
        for task in self._storing:
            task.cancel()
        await asyncio.gather(*self._storing, return_exceptions=True)

    def set_folders(self, folders: list[FolderState]) -> None:
        self.folders = {folder.id: folder for folder in folders}
        self.mirrored = sorted((folder for folder in folders if folder.mirrored), key=lambda each: each.rank)
        self.provider.set_folders(self.folders)

    def set_excluded(self, names: list[str]) -> None:
        """Applies the stored list of excluded folders, without waiting for the worker's restart."""
        self.config = self.config.model_copy(update={"exclude_folders": names})
        self.leased.mailbox = replace(self.leased.mailbox, config=self.config)

    def with_role(self, role: str) -> FolderState | None:
        return next((folder for folder in self.folders.values() if folder.role == role), None)

    async def open(self, folder: FolderState, *, write: bool = False) -> Status:
        """Selects a folder. If its UIDs no longer mean what they did, its sync starts over."""
        return await self._opened(folder, await self.imap.select(folder.name, write=write))

    async def open_and_fetch(
        self, folder: FolderState, uids: Collection[int], items: str, *, write: bool = False
    ) -> tuple[Status, dict[int, Fetched]]:
        """Like `open`, with a FETCH in the same round trip. That is void if the folder is renumbered."""
        status, found = await self.imap.select_and_fetch(folder.name, uids, items, write=write)
        return await self._opened(folder, status), found

    async def _opened(self, folder: FolderState, status: Status) -> Status:
        if folder.mirrored and (folder.validity, folder.since) != (status.validity or 1, self.config.since):
            await self._start_over(folder, status)
        if folder.mirrored and not folder.on_server:
            await self.save(folder, on_server=status.messages)  # for `_was_empty`
        return status

    async def stay(self, folder: FolderState) -> bool:
        """Opens a folder unless it is open. Returns False if its UIDVALIDITY has changed."""
        before = folder.numbering
        if self.imap.selected != folder.name:
            await self.open(folder)
        return folder.numbering == before

    async def first_visible(self) -> int:
        """The lowest UID of the open folder, if the provider may be hiding older mail. Otherwise 0."""
        return await self.imap.lowest_uid() if self.imap.messages >= self.provider.view_limit else 0

    async def before_writing(self) -> None:
        """Raises unless this worker may change the server now."""
        if self.config.read_only:
            raise Refused(
                "This mailbox is connected read-only.",
                owner="That can be changed on its page.",
                shell="`mailmcp mailbox set` can change that.",
            )
        await self.leased.check()

    async def save(self, folder: FolderState, **values: int) -> None:
        """Stores these fields of a folder's checkpoint."""
        if changed := {name: value for name, value in values.items() if getattr(folder, name) != value}:
            await self.leased.write(checkpoints.save, folder.id, **changed)
            vars(folder).update(changed)

    async def _start_over(self, folder: FolderState, status: Status) -> None:
        """Resets the checkpoint of a folder that has a new UIDVALIDITY, or a new cut-off date."""
        await self.drain()
        validity = status.validity or 1
        renumbered = validity != folder.validity
        # Courier gives an empty folder a new UIDVALIDITY at each EXAMINE.
        if renumbered and await self._was_empty(folder) and status.messages <= NEWS_MESSAGES:
            await self.save(folder, validity=validity, next_uid=1, modseq=status.modseq)
            return
        all_new = not folder.on_server if folder.validity else folder.created
        if not renumbered:
            next_uid = folder.next_uid
        elif not status.messages or (all_new and status.messages <= NEWS_MESSAGES):
            next_uid = 1
        else:
            next_uid = status.next_uid or max(await self.imap.uids(), default=0) + 1
        values = {"validity": validity, "next_uid": next_uid, "floor": next_uid, "since": self.config.since}
        values |= {"modseq": status.modseq if renumbered else folder.modseq, "on_server": status.messages}
        if renumbered and folder.validity:
            values["floor"] = max(next_uid, 2)  # The backfill's last step drops the old placements.

        def write(tx: Tx) -> None:
            if renumbered:
                placements.invalidate(tx, folder.id)
            checkpoints.save(tx, folder.id, **values)

        await self.leased.write(write)
        vars(folder).update(values)
        if renumbered:
            folder.renumber()

    async def _was_empty(self, folder: FolderState) -> bool:
        """Whether a folder held nothing when last seen, so that nobody can have kept a UID of it."""
        if folder.on_server or not folder.complete or folder.since != self.config.since:
            return False
        return not await self.leased.db.read(placements.window, folder.id, 2**62, 1)
