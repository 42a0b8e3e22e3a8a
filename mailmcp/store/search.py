"""Finding messages, newest first.

Ids are in date order, so a page is a scan that stops early. The work here is choosing what to scan, which
neither database's planner can do without knowing how common a word is.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, and_, bindparam, cast, func, select, tuple_

from mailmcp.query import tree
from mailmcp.query.tree import And, Bound, Node
from mailmcp.store import matching
from mailmcp.store.conditions import Conditions, any_row, first_id
from mailmcp.store.folders import Folder
from mailmcp.store.sql import Tx, is_sqlite
from mailmcp.store.tables.index import documents
from mailmcp.store.tables.mirror import contents, messages, placements
from mailmcp.store.views import View

NEWEST = 2**63 - 1

# How many of the newest messages are tried for each wanted result, before an unordered index is asked.
WINDOWS = (5, 25)


@dataclass(frozen=True)
class Found:
    folders: list[str]
    id: int
    handle: str
    mailbox_id: int
    thread: str
    date: int
    sender_name: str
    sender_address: str
    subject: str
    unread: bool
    flagged: bool
    has_attachments: bool
    opening: str | None
    packed: bytes | None  # its content, where asked for


@dataclass(frozen=True)
class Page:
    messages: list[Found]
    searched: list[Folder]


def _details(packed: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    own = [messages.c[name] for name in Found.__dataclass_fields__ if name in messages.c]
    opening = select(documents.c.opening).where(documents.c.message_id == messages.c.id)
    folder_ids = select(func.aggregate_strings(cast(placements.c.folder_id, Text), " "))
    placed = folder_ids.where(placements.c.message_id == messages.c.id)
    return (
        select(*own, opening.scalar_subquery(), packed, placed.scalar_subquery())
        .where(messages.c.id.in_(bindparam("ids", expanding=True)))
        .order_by(messages.c.id.desc())
    )


_DETAILS = _details(cast(None, Text))
_WITH_CONTENT = _details(
    select(contents.c.packed).where(contents.c.message_id == messages.c.id).scalar_subquery()
)


def page(tx: Tx, view: View, query: Node, limit: int, before: int = NEWEST, *, texts: bool = False) -> Page:
    conditions = Conditions(tx, view, query)
    wanted = _newest(conditions, limit, before)
    names = {str(folder.id): folder.name for folder in conditions.folders}
    found = []
    for *row, placed in tx.execute(_WITH_CONTENT if texts else _DETAILS, {"ids": wanted}) if wanted else ():
        seen = sorted({names[id] for id in (placed or "").split() if id in names})
        found.append(Found(seen, *row))
    return Page(found, conditions.searched)


def ids(tx: Tx, view: View, query: Node, limit: int) -> list[int]:
    """The newest `limit` messages that match."""
    return _newest(Conditions(tx, view, query), limit, NEWEST)


def matched(conditions: Conditions, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """Every message that matches, in no order."""
    words, others = _split(conditions.parts)
    parts = [words, *others] if words else others
    return select(*columns).select_from(messages).where(conditions.in_reach(), *map(conditions.of, parts))


def _split(parts: list[Node]) -> tuple[Node | None, list[Node]]:
    words = tuple(filter(matching.only_words, parts))
    return And(words) if words else None, [part for part in parts if not matching.only_words(part)]


def _newest(conditions: Conditions, limit: int, before: int) -> list[int]:
    tx = conditions.tx
    words, others = _split(conditions.parts)
    ends = [first_id(part.value) for part in others if isinstance(part, Bound) and part.kind == "before"]
    before = min([before, *ends])

    def scan(source: Select[Any] | None) -> list[int]:
        return list(tx.scalars(_passing(conditions, others, source, before).limit(limit)))

    if words is None:
        return scan(_folder_source(conditions, others))
    if not matching.is_ordered(tx, words) and limit <= 200:
        # The index would read every match of a common word, when the newest mail already fills the page.
        for window in WINDOWS:
            found = scan(_recent(tx, words, before, window * limit))
            if len(found) == limit:
                return found
            if len(found) * WINDOWS[-1] < limit * window:
                break
    return scan(matching.matches(tx, words))


def _passing(
    conditions: Conditions, parts: list[Node], source: Select[Any] | None, before: int
) -> Select[Any]:
    """The ids of `source`, or else of all messages, that meet the conditions; newest first."""
    key: ColumnElement[Any] = messages.c.id
    if source is not None:
        if not is_sqlite(conditions.tx):
            source = source.order_by(source.selected_columns.id.desc())
        key = source.subquery().c.id
    passes = and_(*(conditions.of(part, key) for part in parts), conditions.in_reach())
    if source is not None:
        passes = and_(messages.c.id == key, passes)
        if not is_sqlite(conditions.tx):
            # Given a join, PostgreSQL reads all messages in order, hoping to meet the matches early.
            passes = any_row(messages.c.id, passes)
    return select(key).where(key < before, passes).order_by(key.desc())


def _recent(tx: Tx, words: Node, before: int, count: int) -> Select[Any]:
    newest = select(documents.c.message_id, documents.c.terms).where(documents.c.message_id < before)
    recent = newest.order_by(documents.c.message_id.desc()).limit(count).subquery()
    return select(recent.c.message_id.label("id")).where(matching.holds(tx, words, recent.c.terms))


def _folder_source(conditions: Conditions, parts: list[Node]) -> Select[Any] | None:
    """Each message of the folder that the query requires, as its mail may be few and old."""
    required = [part for part in parts if isinstance(part, tree.Folder)]
    if not required or required[0].name.casefold() == tree.ANYWHERE:
        return None
    folder_ids = [folder.id for folder in conditions.named(required[0])]
    if len(folder_ids) > 1 and not is_sqlite(conditions.tx):
        return None  # PostgreSQL would sort all their messages first
    # With DISTINCT, SQLite would read the whole folder before the first row.
    one, twin = placements.alias(), placements.alias()
    repeated = any_row(
        twin.c.uid,
        twin.c.message_id == one.c.message_id,
        twin.c.folder_id.in_(folder_ids),
        tuple_(twin.c.folder_id, twin.c.uid) < tuple_(one.c.folder_id, one.c.uid),
    )
    return select(one.c.message_id.label("id")).where(one.c.folder_id.in_(folder_ids), ~repeated)
