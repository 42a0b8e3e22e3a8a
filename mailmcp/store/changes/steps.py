"""The steps of changes: what was done to one message, folder or rule. Their ids are in the order of time.

Once a message has steps, what a mail program does to it is stored as a step too, without a `change_id`.
So an undo can tell who came last.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from sqlalchemy import ColumnElement, bindparam, delete, insert, select

from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.tables.changes import steps

# A mark is "read", "flagged", or this and a label.
LABEL = "label "


@dataclass(kw_only=True)
class Step:
    kind: ClassVar[str]

    # The row's own columns, which storing a step sets.
    id: int = 0
    change_id: int | None = None
    mailbox_id: int = 0
    at: float = 0

    @property
    def touches(self) -> set[Any]:
        """What it changed of its message, folder or rule. Two steps that share none of this are unrelated."""
        return {self.kind}


@dataclass
class MessageStep(Step):
    message_id: int


@dataclass
class Flagged(MessageStep):
    kind = "flagged"
    marks: dict[str, bool]  # the new value of each mark that changed

    @property
    def touches(self) -> set[Any]:
        return set(self.marks)


@dataclass
class Moved(MessageStep):
    kind = "moved"
    before: list[int]  # folders; one that holds the message twice is named twice
    after: list[int]
    names: dict[str, str] = field(default_factory=dict)  # what those were called then, by id

    @property
    def touches(self) -> set[Any]:
        before, after = Counter(self.before), Counter(self.after)
        return set((before - after) + (after - before) or after)


@dataclass(kw_only=True)
class Snoozed(Moved):
    kind = "snoozed"
    until: str
    earlier_until: str = ""  # where only the time changed


@dataclass
class Woken(Moved):
    kind = "woken"


@dataclass
class FolderStep(Step):
    kind = "folder"
    folder_id: int
    before: str | None  # its name; None if it was made
    after: str | None  # None if it was deleted
    separator: str
    subscribed: bool = False  # of a deleted one
    # The old and new name of it and each subfolder, where these are labels too.
    labels: list[list[str]] = field(default_factory=list)
    # The limits of "grants", by id, and the mailbox's "excluded" folders, each before and after a rename.
    # None if they did not follow it.
    followed: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.after or self.before or ""


@dataclass
class RuleStep(Step):
    kind = "rule"
    rule: dict[str, Any]  # its whole row, from which a deleted one is brought back
    made: bool  # else deleted

    @property
    def handle(self) -> str:
        return str(self.rule["handle"])


S = TypeVar("S", bound=Step)
_KINDS = {each.kind: each for each in (Flagged, Moved, Snoozed, Woken, FolderStep, RuleStep)}
_c = steps.c
_OWN_COLUMNS = ("id", "change_id", "mailbox_id", "at", "message_id")
_ALL = select(*(_c[name] for name in _OWN_COLUMNS), _c.kind, _c.detail).order_by(_c.id)
_OF_MESSAGES = _c.message_id.in_(bindparam("messages", expanding=True))
_KNOWN = Prepared(select(_c.message_id, _c.mailbox_id).where(_OF_MESSAGES).distinct())
_FORGET = delete(steps).where(_OF_MESSAGES, _c.change_id.is_(None), _c.at >= bindparam("since"))
_ADD = insert(steps)


def add(tx: Tx, mailbox_id: int, change_id: int | None, new: Sequence[Step]) -> None:
    shared = {"mailbox_id": mailbox_id, "change_id": change_id, "at": time.time()}
    rows = [
        {
            **shared,
            "kind": step.kind,
            "message_id": step.message_id if isinstance(step, MessageStep) else None,
            "detail": {name: value for name, value in vars(step).items() if name not in _OWN_COLUMNS},
        }
        for step in new
    ]
    if rows:
        tx.execute(_ADD, rows)


def add_seen(tx: Tx, seen: Sequence[MessageStep]) -> None:
    """Stores what the mirror saw happen to messages of one mailbox, for those that have steps already."""
    ids = in_batches({step.message_id for step in seen})
    if known := {id: mailbox_id for some in ids for id, mailbox_id in _KNOWN.all(tx, messages=some)}:
        add(tx, next(iter(known.values())), None, [step for step in seen if step.message_id in known])


def forget_seen(tx: Tx, message_ids: Collection[int], since: float) -> None:
    """Deletes what `add_seen` stored from a time on, since it was our own doing."""
    for some in in_batches(message_ids):
        tx.execute(_FORGET, {"messages": some, "since": since})


def of_changes(tx: Tx, change_ids: Collection[int], mailbox_ids: Collection[int]) -> list[Step]:
    """The steps of these changes in these mailboxes, oldest first."""
    found = (step for some in in_batches(change_ids) for step in _read(tx, _c.change_id.in_(some)))
    return sorted((step for step in found if step.mailbox_id in mailbox_ids), key=lambda step: step.id)


def of_messages(tx: Tx, message_ids: Iterable[int]) -> dict[int, list[MessageStep]]:
    """The steps of each of these messages that has any, whoever took them, oldest first."""
    found = defaultdict(list)
    for some in in_batches(message_ids):
        for step in _read(tx, _c.message_id.in_(some)):
            found[step.message_id].append(step)
    return found


def of_kind(tx: Tx, mailbox_ids: Collection[int], kind: type[S]) -> list[S]:
    """The steps of one kind in these mailboxes, oldest first."""
    return list(_read(tx, _c.mailbox_id.in_(mailbox_ids), _c.kind == kind.kind))


def _read(tx: Tx, *where: ColumnElement[bool]) -> Iterator[Any]:
    rows: Iterable[Any] = tx.execute(_ALL.where(*where))
    for id, change_id, mailbox_id, at, message_id, kind, detail in rows:
        own = () if message_id is None else (message_id,)
        yield _KINDS[kind](*own, **detail, id=id, change_id=change_id, mailbox_id=mailbox_id, at=at)
