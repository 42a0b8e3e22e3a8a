"""Stores which folders hold each message and how it is flagged, and updates counts and events to match.

Every edit goes through `_rewrite`, which keeps the folders' counts, the tallies, the messages' flags and
labels, and whether they are hidden, in step with the placements.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, insert, select, update

from mailmcp.dated_ids import date_of
from mailmcp.store.changes import steps
from mailmcp.store.changes.steps import LABEL, Flagged, MessageStep, Moved
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.history import events
from mailmcp.store.history.events import Event, Kind
from mailmcp.store.mirror import tallies
from mailmcp.store.tables.mirror import folders, labels, messages, placements


class Marks(NamedTuple):
    """A placement's flags and labels, as the columns hold them."""

    flags: str
    labels: str

    @classmethod
    def of(cls, flags: Iterable[str], labels: Iterable[str]) -> "Marks":
        return cls(" ".join(sorted(flags)), "\n".join(sorted(labels)))

    @property
    def unread(self) -> bool:
        return "\\Seen" not in self.flags


@dataclass(frozen=True)
class Placement:
    folder_id: int
    uid: int
    message_id: int
    marks: Marks


@dataclass(frozen=True)
class State:
    """The flags, labels and folders of one message, from all its placements."""

    unread: bool
    flagged: bool
    answered: bool
    labels: list[str]
    folders: list[int]  # a folder that holds it twice is named twice

    @classmethod
    def of(cls, placed: Collection[Placement]) -> "State":
        flags = " ".join(each.marks.flags for each in placed)
        return cls(
            unread=any(each.marks.unread for each in placed),
            flagged="\\Flagged" in flags,
            answered="\\Answered" in flags,
            labels=sorted({label for each in placed for label in each.marks.labels.split("\n") if label}),
            folders=sorted(each.folder_id for each in placed),
        )

    @property
    def marks(self) -> set[str]:
        """Those of "read", "flagged" and the labels that are on."""
        flags = {"read": not self.unread, "flagged": self.flagged}
        return {name for name, on in flags.items() if on} | {LABEL + label for label in self.labels}

    def marks_since(self, before: "State") -> dict[str, bool]:
        """The value of each mark that differs from an earlier state."""
        now = self.marks
        return {mark: mark in now for mark in sorted(now ^ before.marks)}


Edits = dict[int, tuple[State, State]]  # by message: before and after

_P = placements.c
_ALL = select(_P.folder_id, _P.uid, _P.message_id, _P.flags, _P.labels)
_OF_MESSAGES = Prepared(_ALL.where(_P.message_id.in_(bindparam("ids", expanding=True))))
_OF_UIDS = Prepared(
    _ALL.where(_P.folder_id == bindparam("folder"), _P.uid.in_(bindparam("uids", expanding=True)))
)
_DELETE = delete(placements).where(_P.folder_id == bindparam("folder"), _P.uid == bindparam("old_uid"))
_COUNT = (
    update(folders)
    .where(folders.c.id == bindparam("folder"))
    .values(
        messages=folders.c.messages + bindparam("more"), unread=folders.c.unread + bindparam("more_unread")
    )
)
_SUMMARISE = update(messages).where(messages.c.id == bindparam("message"))
_HANDLES = Prepared(
    select(messages.c.id, messages.c.handle, messages.c.thread).where(
        messages.c.id.in_(bindparam("ids", expanding=True))
    )
)


def of_messages(tx: Tx, message_ids: Iterable[int]) -> dict[int, list[Placement]]:
    found: dict[int, list[Placement]] = {id: [] for id in message_ids}
    for batch in in_batches(found):
        for folder_id, uid, message_id, flags, names in _OF_MESSAGES.all(tx, ids=batch):
            found[message_id].append(Placement(folder_id, uid, message_id, Marks(flags, names)))
    return found


def of_uids(tx: Tx, folder_id: int, uids: Iterable[int]) -> dict[int, Placement]:
    rows = (row for batch in in_batches(uids) for row in _OF_UIDS.all(tx, folder=folder_id, uids=batch))
    return {row[1]: Placement(row[0], row[1], row[2], Marks(row[3], row[4])) for row in rows}


