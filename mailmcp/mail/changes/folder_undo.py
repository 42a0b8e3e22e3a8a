"""Works out the jobs that take back the making, renaming and deleting of folders. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mailmcp.mail.changes.batches import Batch
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.changes.steps import FolderStep
from mailmcp.store.mirror import folders
from mailmcp.store.mirror.folders import Folder, is_within
from mailmcp.store.worker.work import DeleteFolder, Json, RenameFolder, RestoreFolder

CHANGED_SINCE = "This folder was renamed or deleted since, and stays as it is."


class FolderUndo:
    """The jobs for one mailbox: `first` run before mail is moved back, and `last` after.

    `gains` counts the messages that the same undo brings to each folder, less those that it takes out.
    `ruled` has the folders that rules use.

    A folder that is to be deleted may have a name that is needed earlier. It is renamed out of the way then.
    """

    def __init__(
        self,
        mailbox: Mailbox,
        every: Collection[Folder],
        steps: Sequence[FolderStep],
        gains: Mapping[int, int],
        ruled: Collection[int],
    ) -> None:
        self.first: list[Batch] = []
        self.last: list[Batch] = []
        self.stays: list[tuple[FolderStep, str]] = []  # each with the reason
        self._mailbox, self._gains, self._ruled = mailbox, gains, ruled
        self._folders = {each.id: each for each in every}  # as they will be after `first`
        self._made: dict[int, FolderStep] = {}  # the folders to delete
        original = {step.folder_id: step.before for step in reversed(steps)}
        for step in reversed(steps):
            now = self._name(step.folder_id)
            if step.after is None:
                self._make_again(step)
            elif now != step.after:
                if now != original[step.folder_id]:
                    self.stays.append((step, CHANGED_SINCE))
            elif step.before is None:
                self._made[step.folder_id] = step
            elif self._make_room(step, step.before):
                self._rename(step, step.folder_id, step.before, step.followed)
            else:
                self.stays.append((step, f"Another folder now has its earlier name, {step.before}."))
        # Where labels are folders: each one's name after the `first` jobs, by its name now.
        self.labels = {
            each.name: self._folders[each.id].name for each in every if any(s.labels for s in steps)
        }
        for id in sorted(self._made, key=lambda id: self._folders[id].name, reverse=True):
            self._delete(self._made[id])

    def _name(self, folder_id: int) -> str | None:
        return self._folders[folder_id].name if folder_id in self._folders else None

    def _make_again(self, step: FolderStep) -> None:
        id, name = step.folder_id, step.before or ""
        if id in self._folders and id not in self._made:
            return
        if self._name(id) == name:
            del self._made[id]
            return
        if any(each.name == name for each in self._folders.values()) and not self._make_room(step, name):
            return  # It was empty, so another folder of its name will do.
        if self._made.pop(id, None):
            self._rename(step, id, name, None)
        else:
            self._folders[id] = Folder(id, self._mailbox.id, name, None, True, 0, 0, 0)
            restore = RestoreFolder(folder=id, name=name, subscribe=step.subscribed)
            self.first.append(Batch(self._mailbox, restore))

    def _make_room(self, step: FolderStep, name: str) -> bool:
        """Frees a name, and returns True, if only folders that this undo deletes are in the way."""
        in_the_way = [
            each
            for each in self._folders.values()
            if is_within(each.name.casefold(), name.casefold(), step.separator)
            and not (step.after and is_within(each.name, step.after, step.separator))
        ]
        if any(each.id not in self._made or self._reason_to_keep(each) for each in in_the_way):
            return False
        for each in sorted(in_the_way, key=lambda each: each.name, reverse=True):
            self._rename(step, each.id, f"{name}-replaced-{each.id}", None)
        return True

    def _rename(self, step: FolderStep, folder_id: int, to: str, followed: Json | None) -> None:
        old, discarded = self._folders[folder_id].name, folders.emptied(self._folders.values())
        for id, each in self._folders.items():
            if is_within(each.name, old, step.separator):
                self._folders[id] = replace(each, name=to + each.name[len(old) :])
        rename = RenameFolder(
            folder=folder_id, name=old, to=to, undo=True, undoing=followed, follow=followed is not None
        )
        trashed = sum(
            self._folders[id].messages for id in folders.emptied(self._folders.values()) - discarded
        )
        self.first.append(Batch(self._mailbox, rename, trashed))

    def _delete(self, step: FolderStep) -> None:
        folder = self._folders.pop(step.folder_id)
        inside = any(is_within(each.name, folder.name, step.separator) for each in self._folders.values())
        if reason := self._reason_to_keep(folder) or (inside and "It has a subfolder that stays."):
            self._folders[folder.id] = folder
            self.stays.append((step, reason))
        else:
            self.last.append(
                Batch(self._mailbox, DeleteFolder(folder=folder.id, name=folder.name, undo=True))
            )

    def _reason_to_keep(self, folder: Folder) -> str:
        if folder.role:
            return f"Mail programs rely on it as the {folder.role} folder."
        if folder.messages + self._gains.get(folder.id, 0) > 0:
            return "It holds mail that stays."
        return "A rule that stays uses it." if folder.id in self._ruled else ""
