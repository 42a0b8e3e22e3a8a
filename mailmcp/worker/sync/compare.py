"""Compares one folder on the server with the mirror.

Changed flags are stored at once. Messages that came or went are returned as `Findings`, for follow.py.
"""

from collections.abc import Mapping

from mailmcp.remote.imap import Fetched, Rejected, Status
from mailmcp.remote.imap.download import Downloader, identity
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import checkpoints, ingest, placements
from mailmcp.store.mirror.placements import Marks, Placement
from mailmcp.worker.session import Session
from mailmcp.worker.sync.folder_state import DOUBTED, FolderState
from mailmcp.worker.sync.pending import Findings

WINDOW = 2000  # placements compared at once
CHANGED_SPAN = 20_000  # messages, roughly, asked at once for changed flags; all of them may have changed
PROBED = 5  # messages that tell one folder from another


async def inspect(session: Session, folder: FolderState) -> tuple[Status, int, Findings]:
    """Opens a folder, and finds its new UIDs and the flags that CONDSTORE reports.

    Returns its counters and the number of new UIDs too.
    """
    status = await session.open(folder)
    if await _gives_uids_again(session, folder, status):
        await session.save(folder, validity=DOUBTED)
        status = await session.open(folder)
    known_to, new = folder.next_uid, []
    if status.messages and status.next_uid != known_to:
        new = [uid for uid in await session.imap.uids(known_to) if uid < (status.next_uid or uid + 1)]
    findings = Findings(new=set(new))
    if status.modseq and status.modseq != folder.modseq and status.messages:
        # A number that went backwards says nothing about what changed.
        since = folder.modseq if folder.modseq < status.modseq else 0
        step = known_to // (status.messages // CHANGED_SPAN + 1) + 1
        for low in range(folder.floor, known_to, step):
            found = await session.imap.flags(low, min(low + step, known_to) - 1, since)
            await _store_marks(session, folder, found, {}, findings)
    # If the new mail is never downloaded, the next connection's sweep finds it.
    next_uid = max(status.next_uid, known_to, *(uid + 1 for uid in new[-1:]))
    await session.save(folder, next_uid=next_uid, modseq=status.modseq, on_server=status.messages)
    return status, len(new), findings


async def _gives_uids_again(session: Session, folder: FolderState, status: Status) -> bool:
    """Whether mirrored UIDs name other mail under the same UIDVALIDITY, as after a server's restore."""
    first, folder.inspected = not folder.inspected, True
    if 0 < status.next_uid < folder.next_uid:
        return not all(await probe(session, folder, status.next_uid))
    now = status.next_uid, status.modseq, status.messages
    if not first or now == (folder.next_uid, folder.modseq, folder.on_server):
        return False
    # Its UIDs may have caught up while we were away. A header that was only rewritten keeps its Message-ID.
    known = await session.leased.db.read(ingest.newest_message_ids, folder.id, PROBED)
    try:
        found = await session.imap.fetch(known, "BODY.PEEK[HEADER]")
    except Rejected:
        return False  # One message that cannot be read must not close its folder.
    headers = {uid: found[uid].sections.get("HEADER") for uid in known.keys() & found.keys()}
    other = any(header and known[uid].encode() not in header for uid, header in headers.items())
    return other and not all(await probe(session, folder, folder.next_uid))


async def sweep(session: Session, folder: FolderState, below: int) -> tuple[Findings, int]:
    """Compares the window of UIDs under `below`. Returns its lowest UID too, or 0 if it was the last."""
    window = await session.leased.db.read(placements.window, folder.id, below, WINDOW)
    mirrored = {uid: marks for uid, marks in window.items() if uid > 0}
    last = len(mirrored) < WINDOW
    low = min([folder.floor, *mirrored]) if last else min(mirrored)
    if low >= below or not await session.stay(folder):
        return Findings(), 0
    present = set(await session.imap.uids(low, below - 1, since=session.config.since, deleted=False))
    findings = Findings(
        new={uid for uid in present - mirrored.keys() - folder.withheld if uid >= folder.floor}
    )
    first_visible = await session.first_visible()
    findings.expunged = {uid for uid in mirrored.keys() - present if uid >= first_visible}
    if first_visible and last:
        oldest = min(mirrored, default=below)
        findings.older = {uid for uid in findings.new if uid < oldest}
        findings.new -= findings.older
    if not folder.modseq or session.provider.hides_labels:
        found = await session.imap.fetch(present & mirrored.keys(), session.imap.flag_items)
        await _store_marks(session, folder, found, mirrored, findings)
    return findings, 0 if last or low < first_visible else low


