"""Finding messages, newest first.

Ids are in date order, so a page is a scan that stops early. The work here is choosing what to scan, which
neither database's planner can do without knowing how common a word is.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, bindparam, cast, exists, func, select, tuple_

from mailmcp.query import tree
from mailmcp.query.tree import And, Node
from mailmcp.store import matching
from mailmcp.store.conditions import Conditions
from mailmcp.store.folders import Folder
from mailmcp.store.sql import Tx, is_sqlite
from mailmcp.store.tables.index import documents
from mailmcp.store.tables.mirror import contents, messages, placements
from mailmcp.store.views import View

NEWEST = 2**63 - 1

# PostgreSQL reads this many of the newest documents per wanted result before it asks the index.
WINDOW = 6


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


def folders_asked_for(tx: Tx, view: View, query: Node) -> list[Folder]:
    return Conditions(tx, view, query).asked_for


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

    def scan(source: Select[Any] | None, before: int, limit: int) -> list[int]:
        """Join the ids that `source` gives, in its order, to the messages that pass the other conditions."""
        key: ColumnElement[Any] = messages.c.id
        found = select(messages.c.id)
        if source is not None:
            key = source.subquery().c.id
            found = found.where(key == messages.c.id)
        found = found.where(
            key < before, *(conditions.of(part, key) for part in others), conditions.in_reach()
        )
        return list(tx.scalars(found.order_by(key.desc()).limit(limit)))

    if not is_sqlite(tx) and words:
        # GIN gives no order, so it reads every match of a common word. But then the newest few will do.
        found: list[int] = []
        for window in (WINDOW * limit, 5 * WINDOW * limit) if limit <= 200 else ():
            found = scan(_recent(tx, words, before, window), before, limit)
            if len(found) == limit:
                return found
            if len(found) * 5 < limit:
                break
    if words:
        return scan(matching.matches(tx, words), before, limit)
    folder = next((part for part in others if isinstance(part, tree.Folder)), None)
    if is_sqlite(tx) and folder and folder.name.casefold() != tree.ANYWHERE:
        return scan(_placed(conditions.named(folder)), before, limit)
    return scan(None, before, limit)


def _recent(tx: Tx, words: Node, before: int, count: int) -> Select[Any]:
    newest = select(documents.c.message_id, documents.c.terms).where(documents.c.message_id < before)
    recent = newest.order_by(documents.c.message_id.desc()).limit(count).subquery()
    return select(recent.c.message_id.label("id")).where(matching.holds(tx, words, recent.c.terms))


def _placed(among: list[Folder]) -> Select[Any]:
    """Each message of some folders once. With DISTINCT, SQLite would read them all before the first."""
    one, twin = placements.alias(), placements.alias()
    folder_ids = [folder.id for folder in among]
    repeated = exists(twin.c.uid).where(
        twin.c.message_id == one.c.message_id,
        twin.c.folder_id.in_(folder_ids),
        tuple_(twin.c.folder_id, twin.c.uid) < tuple_(one.c.folder_id, one.c.uid),
    )
    return select(one.c.message_id.label("id")).where(one.c.folder_id.in_(folder_ids), ~repeated)