def window(tx: Tx, folder_id: int, below: int, limit: int) -> dict[int, Marks]:
    """The highest UIDs under `below`, highest first."""
    query = select(_P.uid, _P.flags, _P.labels).where(_P.folder_id == folder_id, _P.uid < below)
    return {
        uid: Marks(flags, names)
        for uid, flags, names in tx.execute(query.order_by(_P.uid.desc()).limit(limit))
    }


def newest_dates(tx: Tx, mailbox_id: int) -> dict[int, float]:
    """The date of the latest message in each folder that has any."""
    newest = select(func.max(_P.message_id)).where(_P.folder_id == folders.c.id).scalar_subquery()
    rows = tx.execute(select(folders.c.id, newest).where(folders.c.mailbox_id == mailbox_id))
    return {folder_id: date_of(message_id) for folder_id, message_id in rows if message_id}


def put(tx: Tx, new: Sequence[Placement], *, shared: bool, just_stored: Collection[int] = ()) -> Edits:
    """Adds or replaces placements of one folder.

    With `shared`, marks belong to the message, as on Gmail, and reach its other placements too.
    The `just_stored` messages have the flags of their first placement.
    """
    if not new:
        return {}
    folder_id = new[0].folder_id
    displaced = of_uids(tx, folder_id, [each.uid for each in new])
    ids = {each.message_id for each in (*new, *displaced.values())}
    old = of_messages(tx, ids.difference(just_stored))
    old |= {id: [] for id in just_stored}
    edited = {id: [p for p in own if p != displaced.get(p.uid)] for id, own in old.items()}
    for each in new:
        kept = [p for p in edited[each.message_id] if p.folder_id != folder_id or p.uid > 0]
        edited[each.message_id] = [*(replace(p, marks=each.marks) if shared else p for p in kept), each]
    edits = _rewrite(tx, old, edited, just_stored)
    steps.add_seen(tx, _as_steps(edits))
    return edits


def mark(tx: Tx, mailbox_id: int, folder_id: int, marks: Mapping[int, Marks], shared: bool) -> set[int]:
    """Records flags and labels by UID. Returns the UIDs that the mirror does not have."""
    known = of_uids(tx, folder_id, marks)
    new = [replace(each, marks=marks[uid]) for uid, each in known.items() if each.marks != marks[uid]]
    edits = put(tx, new, shared=shared)
    log(tx, mailbox_id, edits, {id: "flagged" for id, (before, after) in edits.items() if before != after})
    return marks.keys() - known.keys()


def drop(tx: Tx, mailbox_id: int, folder_id: int, uids: Collection[int]) -> set[int]:
    """Removes placements, and returns their messages. One that is left with none is hidden."""
    gone = set(of_uids(tx, folder_id, uids).values())
    old = of_messages(tx, {each.message_id for each in gone})
    edits = _rewrite(tx, old, {id: [p for p in own if p not in gone] for id, own in old.items()})
    log(
        tx,
        mailbox_id,
        edits,
        {id: "moved" if after.folders else "removed" for id, (_, after) in edits.items()},
    )
    return set(edits)


def log_moved(tx: Tx, mailbox_id: int, message_ids: Collection[int]) -> None:
    states = {id: State.of(own) for id, own in of_messages(tx, message_ids).items() if own}
    log(tx, mailbox_id, {id: (state, state) for id, state in states.items()}, dict.fromkeys(states, "moved"))


def log(tx: Tx, mailbox_id: int, edits: Edits, kinds: Mapping[int, Kind]) -> None:
    entries = [
        Event(kinds[id], handle, thread, folder_ids=sorted({*edits[id][0].folders, *edits[id][1].folders}))
        for batch in in_batches(sorted(kinds))
        for id, handle, thread in sorted(_HANDLES.all(tx, ids=batch))
    ]
    events.log(tx, mailbox_id, entries)


