"""Puts messages that share an id, their own or a parent's, in one thread. Subjects play no part.

An id that several senders give as their own is *shared*. That shows only when the second of them is stored,
so the thread that has grown around it by then is split.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, func, insert, select, update

from mailmcp import handles
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.own_addresses import addresses_of
from mailmcp.store.db.sql import Tx, in_batches, upsert
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.mirror.thread_links import Links, links
from mailmcp.store.tables.mirror import contents, merged_threads, messages, thread_keys

SHARED = "*"

# A message by its index in the batch, a key, or a thread's handle.
Node = tuple[str, int | str]


class _Stored(NamedTuple):
    thread: str
    claimed_by: str | None


_KEY = thread_keys.c
_STORED = (
    select(_KEY.key, func.coalesce(merged_threads.c.thread, _KEY.thread), _KEY.claimed_by)
    .outerjoin(merged_threads, merged_threads.c.old == _KEY.thread)
    .where(_KEY.mailbox_id == bindparam("mailbox"), _KEY.key.in_(bindparam("keys", expanding=True)))
)


def assign(tx: Tx, mailbox_id: int, batch: Sequence[tuple[Links, str | None]]) -> list[str]:
    """The thread of each message, given its links and the thread that it is in, if any."""
    linked = [each for each, _ in batch]
    stored = _stored(tx, mailbox_id, _named(linked))
    claims = _claims(linked, stored)
    newly_shared = {key for key, claim in claims.items() if claim == SHARED}
    to_split = {stored[key].thread for key in newly_shared & stored.keys()}
    for thread in sorted(to_split):
        _split(tx, mailbox_id, thread, newly_shared)

    shared = newly_shared | _shared(stored)
    keys = _keys(tx, mailbox_id, linked, shared)
    if shared or to_split:
        stored = _stored(tx, mailbox_id, {key for own in keys for key in own})
    threads = {key: stored[key].thread for own in keys for key in own if key in stored}
    current = [None if thread in to_split else thread for _, thread in batch]
    assigned = _join(tx, mailbox_id, list(zip(keys, current, strict=True)), threads)

    rows = {
        key: _Stored(thread, claims.get(key))
        for each, own, thread in zip(linked, keys, assigned, strict=True)
        for key in own | each.own & newly_shared
        if key not in threads or key in claims
    }
    _save(tx, mailbox_id, rows)
    return assigned


def with_keys(tx: Tx, mailbox_id: int, keys: set[int]) -> set[str]:
    """The threads whose messages have or refer to any of these keys."""
    return {each.thread for each in _stored(tx, mailbox_id, keys).values()}


def _named(linked: Sequence[Links]) -> set[int]:
    return {key for each in linked for key in each.own | each.parents}


def _shared(stored: Mapping[int, _Stored]) -> set[int]:
    return {key for key, row in stored.items() if row.claimed_by == SHARED}


def _claims(linked: Sequence[Links], stored: Mapping[int, _Stored]) -> dict[int, str]:
    """Work out which sender owns each Message-ID key (`claimed_by`), where these messages change that."""
    before = {key: row.claimed_by for key, row in stored.items() if row.claimed_by}
    after = dict(before)
    for each in linked:
        for key in each.own if each.author else ():
            after[key] = each.author if after.get(key, each.author) == each.author else SHARED
    return {key: claim for key, claim in after.items() if claim != before.get(key)}


def _keys(tx: Tx, mailbox_id: int, linked: Sequence[Links], shared: Collection[int]) -> list[set[int]]:
    mailbox = mailboxes.get(tx, mailbox_id) if shared else None
    me = addresses_of([mailbox] if mailbox else [])
    return [each.keys(shared, me) for each in linked]


def _join(
    tx: Tx, mailbox_id: int, batch: Sequence[tuple[set[int], str | None]], threads: Mapping[int, str]
) -> list[str]:
    """The thread of each message, given its keys and its thread so far. Merges the threads that it links."""
    groups = _Groups([own for own, _ in batch])
    for key, thread in threads.items():
        groups.join(("key", key), ("thread", thread))
    for index, (_, current) in enumerate(batch):
        if current:
            groups.join(("message", index), ("thread", current))

    handle_of: dict[Node, str] = {}
    for thread in sorted({*threads.values(), *(current for _, current in batch if current)}):
        if (winner := handle_of.setdefault(groups.root(("thread", thread)), thread)) != thread:
            _merge(tx, mailbox_id, thread, winner)
    roots = [groups.root(("message", index)) for index in range(len(batch))]
    handle_of |= {root: handles.mint("thr") for root in set(roots) - handle_of.keys()}
    return [handle_of[root] for root in roots]


def _merge(tx: Tx, mailbox_id: int, loser: str, winner: str) -> None:
    tx.execute(update(messages).where(messages.c.thread == loser).values(thread=winner))
    tx.execute(update(merged_threads).where(merged_threads.c.thread == loser).values(thread=winner))
    tx.execute(insert(merged_threads).values(old=loser, thread=winner, mailbox_id=mailbox_id))


def _split(tx: Tx, mailbox_id: int, thread: str, newly_shared: set[int]) -> None:
    """Groups a thread's messages again from their stored headers. The largest group keeps the handle."""
    ids = tx.scalars(select(messages.c.id).where(messages.c.thread == thread).order_by(messages.c.id)).all()
    packed = select(contents.c.packed).order_by(contents.c.message_id)
    linked = [
        links(unpack(each))
        for batch in in_batches(ids, 200)
        for each in tx.scalars(packed.where(contents.c.message_id.in_(batch)))
    ]
    shared = newly_shared | _shared(_stored(tx, mailbox_id, _named(linked)))
    keys = _keys(tx, mailbox_id, linked, shared)
    groups, members = _Groups(keys), defaultdict(list)
    for index in range(len(ids)):
        members[groups.root(("message", index))].append(index)

    others = sorted(members.values(), key=len, reverse=True)[1:]
    moved = {index: handle for group in others for handle in [handles.mint("thr")] for index in group}
    if moved:
        rows = [{"message": ids[index], "thread": handle} for index, handle in moved.items()]
        tx.execute(update(messages).where(messages.c.id == bindparam("message")), rows)
    placed = {key: _Stored(moved.get(index, thread), None) for index, own in enumerate(keys) for key in own}
    _save(tx, mailbox_id, placed)


