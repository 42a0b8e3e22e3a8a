"""Puts messages that share a Message-ID, their own or a parent's, in one thread. Subjects play no part."""

import hashlib
from collections.abc import Sequence

from sqlalchemy import bindparam, func, insert, select, update

from mailmcp import handles
from mailmcp.mime.message.content import Content
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.tables.mirror import merged_threads, messages, thread_keys

MAX_PARENTS = 20  # the nearest; the root counts as well

# A message by its index in the batch, a key, or a thread's handle.
Node = tuple[str, int | str]

_STORED = (
    select(thread_keys.c.key, func.coalesce(merged_threads.c.thread, thread_keys.c.thread))
    .outerjoin(merged_threads, merged_threads.c.old == thread_keys.c.thread)
    .where(thread_keys.c.mailbox_id == bindparam("mailbox"))
    .where(thread_keys.c.key.in_(bindparam("keys", expanding=True)))
)


def keys(content: Content, provider_thread: str = "") -> set[int]:
    names = [content.message_id, *content.references[:1], *content.references[-MAX_PARENTS:]]
    return {_hash(name) for name in ([provider_thread] if provider_thread else names) if name}


def assign(tx: Tx, mailbox_id: int, batch: Sequence[tuple[set[int], str | None]]) -> list[str]:
    """The thread of each message, given its keys and the thread that it is in, if any."""
    wanted = {key for own, _ in batch for key in own}
    stored = _stored(tx, mailbox_id, wanted)
    groups = _Groups()
    for key, thread in stored.items():
        groups.join(("key", key), ("thread", thread))
    for index, (own, current) in enumerate(batch):
        for key in own:
            groups.join(("message", index), ("key", key))
        if current:
            groups.join(("message", index), ("thread", current))

    handle_of: dict[Node, str] = {}
    for thread in sorted({*stored.values(), *(current for _, current in batch if current)}):
        if (winner := handle_of.setdefault(groups.root(("thread", thread)), thread)) != thread:
            _merge(tx, mailbox_id, thread, winner)
    roots = [groups.root(("message", index)) for index in range(len(batch))]
    handle_of |= {root: handles.mint("thr") for root in set(roots) - handle_of.keys()}
    rows = [
        {"mailbox_id": mailbox_id, "key": key, "thread": handle_of[groups.root(("key", key))]}
        for key in sorted(wanted - stored.keys())
    ]
    if rows:
        tx.execute(insert(thread_keys), rows)
    return [handle_of[root] for root in roots]


def _stored(tx: Tx, mailbox_id: int, wanted: set[int]) -> dict[int, str]:
    found = (tx.execute(_STORED, {"mailbox": mailbox_id, "keys": batch}) for batch in in_batches(wanted))
    return {key: thread for rows in found for key, thread in rows}


def _merge(tx: Tx, mailbox_id: int, loser: str, winner: str) -> None:
    tx.execute(update(messages).where(messages.c.thread == loser).values(thread=winner))
    tx.execute(update(merged_threads).where(merged_threads.c.thread == loser).values(thread=winner))
    tx.execute(insert(merged_threads).values(old=loser, thread=winner, mailbox_id=mailbox_id))


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


class _Groups:
    """Union-find."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}

    def root(self, node: Node) -> Node:
        while (parent := self._parent.get(node, node)) != node:
            self._parent[node] = self._parent.get(parent, parent)
            node = parent
        return node

    def join(self, one: Node, other: Node) -> None:
        self._parent[self.root(one)] = self.root(other)
