"""Keeps the mirror's list of folders equal to the server's: new, renamed, deleted and left out."""

from contextlib import suppress

from mailmcp.remote import imap
from mailmcp.remote.imap.download import Downloader, identity
from mailmcp.store.mirror import messages, placements, positions
from mailmcp.worker.mirror.folder import Folder
from mailmcp.worker.mirror.intake import Intake
from mailmcp.worker.mirror.session import Session

# Gmail's Starred and Important show mail that is in other folders, and nothing can be filed in them.
VIEWS = ("flagged", "important")


def is_excluded(folder: imap.Folder, names: list[str]) -> bool:
    """A folder takes those inside it along. Not so the inbox, which on some servers holds them all."""
    inside = [name + folder.separator for name in names if folder.separator and name != "INBOX"]
    return folder.name in names or folder.name.startswith(tuple(inside))


async def relist(session: Session, intake: Intake) -> None:
    shift, mailbox_id = session.shift, session.mailbox_id
    listed = {each.name: each for each in await session.imap.list_folders() if each.role not in VIEWS}
    if not session.folders:
        stored = await shift.db.read(positions.of, mailbox_id)
        session.set_folders([Folder(**vars(position)) for position in stored])
    folders = {folder.name: folder for folder in session.folders.values()}
    if _agree(session, folders, listed):
        return

    lost = [folders.pop(name) for name in folders.keys() - listed.keys()]
    first_time = not any(folder.validity for folder in session.mirrored)
    for name, each in listed.items():
        mirrored = not is_excluded(each, session.config.exclude_folders)
        folder = folders.get(name) or (await _renamed(session, name, lost) if mirrored else None)
        if folder is None:
            added = await shift.write(positions.add, mailbox_id, name, each.role or None, mirrored)
            folder = Folder(**vars(added), newborn=not first_time)
        values: dict[str, object] = {"name": name, "role": each.role or None, "mirrored": mirrored}
        if folder.mirrored and not mirrored:
            await shift.write(positions.save, folder.id, validity=0, floor=0, on_server=0)
            await intake.clear(folder, erase=True)
            folder.validity = folder.floor = 0
        if any(getattr(folder, key) != value for key, value in values.items()):
            await shift.write(positions.redefine, mailbox_id, folder.id, **values)
            vars(folder).update(values, dirty=True)
        folders[name] = folder
    for folder in lost:
        await intake.clear(folder)
        await shift.write(positions.remove, mailbox_id, folder.id)
    session.set_folders(list(folders.values()))


def _agree(session: Session, folders: dict[str, Folder], listed: dict[str, imap.Folder]) -> bool:
    excluded = session.config.exclude_folders
    return {name: (folder.role or "", folder.mirrored) for name, folder in folders.items()} == {
        name: (each.role, not is_excluded(each, excluded)) for name, each in listed.items()
    }


async def _renamed(session: Session, name: str, lost: list[Folder]) -> Folder | None:
    """Takes from `lost` the folder that `name` used to be. Some servers give every folder one UIDVALIDITY,
    so the newest message must be the same too."""
    db = session.shift.db
    with suppress(imap.Rejected):
        validity = (await session.imap.select(name)).validity if lost else None
        for folder in lost:
            if folder.validity != validity:
                continue
            newest = await db.read(placements.window, folder.id, folder.next_uid, 5)
            placed = await db.read(placements.of_uids, folder.id, newest)
            for each in await Downloader().describe(session.imap, [uid for uid in newest if uid > 0]):
                known = await db.read(messages.known, session.mailbox_id, [identity(each)])
                if [message.id for message in known.values()] == [placed[each.uid].message_id]:
                    lost.remove(folder)
                    return folder
    return None