def rename_label(tx: Tx, mailbox_id: int, old: str, new: str) -> None:
    """Renames a label on all of a mailbox's mail. Gmail does that, and reports no message as changed."""
    own = select(messages.c.id).where(messages.c.mailbox_id == mailbox_id)
    named = labels.alias()
    labelled = select(named.c.message_id).where(named.c.label == old, named.c.message_id.in_(own))
    theirs = _P.message_id.in_(labelled)
    for text in tx.scalars(select(_P.labels).where(theirs).distinct()).all():
        renamed = Marks.of((), {new if each == old else each for each in text.split("\n")}).labels
        tx.execute(update(placements).where(theirs, _P.labels == text).values(labels=renamed))
    tx.execute(delete(labels).where(labels.c.label == new, labels.c.message_id.in_(labelled)))
    tx.execute(update(labels).where(labels.c.label == old, labels.c.message_id.in_(own)).values(label=new))


def invalidate(tx: Tx, folder_id: int) -> None:
    """Makes a folder's UIDs negative after a new UIDVALIDITY: still shown, but never sent to the server."""
    lowest = tx.scalar(select(func.min(_P.uid)).where(_P.folder_id == folder_id)) or 0
    valid = update(placements).where(_P.folder_id == folder_id, _P.uid > 0)
    tx.execute(valid.values(uid=min(lowest, 0) - _P.uid))


def _as_steps(edits: Edits) -> list[MessageStep]:
    """Steps for the folders that messages gained and for their changed marks. Hidden mail gets none."""
    seen: list[MessageStep] = []
    for id, (before, after) in edits.items():
        if before.folders and after.folders and before != after:
            if Counter(after.folders) - Counter(before.folders):
                seen.append(Moved(id, before.folders, after.folders))
            marks = after.marks_since(before)
            # IMAP does not report a second reading, but whoever answers or forwards a mail has read it.
            if not after.unread and (after.answered > before.answered or marks.get(LABEL + "$Forwarded")):
                marks["read"] = True
            if marks:
                seen.append(Flagged(id, marks))
    return seen


def _rewrite(
    tx: Tx,
    old: Mapping[int, list[Placement]],
    new: Mapping[int, list[Placement]],
    just_stored: Collection[int] = (),
) -> Edits:
    was = {each for own in old.values() for each in own}
    now = {each for own in new.values() for each in own}
    removed, added = was - now, sorted(now - was, key=lambda each: (each.folder_id, each.uid))
    edits = {id: (State.of(old[id]), State.of(new[id])) for id in old}
    moved = {id for id, (before, after) in edits.items() if before.folders != after.folders}
    marked = {id for id, (before, after) in edits.items() if before.unread != after.unread}
    with tallies.changing(tx, (moved | marked).difference(just_stored), contacts=bool(moved)):
        if removed:
            tx.execute(_DELETE, [{"folder": each.folder_id, "old_uid": each.uid} for each in removed])
        if added:
            tx.execute(insert(placements), [{**vars(each), **each.marks._asdict()} for each in added])
        _summarise(tx, {id: edit for id, edit in edits.items() if id not in just_stored or len(new[id]) > 1})
    tallies.add(tx, just_stored)
    _count(tx, removed, added)
    _label(tx, {id: after.labels for id, (before, after) in edits.items() if before.labels != after.labels})
    return edits


def _count(tx: Tx, removed: Iterable[Placement], added: Iterable[Placement]) -> None:
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for sign, group in ((-1, removed), (1, added)):
        for each in group:
            counts[each.folder_id]["more"] += sign
            counts[each.folder_id]["more_unread"] += sign * each.marks.unread
    if rows := [{"folder": id, **count} for id, count in counts.items() if any(count.values())]:
        tx.execute(_COUNT, rows)


def _summarise(tx: Tx, edits: Edits) -> None:
    def columns(state: State) -> dict[str, object]:
        hidden_since = None if state.folders else now
        return {
            "unread": state.unread,
            "flagged": state.flagged,
            "answered": state.answered,
            "hidden_since": hidden_since,
        }

    now = time.time()
    rows = [
        {"message": id, **columns(after)}
        for id, (before, after) in edits.items()
        if columns(before) != columns(after)
    ]
    if rows:
        tx.execute(_SUMMARISE, rows)


def _label(tx: Tx, names: Mapping[int, list[str]]) -> None:
    for batch in in_batches(names):
        tx.execute(delete(labels).where(labels.c.message_id.in_(batch)))
    if rows := [{"message_id": id, "label": label} for id, own in names.items() for label in own]:
        tx.execute(insert(labels), rows)