async def check(
    session: Session, folder: FolderState, mirrored: Mapping[int, Marks], found: Mapping[int, Fetched]
) -> tuple[dict[int, Marks], Findings]:
    """Compares placements with the open folder's report. Returns the marks of those left, and findings."""
    missing = mirrored.keys() - found.keys()
    first_visible = await session.first_visible() if missing else 0
    findings = Findings(expunged={uid for uid in missing if uid >= first_visible})
    out_of_view = {uid: mirrored[uid] for uid in missing - findings.expunged}
    return out_of_view | await _store_marks(session, folder, found, mirrored, findings), findings


async def take_moved(session: Session, folder: FolderState, moved: Mapping[int, Placement]) -> bool:
    """Mirrors mail that we have moved to a folder, given by its new UID, without reading its headers.

    Does nothing and returns False unless these are the folder's next UIDs, and hold mail of the same sizes.
    """
    first, numbering, db = folder.next_uid, folder.numbering, session.leased.db
    if not moved or moved.keys() != set(range(first, first + len(moved))):
        return False
    _, found = await session.open_and_fetch(folder, moved, f"{session.imap.flag_items} RFC822.SIZE")
    source = next(iter(moved.values())).folder_id
    sizes = await db.read(ingest.sizes, source, [each.uid for each in moved.values()])
    new = [
        Placement(folder.id, uid, old.message_id, marks)
        for uid, old in moved.items()
        if uid in found
        and found[uid].size == sizes.get(old.uid)
        and (marks := session.provider.marks(folder, found[uid]))
    ]
    if folder.numbering != numbering or len(new) < len(moved):
        return False
    values = {"next_uid": first + len(new), "on_server": session.imap.messages}

    def write(tx: Tx) -> None:
        placements.put(tx, new, shared=session.provider.shares_marks)
        checkpoints.save(tx, folder.id, **values)

    await session.leased.write(write)
    vars(folder).update(values)
    return True


async def probe(session: Session, folder: FolderState, below: int) -> list[bool]:
    """For each of the last few mirrored UIDs under `below`, whether the open folder has the same mail.

    UIDs that the open folder lacks are left out.
    """
    db = session.leased.db
    newest = await db.read(placements.window, folder.id, below, PROBED)
    mirrored = await db.read(ingest.identities, folder.id, newest)
    described = await Downloader().describe(session.imap, [uid for uid in mirrored if uid > 0])
    sizes = await db.read(ingest.sizes, folder.id, newest)
    return [identity(each, sizes.get(each.uid)) == mirrored[each.uid] for each in described]


async def _store_marks(
    session: Session,
    folder: FolderState,
    found: Mapping[int, Fetched],
    mirrored: Mapping[int, Marks],
    findings: Findings,
) -> dict[int, Marks]:
    """Stores the reported marks that differ from those `mirrored`, adds to `findings`, and returns all."""
    current = {}
    for uid, message in found.items():
        if marks := session.provider.marks(folder, message):
            current[uid] = mirrored[uid] if message.flags is None and uid in mirrored else marks
        else:
            findings.left_out.add(uid)
    findings.present.update(current)
    changed = [(uid, marks) for uid, marks in current.items() if marks != mirrored.get(uid)]
    for at in range(0, len(changed), WINDOW):
        batch = dict(changed[at : at + WINDOW])
        # A UID that the mirror lacks has had its \Deleted flag taken off again.
        findings.new |= await session.leased.write(
            placements.mark, session.mailbox_id, folder.id, batch, session.provider.shares_marks
        )
    return current
