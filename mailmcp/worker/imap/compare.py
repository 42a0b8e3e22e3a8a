"""Finds out how one folder on the server differs from the mirror."""

import time
from collections.abc import Collection, Mapping

from mailmcp.remote.imap import Fetched
from mailmcp.remote.imap.download import Downloader, identity
from mailmcp.store.mirror import ingest, placements
from mailmcp.store.mirror.placements import Marks
from mailmcp.store.outbox import drafts
from mailmcp.worker.imap.folder_state import DOUBTED, FolderState
from mailmcp.worker.imap.session import Session

WINDOW = 2000  # placements compared at once
CHANGED_SPAN = 20_000  # messages, roughly, asked at once for changed flags; all of them may have changed
PROBED = 5  # messages that tell one folder from another


async def look(session: Session, folder: FolderState) -> None:
    """Notes new UIDs, records the flags that CONDSTORE reports, and plans a sweep for what it cannot."""
    folder.dirty = False  # First, so that news heard from here on is not lost.
    status = await session.open(folder)
    if 0 < status.next_uid < folder.next_uid and not all(await probe(session, folder, status.next_uid)):
        # A server that is restored from a backup keeps its UIDVALIDITY, and gives UIDs out again.
        await session.save(folder, validity=DOUBTED)
        status = await session.open(folder)
    known_to, new = folder.next_uid, []
    if status.messages and status.next_uid != known_to:
        new = [uid for uid in await session.imap.uids(known_to) if uid < (status.next_uid or uid + 1)]
    folder.arrivals.update(new)
    if status.modseq and status.modseq != folder.modseq and status.messages:
        # A number that went backwards says nothing about what changed.
        since = folder.modseq if folder.modseq < status.modseq else 0
        step = known_to // (status.messages // CHANGED_SPAN + 1) + 1
        for low in range(folder.floor, known_to, step):
            await record(session, folder, await session.imap.flags(low, min(low + step, known_to) - 1, since))
    # If the arrivals are never taken in, the next connection's sweep finds them.
    next_uid = max(status.next_uid, known_to, *(uid + 1 for uid in new[-1:]))
    await session.save(folder, next_uid=next_uid, modseq=status.modseq, on_server=status.messages)
    folder.plan_sweep(status, len(new), time.monotonic())


async def sweep(session: Session, folder: FolderState) -> None:
    """Compares the next window of the folder's sweep."""
    if not (plan := folder.sweep):
        return
    window = await session.leased.db.read(placements.window, folder.id, plan.below, WINDOW)
    mirrored = {uid: marks for uid, marks in window.items() if uid > 0}
    last = len(mirrored) < WINDOW
    low = min([folder.floor, *mirrored]) if last else min(mirrored)
    if low >= plan.below:
        folder.sweep = None
        return
    if not await session.stay(folder):
        return
    present = set(await session.imap.uids(low, plan.below - 1, since=session.config.since, deleted=False))
    gone = mirrored.keys() - present - folder.gone
    folder.gone |= gone
    folder.arrivals |= {uid for uid in present - mirrored.keys() if uid >= folder.floor}
    if not folder.modseq or session.provider.hides_labels:
        found = await session.imap.fetch(present & mirrored.keys(), session.imap.flag_items)
        await record(session, folder, found, mirrored)
    plan.below, plan.missing = low, plan.missing - len(gone)
    if last or plan.missing <= 0:
        folder.sweep = None


async def check(session: Session, folder: FolderState, mirrored: Mapping[int, Marks]) -> dict[int, Marks]:
    """Asks about some placements of the open folder. Returns the marks of those that are still there."""
    found = await session.imap.fetch(mirrored.keys(), session.imap.flag_items)
    if expunged := mirrored.keys() - found.keys() - folder.gone:
        folder.gone |= expunged
        # Accounted for, so the next look need not sweep for them.
        folder.count = None if folder.count is None else folder.count - len(expunged)
    return await record(session, folder, found, mirrored)


async def probe(session: Session, folder: FolderState, below: int) -> list[bool]:
    """Whether the open folder has the same message as `folder`, at each of its last few UIDs that it has."""
    db = session.leased.db
    newest = await db.read(placements.window, folder.id, below, PROBED)
    placed = await db.read(placements.of_uids, folder.id, newest)
    described = await Downloader().describe(session.imap, [uid for uid in placed if uid > 0])
    names = {each.uid: identity(each) for each in described}
    known = await db.read(ingest.known, session.mailbox_id, list(names.values()))
    return [name in known and known[name].id == placed[uid].message_id for uid, name in names.items()]


async def record(
    session: Session, folder: FolderState, found: Mapping[int, Fetched], mirrored: Mapping[int, Marks] = {}
) -> dict[int, Marks]:
    """Stores the marks that the server reported, where they differ from those known to be `mirrored`."""
    current = {}
    for uid, message in found.items():
        if marks := session.provider.marks(folder, message):
            current[uid] = mirrored[uid] if message.flags is None and uid in mirrored else marks
        else:
            folder.gone.add(uid)
    folder.gone.difference_update(current)
    changed = [(uid, marks) for uid, marks in current.items() if marks != mirrored.get(uid)]
    for at in range(0, len(changed), WINDOW):
        batch = dict(changed[at : at + WINDOW])
        unknown = await session.leased.write(
            placements.mark, session.mailbox_id, folder.id, batch, session.provider.shares_marks
        )
        folder.arrivals |= unknown  # Someone took their \Deleted flag off again.
    return current


async def drop(session: Session, folder: FolderState, uids: Collection[int]) -> set[int]:
    """Takes placements that are gone out of the mirror, and returns their messages."""
    ordered, dropped = sorted(uids), set()
    for at in range(0, len(ordered), WINDOW):
        dropped |= await session.leased.write(
            placements.drop, session.mailbox_id, folder.id, ordered[at : at + WINDOW]
        )
    if dropped and folder.role == "drafts":
        await session.leased.write(drafts.recheck_copies, session.mailbox_id)
    folder.gone.difference_update(ordered)
    return dropped