def _stored(tx: Tx, mailbox_id: int, wanted: set[int]) -> dict[int, _Stored]:
    found = (tx.execute(_STORED, {"mailbox": mailbox_id, "keys": batch}) for batch in in_batches(wanted))
    return {key: _Stored(thread, claim) for rows in found for key, thread, claim in rows}


def _save(tx: Tx, mailbox_id: int, rows: Mapping[int, _Stored]) -> None:
    """Adds or changes keys. One that comes without a claim keeps the claim it has."""
    if not rows:
        return
    row = upsert(tx, thread_keys)
    claim = func.coalesce(row.excluded.claimed_by, _KEY.claimed_by)
    tx.execute(
        row.on_conflict_do_update(
            index_elements=["mailbox_id", "key"], set_={"thread": row.excluded.thread, "claimed_by": claim}
        ),
        [{"mailbox_id": mailbox_id, "key": key, **each._asdict()} for key, each in sorted(rows.items())],
    )


class _Groups:
    """Union-find, which starts with each message joined to its keys."""

    def __init__(self, keys: Sequence[set[int]]) -> None:
        self._parent: dict[Node, Node] = {}
        for index, own in enumerate(keys):
            for key in own:
                self.join(("message", index), ("key", key))

    def root(self, node: Node) -> Node:
        while (parent := self._parent.get(node, node)) != node:
            self._parent[node] = self._parent.get(parent, parent)
            node = parent
        return node

    def join(self, one: Node, other: Node) -> None:
        self._parent[self.root(one)] = self.root(other)
