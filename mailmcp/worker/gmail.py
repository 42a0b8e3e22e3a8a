"""Every way in which the worker treats Gmail differently. The syntax of its extensions is in remote/imap.

Gmail keeps one copy of each message, in All Mail, and its other folders are views of labels. So it has no
archive folder: archiving takes the inbox label off, and the message stays in All Mail and under its labels.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from mailmcp.errors import Invalid
from mailmcp.remote.imap import Connection, Fetched, Status
from mailmcp.store.mirror.folders import ALL_MAIL, IMPORTANT, Folder, is_excluded
from mailmcp.store.mirror.placements import Marks, Placement
from mailmcp.worker.actions.layout import Layout, Steps
from mailmcp.worker.provider import Provider, marks_of
from mailmcp.worker.sync.folder_state import FolderState

# Gmail locks an account out at 2,500 MB a day. The rest is for new mail and the owner's other programs.
DAILY_BYTES = 2_000_000_000
LABEL_OF_ROLE = {"inbox": "\\Inbox", "sent": "\\Sent", "drafts": "\\Draft"}
RESERVED_LABELS = ("inbox", "sent", "draft", "drafts", "spam", "trash", "bin", "starred", "important")
# A message in a folder with one of these roles is in no other.
EXCLUSIVE = ("trash", "junk")


def provider_of(imap: Connection) -> Provider:
    return Gmail(imap) if imap.gmail else Provider(imap)


def are_gmails(folders: Iterable[Folder]) -> bool:
    """Whether a mailbox is at Gmail, for code that has its folders and no connection."""
    return any(each.role and each.name.startswith(("[Gmail]/", "[Google Mail]/")) for each in folders)


def is_gmails_own(label: str, folders: Iterable[Folder | FolderState]) -> bool:
    """Whether a label is one that Gmail itself files mail by."""
    loose = label.casefold()
    has_role = any(each.role and each.name.casefold() == loose for each in folders)
    return has_role or label.startswith("\\") or loose.removeprefix("[gmail]/") in RESERVED_LABELS


class Gmail(Provider):
    shares_marks = True
    labels_are_folders = True
    filters_all_mail = True  # It names each message's labels.
    erases_only_from_trash = True  # Elsewhere, expunging takes a label off. Geary erases drafts this way too.

    _excluded_labels: frozenset[str] = frozenset()

    def set_folders(self, folders: dict[int, FolderState]) -> None:
        super().set_folders(folders)
        self._excluded_labels = frozenset(
            LABEL_OF_ROLE.get(each.role or "", each.name) for each in folders.values() if not each.mirrored
        )

    @property
    def daily_bytes(self) -> float:
        return DAILY_BYTES

    @property
    def hides_labels(self) -> bool:
        return bool(self._excluded_labels)

    def marks(self, folder: FolderState, message: Fetched) -> Marks | None:
        labels = message.labels or frozenset()
        if labels & self._excluded_labels:
            return None
        # Gmail leaves out the label of the open folder.
        return marks_of(message, labels if folder.role else labels | {folder.name})

    def counters(self, folder: FolderState, status: Status) -> Status:
        # HIGHESTMODSEQ is one number for the whole account, and All Mail reports every change of flags.
        return status if folder.role or self.hides_labels else replace(status, modseq=0)

    def unfilled_archive(self) -> FolderState | None:
        # Archived mail is only in All Mail, which the backfill may not reach for days.
        everything = (each for each in self.folders.values() if each.role == ALL_MAIL and each.mirrored)
        return next((each for each in everything if not each.complete), None)

    def hidden_mail(self) -> str:
        if any(each.role == ALL_MAIL for each in self.folders.values()):
            return ""
        return (
            "Gmail hides All Mail, so archived mail is not mirrored and nothing can be archived. "
            "In Gmail's settings, under Labels, turn on “Show in IMAP” for All Mail."
        )

    def layout(self) -> Layout:
        return GmailLayout(super().layout().roles)

    def checked_labels(self, labels: list[str]) -> list[str]:
        folders = {folder.name.casefold(): folder for folder in self.folders.values()}
        for label in labels:
            # Gmail files mail by its own labels, which must go through move_messages and its limits.
            if is_gmails_own(label, folders.values()):
                raise Invalid(
                    f"{label} is one of Gmail's own labels.", agent="Call move_messages to file mail there."
                )
            named = folders.get(label.casefold())
            if (named and not named.mirrored) or is_excluded(label, "/", list(self._excluded_labels)):
                raise Invalid(f"The label {label} cannot be used. Choose another.")
        return [folders[label.casefold()].name if label.casefold() in folders else label for label in labels]

    def keeps_labels(self, status: Status) -> bool:
        return True

    def to_flag(self, placed: list[Placement]) -> list[Placement]:
        # One placement speaks for all. A label does not come off in its own folder, so All Mail is best.
        def preference(placement: Placement) -> tuple[bool, bool]:
            role = self.folders[placement.folder_id].role
            return role == ALL_MAIL, bool(role)

        return [max(placed, key=preference)]

    async def store(
        self, placed: Mapping[int, Placement], flags: list[str], labels: list[str], *, add: bool
    ) -> dict[int, Fetched]:
        reported = await self.imap.store(placed, flags, add=add) if flags else {}
        if labels:
            await self.imap.label(placed, labels, add=add)
            return {}
        # A report of flags lacks the labels, which the job has read just before.
        return {uid: replace(each, labels=_labels_of(placed[uid].marks)) for uid, each in reported.items()}


def _labels_of(marks: Marks) -> frozenset[str]:
    return frozenset(filter(None, marks.labels.split("\n"))) | {IMPORTANT}.intersection(marks.flags.split())


class GmailLayout(Layout):
    automatic = (ALL_MAIL, "sent", "drafts")
    leaves_copies = False

    def accepts(self, to: int) -> bool:
        return True  # All Mail is the archive.

    def after_move(
        self, now: Sequence[int], to: int, source: int | None, within: Collection[int] | None
    ) -> list[int]:
        if self.roles[to] in EXCLUSIVE:
            return [to]
        filed = self.filed(now)
        if source is not None:
            staying = [id for id in filed if id != source]
        else:
            staying = [id for id in filed if self.roles[id] not in ("inbox", *EXCLUSIVE)]  # Labels stay.
        return staying if to in staying else [*staying, to]

    def steps(self, placed: Sequence[Placement], wanted: Sequence[int]) -> Steps:
        surplus, targets = self.difference(placed, self.filed(wanted))
        if targets and self.roles[targets[0]] in EXCLUSIVE:
            return [(min(placed, key=self._order_of_leaving), targets[0])], []
        targets = [id for id in targets if self.roles[id] not in self.automatic]
        # Moving to All Mail takes a label off.
        destinations = targets + self._all_mail() * len(surplus)
        return list(zip(surplus, destinations, strict=False)), targets[len(surplus) :]

    def may_vanish(self, moved: list[Placement], placed: Mapping[int, list[Placement]]) -> list[Placement]:
        # A move to the trash also takes a message out of folders that it was not moved from.
        return [each for id in {each.message_id for each in moved} for each in placed[id]]

    def side_effects(self) -> list[int]:
        return self._all_mail()  # Mail that leaves the trash is back in it.

    def _order_of_leaving(self, placement: Placement) -> tuple[bool, bool, bool]:
        """The sort key that picks the placement from which a message is moved to trash or junk.

        That move takes off the label that it starts from, and the owner's own labels should stay.
        """
        role = self.roles[placement.folder_id]
        return role != "inbox", placement.folder_id not in self.snooze_folders, role != ALL_MAIL

    def _all_mail(self) -> list[int]:
        return [id for id, role in self.roles.items() if role == ALL_MAIL]
