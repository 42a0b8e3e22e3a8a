"""Checks that the tables agree with each other. `mailmcp doctor` runs it, and so does each mirror test."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Select, exists, func, or_, select

from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import tallies
from mailmcp.store.outbox import drafts
from mailmcp.store.search import index
from mailmcp.store.tables import outbox
from mailmcp.store.tables.core import events, mailboxes
from mailmcp.store.tables.mirror import contents, folders, labels, merged_threads, messages, placements


def check(tx: Tx) -> list[str]:
    """Describe each fault found. Each check is one statement, so workers may run meanwhile."""
    counts = ((tx.execute(query).scalar_one(), what) for what, query in _checks())
    return [f"{count} {what}" for count, what in counts if count] + index.drift(tx)


def _count(source: Any, *conditions: ColumnElement[bool]) -> Select[int]:
    return select(func.count()).select_from(source).where(*conditions)


def _checks() -> Iterator[tuple[str, Select[int]]]:
    m, p = messages.c, placements.c
    its = p.message_id == m.id
    unseen = ~p.flags.contains("Seen")

    stray = or_(folders.c.mailbox_id != m.mailbox_id, ~folders.c.mirrored)
    yield "stray placements", _count(placements.join(folders).join(messages), stray)
    yield (
        "messages hidden or shown wrongly",
        _count(messages, m.hidden_since.is_(None) != exists(p.uid).where(its)),
    )
    differing = or_(
        m.unread != exists(p.uid).where(its, unseen),
        m.flagged != exists(p.uid).where(its, p.flags.contains("Flagged")),
        m.answered != exists(p.uid).where(its, p.flags.contains("Answered")),
        exists().where(labels.c.message_id == m.id) != exists(p.uid).where(its, p.labels != ""),
    )
    yield "messages whose flags or labels are not those of their placements", _count(messages, differing)
    held = _count(placements, p.folder_id == folders.c.id)
    miscounted = or_(
        folders.c.messages != held.scalar_subquery(), folders.c.unread != held.where(unseen).scalar_subquery()
    )
    yield "folders with wrong counts", _count(folders, miscounted)
    yield from tallies.wrong()
    yield "messages in a merged thread", _count(messages, m.thread.in_(select(merged_threads.c.old)))
    yield "messages without content", _count(messages, ~exists().where(contents.c.message_id == m.id))
    yield "drafts that wait for no job", _count(outbox.drafts, drafts.stranded())

    c = events.c
    last = mailboxes.c.last_change
    logs = (
        select(c.mailbox_id)
        .join(mailboxes)
        .group_by(c.mailbox_id, last)
        .having(or_(func.max(c.number) != last, func.count() != last - func.min(c.number) + 1))
    )
    yield "change logs with gaps", _count(logs.subquery())
