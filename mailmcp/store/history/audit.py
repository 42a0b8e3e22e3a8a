"""The log of who did what. It holds names and handles, never mail or secrets."""

import time
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, delete, false, func, insert, or_, select

from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.auth import audit
from mailmcp.store.tables.core import FIRST_PERSON, mailboxes, persons

OWNER = "owner"
SERVER = "mailmcp"
VISITOR = "visitor"
# In place of a person, for an entry about the whole installation.
NOBODY = 0

KEEP_DAYS = 90
MOST_CALLS = 500_000
LONGEST_FIELD = 200
PRUNED_AT_ONCE = 20_000
SCANNED_AT_ONCE = 5_000
# A call over several mailboxes leaves an entry for each, within this time.
SAME_CALL_SECONDS = 0.05

# The ways in which a call shows a message, from the least to the most.
How = Literal["listed", "used", "file", "read", "quoted", "forwarded", "exported"]


class Entry(NamedTuple):
    at: float
    who: str
    action: str
    mailbox: str = ""
    target: str = ""
    outcome: str = "ok"
    times: int = 1
    grant_id: str = ""
    messages: str = ""  # see `written`
    person_id: int = FIRST_PERSON

    @property
    def shown(self) -> dict[str, str]:
        """How the call showed each message, by its handle. Drafts in a list are among them."""
        pairs = (each.partition(":") for each in self.messages.split())
        return {handle: how or "read" for handle, _, how in pairs}


def is_same_call(later: Entry, entry: Entry) -> bool:
    alike = later._replace(at=entry.at, mailbox=entry.mailbox) == entry
    return alike and later.mailbox != entry.mailbox and later.at - entry.at < SAME_CALL_SECONDS


def written(shown: Mapping[str, How]) -> str:
    """`Entry.shown` as it is stored."""
    return " ".join(handle if how == "read" else f"{handle}:{how}" for handle, how in shown.items())


@dataclass(frozen=True)
class Filter:
    who: str = ""
    action: str = ""  # any part of it: "send" finds send_draft
    mailboxes: Collection[str] = ()
    target: str = ""
    failed: bool = False
    since: float | None = None
    until: float | None = None
    actions: Collection[str] = ()
    agent: str = ""  # a grant's id, or OWNER
    person_ids: Collection[int] = ()
    naming: Set[str] | None = None  # handles, of which one is the entry's target or was shown


def write(
    tx: Tx,
    who: str,
    action: str,
    *,
    person_id: int,
    mailbox: str = "",
    target: str = "",
    outcome: str = "ok",
    grant_id: str = "",
) -> None:
    """Log a decision in the transaction that makes it. `mailbox` is an address."""
    entry = Entry(time.time(), who, action, mailbox, target, outcome, grant_id=grant_id, person_id=person_id)
    add(tx, [entry], lasting=True)


def add(tx: Tx, entries: Sequence[Entry], lasting: bool = False) -> None:
    # An entry may have waited while its person was removed.
    here = {NOBODY, *tx.scalars(select(persons.c.id).where(persons.c.id.in_({e.person_id for e in entries})))}
    rows = [
        dict(zip(Entry._fields, map(_storable, entry), strict=True), messages=entry.messages, lasting=lasting)
        for entry in entries
        if entry.person_id in here
    ]
    if rows:
        tx.execute(insert(audit), rows)


def add_calls(tx: Tx, entries: Sequence[Entry], again: bool = False) -> None:
    """Add entries that have waited, except those of a mailbox that was removed meanwhile.

    With `again`, some may be stored already. Those are known by their time, to the microsecond.
    """
    if again:
        columns = (audit.c.at, audit.c.grant_id, audit.c.messages)
        rows = tx.execute(select(*columns).where(audit.c.at.in_([each.at for each in entries])))
        stored = {tuple(row) for row in rows}
        entries = [each for each in entries if (each.at, each.grant_id, each.messages) not in stored]
    people = {each.person_id for each in entries}
    theirs = select(mailboxes.c.person_id, mailboxes.c.address).where(mailboxes.c.person_id.in_(people))
    here = {(person_id, address[:LONGEST_FIELD]) for person_id, address in tx.execute(theirs)}
    add(tx, [each for each in entries if not each.mailbox or (each.person_id, each.mailbox) in here])


