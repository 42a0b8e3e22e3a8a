"""Keeps the mirror's list of folders equal to the server's: new, renamed, deleted and left out."""

from contextlib import suppress
from dataclasses import replace

from mailmcp.remote import imap
from mailmcp.store.accounts import mailboxes
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import checkpoints, excluded
from mailmcp.store.mirror.excluded import Scanned
from mailmcp.store.mirror.folders import ALL_MAIL, is_excluded
from mailmcp.store.rules import folder_names
from mailmcp.worker.actions import own_renames
from mailmcp.worker.session import Session
from mailmcp.worker.sync import compare, not_mail
from mailmcp.worker.sync.excluded_scan import was_replaced
from mailmcp.worker.sync.fetch import Fetcher
from mailmcp.worker.sync.folder_state import FolderState

# Folders with these roles only show mail that is in other folders, and nothing can be filed in them.
VIEWS = ("flagged", "important")

Listed = dict[str, imap.ListedFolder]  # by name


async def relist(session: Session, fetcher: Fetcher) -> None:
    """Lists the server's folders, and mirrors every difference."""
    leased, mailbox_id = session.leased, session.mailbox_id
    every = await session.imap.list_folders()
    session.known_labels = {each.name for each in every}
    listed = {each.name: each for each in every if each.role not in VIEWS}
    if not session.folders:
        stored = await leased.db.read(checkpoints.of, mailbox_id)
        session.set_folders([FolderState(**vars(position)) for position in stored])
        names, separator = session.config.exclude_folders, listed["INBOX"].separator
        scanned = await leased.db.read(excluded.scanned, mailbox_id)
        if included := [name for name in scanned if not is_excluded(name, separator, names)]:
            await leased.write(excluded.forget, mailbox_id, included)
    await not_mail.recheck(session, listed["INBOX"].separator)
    listed = await own_renames.follow(session, listed)
    folders = {folder.name: folder for folder in session.folders.values()}
    listed = await _with_omitted(session, folders, listed)
    await _exclude_replaced(session, [name for name in listed if name not in folders], listed)
    if {name: (folder.role or "", folder.mirrored) for name, folder in folders.items()} == {
        name: (each.role, _is_mirrored(session, each)) for name, each in listed.items()
    }:
        return

    first_time = not any(folder.validity for folder in session.mirrored)
    lost = await _follow_renames(session, folders, listed)
    if renamed := {folder.id: name for name, folder in folders.items() if folder.name != name}:
        await leased.write(
            folder_names.follow_rename, mailbox_id, renamed, labels=session.provider.labels_are_folders
        )
    for name, each in listed.items():
        mirrored = _is_mirrored(session, each)
        if (folder := folders.get(name)) is None:
            added = await leased.write(checkpoints.add, mailbox_id, name, each.role or None, mirrored)
            folder = folders[name] = FolderState(**vars(added), created=not first_time)
        values: dict[str, object] = {"name": name, "role": each.role or None, "mirrored": mirrored}
        if folder.mirrored and not mirrored:
            await leased.write(checkpoints.save, folder.id, validity=0, floor=0, on_server=0)
            while await leased.write(excluded.drop_some, mailbox_id, folder.id):
                pass
            await fetcher.clear(folder, erase=True)
            folder.validity = folder.floor = 0
            folder.renumber()
        if any(getattr(folder, key) != value for key, value in values.items()):
            await leased.write(checkpoints.redefine, mailbox_id, folder.id, **values)
            vars(folder).update(values)
    for folder in lost:
        await fetcher.clear(folder)
        await leased.write(checkpoints.remove, mailbox_id, folder.id)
    session.set_folders(list(folders.values()))


