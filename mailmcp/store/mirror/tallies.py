"""Keeps counts of messages and of each contact's mail, so that counting costs the same at any size.

A tally is for one exact set of folders, so any view or choice of folders is a sum of tallies.

An older release keeps none. It can write only with the mailbox's lease, and taking that leaves
`leases.tallied_epoch` behind. Readers then count the mail itself, until a worker has tallied it again.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    BindParameter,
    ColumnElement,
    Executable,
    Row,
    Select,
    Table,
    Text,
    bindparam,
    case,
    cast,
    delete,
    func,
    select,
    union_all,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from mailmcp.store.db.sql import Tx, in_batches, is_sqlite
from mailmcp.store.tables.core import leases
from mailmcp.store.tables.index import appearances, people
from mailmcp.store.tables.mirror import messages, placements
from mailmcp.store.tables.tallies import contact_tallies, message_tallies

Rows = Sequence[Row[*tuple[Any, ...]]]
Query = Select[*tuple[Any, ...]]

BATCH = 1000
NEWEST = 2**63 - 1

_M = messages.c
_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)
_PLACED = (
    select(placements.c.folder_id)
    .where(placements.c.message_id == _M.id)
    .correlate(messages)
    .distinct()
    .order_by(placements.c.folder_id)
    .subquery()
)
_FOLDERS = select(func.aggregate_strings(cast(_PLACED.c.folder_id, Text), " ")).scalar_subquery()
_KEPT = leases.c.tallied_epoch == leases.c.epoch
_TALLIED = (
    _M.id
    >= select(leases.c.tallied_from).where(leases.c.mailbox_id == _M.mailbox_id, _KEPT).scalar_subquery()
)
_COMPLETE = select(leases.c.mailbox_id).where(_KEPT, leases.c.tallied_from == 0)


def count_messages(*where: ColumnElement[bool]) -> Query:
    """Rows like those of `message_tallies`, from the messages themselves."""
    each = select(_M.mailbox_id, _FOLDERS.label("folders"), _M.unread)
    keys = each.where(_M.hidden_since.is_(None), *where).subquery().c
    return select(*keys, func.count().label("messages")).group_by(*keys)


def count_contacts(*where: ColumnElement[bool], by: Sequence[ColumnElement[Any]] = ()) -> Query:
    """Rows like those of `contact_tallies`, from the messages themselves. `by` splits them further."""
    part = case((appearances.c.field != "from", "recipient"), (_M.automatic, "machine"), else_="sender")
    each = (
        select(_M.id, _M.date, appearances.c.person_id, _FOLDERS.label("folders"), part.label("part"), *by)
        .join_from(appearances, messages)
        .where(_M.hidden_since.is_(None), *where)
        .distinct()
        .subquery()
    )
    _, date, *keys = each.c
    sums = func.count().label("messages"), cast(func.sum(date), BigInteger).label("dates")
    return select(*keys[:3], *sums).group_by(*keys)


_KEPT_MESSAGES = select(message_tallies).where(
    message_tallies.c.mailbox_id.in_(_IDS), message_tallies.c.messages != 0
)
_KEPT_CONTACTS = select(contact_tallies).where(
    contact_tallies.c.person_id.in_(_IDS), contact_tallies.c.messages != 0
)
_COMPLETE_AMONG = _COMPLETE.where(leases.c.mailbox_id.in_(_IDS))
_COUNTERS = {message_tallies: count_messages, contact_tallies: count_contacts}


def of_mailboxes(tx: Tx, mailbox_ids: Collection[int]) -> Rows:
    """The rows of `message_tallies` for these mailboxes, whether they are kept or have to be counted."""
    query = _KEPT_MESSAGES if complete(tx, mailbox_ids) else count_messages(_M.mailbox_id.in_(_IDS))
    return tx.execute(query, {"ids": list(mailbox_ids)}).all()


def of_people(tx: Tx, mailbox_ids: Collection[int], person_ids: Collection[int]) -> Rows:
    """The rows of `contact_tallies` for some people of these mailboxes, likewise."""
    query = _KEPT_CONTACTS if complete(tx, mailbox_ids) else count_contacts(appearances.c.person_id.in_(_IDS))
    return [row for batch in in_batches(person_ids) for row in tx.execute(query, {"ids": batch})]


def folder_ids(folders: str) -> frozenset[int]:
    return frozenset(map(int, folders.split()))


def complete(tx: Tx, mailbox_ids: Collection[int]) -> bool:
    """Whether the tallies cover all the mail of these mailboxes."""
    return len(tx.execute(_COMPLETE_AMONG, {"ids": list(mailbox_ids)}).all()) == len(mailbox_ids)


def add(tx: Tx, message_ids: Collection[int]) -> None:
    """Counts messages that have just been stored and placed."""
    for table in _COUNTERS:
        _add(tx, table, message_ids, 1)


@contextmanager
def changing(tx: Tx, message_ids: Collection[int], *, contacts: bool = True) -> Iterator[None]:
    """Keeps the tallies right over a change to these messages. One of flags alone needs no `contacts`."""
    tables = list(_COUNTERS) if contacts else [message_tallies]
    for table in tables:
        _add(tx, table, message_ids, -1)
    yield
    for table in tables:
        _add(tx, table, message_ids, 1)


def catch_up(tx: Tx, mailbox_id: int) -> bool:
    """Tallies one more batch of a mailbox, newest first. Returns whether that was the last."""
    own = leases.c.mailbox_id == mailbox_id
    below = tx.scalar(select(leases.c.tallied_from).where(own, _KEPT))
    if below is None:
        its_people = select(people.c.id).where(people.c.mailbox_id == mailbox_id)
        tx.execute(delete(contact_tallies).where(contact_tallies.c.person_id.in_(its_people)))
        tx.execute(delete(message_tallies).where(message_tallies.c.mailbox_id == mailbox_id))
        below = NEWEST
    older = select(_M.id).where(_M.mailbox_id == mailbox_id, _M.id < below).order_by(_M.id.desc())
    ids = tx.scalars(older.limit(BATCH)).all()
    reached = ids[-1] if len(ids) == BATCH else 0
    tx.execute(update(leases).where(own).values(tallied_epoch=leases.c.epoch, tallied_from=reached))
    add(tx, ids)
    return not reached


def wrong() -> Iterator[tuple[str, Select[int]]]:
    """For each table, a query for the number of tallies that are in use and differ from the mail."""
    in_use = {
        message_tallies: message_tallies.c.mailbox_id.in_(_COMPLETE),
        contact_tallies: contact_tallies.c.person_id.in_(
            select(people.c.id).where(people.c.mailbox_id.in_(_COMPLETE))
        ),
    }
    for table, counter in _COUNTERS.items():
        keys, sums = _keys_and_sums(table)
        kept = select(*table.primary_key, *(-table.c[name] for name in sums)).where(in_use[table])
        both = union_all(counter(_M.mailbox_id.in_(_COMPLETE)), kept).subquery().c
        differences = sum((func.abs(func.sum(both[name])) for name in sums), start=cast(0, BigInteger))
        differing = select(*both[tuple(keys)]).group_by(*both[tuple(keys)]).having(differences != 0)
        yield f"wrong {table.name.replace('_', ' ')}", select(func.count()).select_from(differing.subquery())


def _add(tx: Tx, table: Table, message_ids: Collection[int], sign: int) -> None:
    for batch in in_batches(message_ids):
        tx.execute(_adding(table, sign, is_sqlite(tx)), {"ids": batch})


@cache
def _adding(table: Table, sign: int, on_sqlite: bool) -> Executable:
    keys, sums = _keys_and_sums(table)
    counted = _COUNTERS[table](_M.id.in_(_IDS), _TALLIED)
    columns = counted.selected_columns
    signed = counted.with_only_columns(*columns[tuple(keys)], *(columns[name] * sign for name in sums))
    rows = (sqlite.insert(table) if on_sqlite else postgresql.insert(table)).from_select(keys + sums, signed)
    return rows.on_conflict_do_update(
        index_elements=keys, set_={name: table.c[name] + rows.excluded[name] for name in sums}
    )


def _keys_and_sums(table: Table) -> tuple[list[str], list[str]]:
    keys = [column.name for column in table.primary_key]
    return keys, [column.name for column in table.c if column.name not in keys]