def _storable(value: object) -> object:
    """The value, cut short and printable. PostgreSQL refuses NUL and lone surrogates."""
    if not isinstance(value, str):
        return value
    text = value[:LONGEST_FIELD]
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def newest(tx: Tx, limit: int, wanted: Filter | None = None) -> list[Entry]:
    """The latest entries that pass the filter, newest first."""
    wanted = wanted or Filter()
    query = select(*[audit.c[name] for name in Entry._fields])
    if wanted.person_ids:
        query = query.where(audit.c.person_id.in_(wanted.person_ids))
    if wanted.who:
        query = query.where(audit.c.who.istartswith(_storable(wanted.who), autoescape=True))
    if wanted.action:
        query = query.where(audit.c.action.icontains(_storable(wanted.action), autoescape=True))
    if wanted.actions:
        query = query.where(audit.c.action.in_(wanted.actions))
    if wanted.agent:
        query = query.where(
            audit.c.who == OWNER if wanted.agent == OWNER else audit.c.grant_id == wanted.agent
        )
    if wanted.mailboxes:
        query = query.where(audit.c.mailbox.in_(wanted.mailboxes))
    if wanted.target:
        query = query.where(audit.c.target.icontains(_storable(wanted.target), autoescape=True))
    if wanted.failed:
        query = query.where(audit.c.outcome != "ok")
    if wanted.since is not None:
        query = query.where(audit.c.at >= wanted.since)
    if wanted.until is not None:
        query = query.where(audit.c.at < wanted.until)
    query = query.order_by(audit.c.at.desc(), audit.c.id.desc())
    if wanted.naming is not None:
        return _naming(tx, query, wanted.naming, limit) if wanted.naming else []
    return [Entry(*row) for row in tx.execute(query.limit(limit))]


def _naming(tx: Tx, query: Select[*tuple[Any, ...]], handles: Set[str], limit: int) -> list[Entry]:
    """The first entries that name one of the handles. There is no index, so that recording stays cheap."""
    listable = [each for each in handles if each.startswith(("msg_", "dft_"))]
    if len(listable) <= 10 and len(handles) <= 1000:
        shows = (audit.c.messages.contains(each, autoescape=True) for each in listable)
        return [
            Entry(*row)
            for row in tx.execute(query.where(or_(audit.c.target.in_(handles), *shows)).limit(limit))
        ]
    found: list[Entry] = []
    query = rest = query.add_columns(audit.c.id).limit(SCANNED_AT_ONCE)
    while len(found) < limit and (rows := tx.execute(rest).all()):
        entries = (Entry(*row[:-1]) for row in rows)
        found += [each for each in entries if each.target in handles or not handles.isdisjoint(each.shown)]
        at, id = rows[-1].at, rows[-1].id
        rest = query.where(audit.c.at <= at, or_(audit.c.at < at, audit.c.id < id))
    return found[:limit]


def prune(tx: Tx) -> bool:
    """Delete a bounded part of what is past retention, and tell whether more may be left."""
    last = tx.scalar(select(func.max(audit.c.id))) or 0
    too_old = audit.c.at < time.time() - KEEP_DAYS * 86400
    too_many = (audit.c.id <= last - MOST_CALLS) & ~audit.c.lasting
    if last > MOST_CALLS and len(ids := [*tx.scalars(select(persons.c.id))]) > 1:
        too_many &= _past_their_share(tx, [NOBODY, *ids])
    parts = [select(audit.c.id).where(past).limit(PRUNED_AT_ONCE) for past in (too_old, too_many)]
    deleted = [tx.execute(delete(audit).where(audit.c.id.in_(part))).rowcount for part in parts]
    return PRUNED_AT_ONCE in deleted


def _past_their_share(tx: Tx, person_ids: list[int]) -> ColumnElement[bool]:
    """The condition for entries beyond a person's share of MOST_CALLS, so that none pushes out another's."""
    oldest = select(audit.c.at).order_by(audit.c.at.desc()).offset(MOST_CALLS // len(person_ids)).limit(1)
    edges = {id: tx.scalar(oldest.where(audit.c.person_id == id)) for id in person_ids}
    return or_(false(), *((audit.c.person_id == id) & (audit.c.at <= at) for id, at in edges.items() if at))


def erase_some(tx: Tx, person_id: int) -> bool:
    """Delete a bounded part of a person's entries, and tell whether more may be left."""
    part = select(audit.c.id).where(audit.c.person_id == person_id).limit(PRUNED_AT_ONCE)
    return tx.execute(delete(audit).where(audit.c.id.in_(part))).rowcount == PRUNED_AT_ONCE


def erase_mailbox(tx: Tx, person_id: int, *names: str) -> None:
    tx.execute(delete(audit).where(audit.c.person_id == person_id, audit.c.mailbox.in_(names)))
