"""Mirrors the folder renames that our own jobs make, and updates exclusions, grants and rules to match.

Every listing comes through here, also the first after a crash, before the job runs again. So a rename is
known from its job's plan and need not be guessed, even if the folder is empty or has a new UIDVALIDITY.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mailmcp.remote.imap import ListedFolder
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth import folder_limits
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import checkpoints, folders, placements
from mailmcp.store.mirror.folders import is_excluded, is_within
from mailmcp.store.rules import folder_names
from mailmcp.store.worker import jobs
from mailmcp.store.worker.jobs import Job
from mailmcp.store.worker.work import DeleteFolder, Json, RenameFolder
from mailmcp.worker.session import Session
from mailmcp.worker.sync.folder_state import FolderState


@dataclass(frozen=True)
class Renaming:
    """The plan of a job that renames a folder."""

    names: list[tuple[int, str, str]]  # the id, old name and new name of it and each subfolder
    separator: str
    subscribed: list[str]
    has_followed: bool = False  # whether the settings have been rewritten
    followed: Json | None = None  # what an undo needs to put those settings back


@dataclass(frozen=True)
class Deletion:
    """The plan of a job that deletes a folder."""

    aside: str  # the name that it gets first
    separator: str
    subscribed: bool


async def follow(session: Session, listed: dict[str, ListedFolder]) -> dict[str, ListedFolder]:
    """Renames the session's folders as our jobs have. Returns the listing without folders being deleted."""
    for job in await session.leased.db.read_eagerly(
        jobs.under_way, session.mailbox_id, RenameFolder, DeleteFolder
    ):
        if isinstance(job.work, RenameFolder):
            await _follow(session, job, listed)
        else:
            plan = job.plan_as(Deletion)
            listed = {
                key: each for key, each in listed.items() if not is_within(key, plan.aside, plan.separator)
            }
    return listed


async def _follow(session: Session, job: Job, listed: dict[str, ListedFolder]) -> None:
    taken, names = {each.name for each in session.folders.values()}, {}
    for id, old, new in job.plan_as(Renaming).names:
        folder = session.folders.get(id)
        if not (folder and folder.name == old and new in listed and new not in taken):
            continue
        if old not in listed or await _was_replaced(session, folder):
            names[id] = new
    if not names:
        return
    await session.drain()
    labels = session.provider.labels_are_folders
    session.set_excluded(await session.leased.write(_store, session.mailbox_id, job.id, names, labels))
    for id, name in names.items():
        session.folders[id].name = name
    session.set_folders(list(session.folders.values()))


async def _was_replaced(session: Session, folder: FolderState) -> bool:
    """Whether the folder of this name is a new one, as a delivery makes once the old one is renamed."""
    status = (await session.imap.statuses([folder.name])).get(folder.name)
    return status is None or status.validity != folder.validity


def _store(tx: Tx, mailbox_id: int, job_id: int, names: Mapping[int, str], labels: bool) -> list[str]:
    """Stores new names. Returns those of the excluded folders."""
    mailbox, job = mailboxes.get(tx, mailbox_id, lock=True), jobs.get(tx, job_id)
    assert mailbox and job and isinstance(job.work, RenameFolder)
    # Some servers leave subfolders behind, which the job then renames. The first time counts for all.
    if not (plan := job.plan_as(Renaming)).has_followed:
        followed = _follow_settings(tx, mailbox, job.work, plan, labels)
        jobs.start(tx, job, replace(plan, has_followed=True, followed=followed))
    old = {each.id: each.name for each in folders.of(tx, [mailbox_id])}
    for id, name in names.items():
        if labels:
            placements.rename_label(tx, mailbox_id, old[id], name)
        checkpoints.redefine(tx, mailbox_id, id, name=name)
    return (mailboxes.get(tx, mailbox_id) or mailbox).config.exclude_folders


def _follow_settings(
    tx: Tx, mailbox: Mailbox, work: RenameFolder, plan: Renaming, labels: bool
) -> Json | None:
    """Rewrites exclusions, grants and rules. Returns what an undo needs to put them back."""
    undoing = work.undoing or {}
    before = mailbox.config.exclude_folders
    earlier, expected = undoing.get("excluded", (None, None))
    after = _excluded_after(earlier if expected == before else before, before, plan)
    if after != before:
        mailboxes.edit(tx, mailbox.id, mailbox.config.model_copy(update={"exclude_folders": after}))
    if not work.follow:
        return None
    names = {id: new for id, _, new in plan.names}
    folder_names.follow_rename(tx, mailbox.id, names, labels=labels)
    edits = folder_limits.follow(tx, mailbox.id, names, undoing.get("grants", {}))
    return {"grants": edits, "excluded": [before, after]}


def _excluded_after(start: list[str], before: list[str], plan: Renaming) -> list[str]:
    """`start`, with the new name of each folder that `before` excludes.

    The old name stays, since a filter on the server may go on filing private mail under it.
    """
    separator, after = plan.separator, list(start)
    for _, old, new in plan.names:
        if is_excluded(old, separator, before) and not is_excluded(new, separator, after):
            after.append(new)
    return after