async def _with_omitted(session: Session, folders: dict[str, FolderState], listed: Listed) -> Listed:
    """Adds the known folders that a listing left out, though the server still has them."""
    # Where names ignore case, a folder still answers to the spelling that it was renamed from.
    spellings = {name.casefold() for name in listed.keys() - folders.keys()}
    absent = [name for name in folders.keys() - listed.keys() if name.casefold() not in spellings]
    for name, status in (await session.imap.statuses(absent) if absent else {}).items():
        folder = folders[name]
        if status.validity and (folder.validity in (0, status.validity) or not folder.on_server):
            role = folder.role or ""
            listed = {
                key: replace(each, role="") if each.role == role else each for key, each in listed.items()
            }
            listed[name] = replace(listed["INBOX"], name=name, role=role)
    return listed


async def _exclude_replaced(session: Session, new: list[str], listed: Listed) -> None:
    """Excludes a `new` folder that is an excluded one, renamed to make room for another of its name."""
    names, separator = session.config.exclude_folders, listed["INBOX"].separator
    if not (new and names):
        return
    known = await session.leased.db.read(excluded.scanned, session.mailbox_id)
    # The owner may have excluded it while no worker ran.
    mirrored = (
        each for each in session.mirrored if each.validity and is_excluded(each.name, separator, names)
    )
    known |= {each.name: Scanned(each.validity, each.next_uid) for each in mirrored}
    statuses = await session.imap.statuses([*known.keys() & listed.keys(), *new]) if known else {}
    renamed = []
    for name, old in known.items():
        if name in statuses and was_replaced(old, statuses[name]):
            same = [each for each in new if each in statuses and statuses[each].validity == old.validity]
            # Some servers give a renamed folder a new UIDVALIDITY, and Courier an empty one at any time.
            renamed += same or (new if old.next_uid > 1 else [])
    if renamed:
        await _exclude(session, renamed)


def _is_mirrored(session: Session, folder: imap.ListedFolder) -> bool:
    names = session.config.exclude_folders
    if folder.name in session.not_mail and not folder.role:
        return False
    if names and folder.role == ALL_MAIL and not session.provider.filters_all_mail:
        return False
    return not is_excluded(folder.name, folder.separator, names)


async def _follow_renames(
    session: Session, folders: dict[str, FolderState], listed: Listed
) -> list[FolderState]:
    """Renames the keys of `folders` as the server has. Takes out and returns the folders that are gone."""
    lost = [folders.pop(name) for name in folders.keys() - listed.keys()]
    separator, names = listed["INBOX"].separator, session.config.exclude_folders
    private = [folder for folder in lost if is_excluded(folder.name, separator, names)]
    lost = [folder for folder in lost if folder not in private]
    roles = {folder.role for folder in lost}
    unexplained = []
    for name, each in listed.items():
        if name in folders or not _is_mirrored(session, each):
            continue
        if folder := await _former(session, name, lost):
            lost.remove(folder)
            folders[name] = folder
        elif each.role not in roles:
            unexplained.append(name)
    if private and unexplained:
        # Nothing is known of a folder that is left out, so any new one may be it under another name.
        await _exclude(session, unexplained)
    return lost + private


async def _former(session: Session, name: str, lost: list[FolderState]) -> FolderState | None:
    """Finds the folder that was renamed to `name`, by its mail: some servers give all one UIDVALIDITY.

    A folder with no mail is known by its UIDVALIDITY, if no other folder has the same.
    """
    with suppress(imap.Rejected):
        validity = (await session.imap.select(name)).validity if lost else None
        alike = [each for each in session.folders.values() if each.validity == validity]
        for folder in (each for each in lost if each in alike):
            same_mail = await compare.probe(session, folder, folder.next_uid)
            if any(same_mail) or (not same_mail and len(alike) == 1):
                return folder
    return None


async def _exclude(session: Session, names: list[str]) -> None:
    def save(tx: Tx) -> list[str]:
        latest = mailboxes.get(tx, session.mailbox_id, lock=True)
        assert latest
        more = list(dict.fromkeys([*latest.config.exclude_folders, *names]))
        mailboxes.edit(tx, latest.id, latest.config.model_copy(update={"exclude_folders": more}))
        return more

    session.set_excluded(await session.leased.write(save))
