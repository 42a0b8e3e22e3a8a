"""Finding messages, newest first.

Ids are in date order, so a page is a scan that stops early. The work here is choosing what to scan, which
neither database's planner can do without knowing how common a word is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    and_,
    bindparam,
    literal_column,
    select,
    tuple_,
)

from mailmcp.dated_ids import first_id, last_id
from mailmcp.query.language import tree
from mailmcp.query.language.tree import And, Bound, Is, Node
from mailmcp.store.changes import snoozes
from mailmcp.store.db.sql import Tx, in_batches, is_sqlite
from mailmcp.store.mirror import codes
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import details, full_text, waiting
from mailmcp.store.search.conditions import Conditions
from mailmcp.store.search.details import Found
from mailmcp.store.search.reach import any_row
from mailmcp.store.tables.index import documents
from mailmcp.store.tables.mirror import messages, placements

NEWEST = 2**63 - 1

# How many of the newest messages are tried for each wanted result, before an unordered index is asked.
WINDOWS = (5, 25)

# Building a statement takes longer than running it, so those that list folders, flags and words are kept.
_FLAGS = (Is("unread"), Is("flagged"), codes.READABLE)
_MOST_KEPT = 64
_kept: dict[object, Select[Any]] = {}

_FLAGGED, _PLACED, _TWIN = messages.alias(), placements.alias(), placements.alias()


@dataclass(frozen=True)
class Page:
    messages: list[Found]
    searched: list[Folder]
    positions: dict[int, int]  # of each message: what to give as `before` for those after it


def page(tx: Tx, view: View, query: Node, limit: int, before: int = NEWEST, *, texts: bool = False) -> Page:
    """The newest `limit` matches below the id `before`. With `texts`, each has its content."""
    conditions = Conditions(tx, view, query)
    lifted = _back_from_snooze(conditions)
    positions = {id: id for id in _newest(conditions, limit + len(lifted), before)} | lifted
    wanted = sorted((id for id in positions if positions[id] < before), key=lambda id: -positions[id])[:limit]
    return Page(details.of(tx, view, conditions.folders, wanted, texts=texts), conditions.searched, positions)


def ids(tx: Tx, view: View, query: Node, limit: int) -> list[int]:
    """The newest `limit` messages that match."""
    return _newest(Conditions(tx, view, query), limit, NEWEST)


def matched(conditions: Conditions, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """Every message that matches, in no order."""
    words, others = split(conditions.parts)
    parts = [words, *others] if words else others
    return select(*columns).select_from(messages).where(conditions.in_reach(), *map(conditions.of, parts))


def passing(conditions: Conditions, among: Sequence[int]) -> dict[int, str]:
    """The thread of each of these messages that matches."""
    found = matched(conditions, messages.c.id, messages.c.thread).where(messages.c.id.in_(among))
    return dict(conditions.tx.execute(found).all())


def split(parts: list[Node]) -> tuple[Node | None, list[Node]]:
    """The parts of a query that the index can answer, together, and the others."""
    words = tuple(filter(full_text.only_words, parts))
    return And(words) if words else None, [part for part in parts if not full_text.only_words(part)]


def _back_from_snooze(conditions: Conditions) -> dict[int, int]:
    """The matches in a list of the inbox that came back from a snooze, each placed as if it had come then."""
    required = (conditions.named(part) for part in conditions.parts if isinstance(part, tree.InFolder))
    if not any(folder.role == "inbox" for among in required for folder in among):
        return {}
    if conditions.view.folder_ids is None and not snoozes.with_our_name(conditions.folders):
        return {}
    returned = snoozes.returned(conditions.tx, conditions.view.mailbox_ids)
    matching = [id for some in in_batches(returned) for id in passing(conditions, some)]
    # The offset from the second's last id depends only on the message, so that a cursor stays valid.
    return {id: max(id, last_id(int(returned[id])) - id % 1_000_003) for id in matching}


def _newest(conditions: Conditions, limit: int, before: int) -> list[int]:
    found = _by_date(conditions, limit, before)
    bounds = [part for part in conditions.parts if isinstance(part, Bound) and part.by_arrival]
    recent = [bound.value for bound in bounds if bound.kind == "after"]
    if recent and len(found) < limit:
        found += _arrived_late(conditions, max(recent), limit - len(found), before)
    return found


def _arrived_late(conditions: Conditions, since: int, limit: int, before: int) -> list[int]:
    """The matches that arrived after `since` and are dated before it, where `_by_date` does not look."""
    # The sum keeps the planners off the primary key: few rows have arrived lately.
    late = select(messages.c.id).where(
        messages.c.arrived >= since, messages.c.id + 0 < min(before, first_id(since))
    )
    found: list[int] = []
    for batch in in_batches(sorted(conditions.tx.scalars(late), reverse=True)):
        if len(found) < limit:
            found += sorted(passing(conditions, batch), reverse=True)
    return found[:limit]


def _by_date(conditions: Conditions, limit: int, before: int) -> list[int]:
    """The newest matches below the id `before`, among the mail that is dated within the query's bounds."""
    tx = conditions.tx
    words, others = split(conditions.parts)
    bounds = [part for part in others if isinstance(part, Bound)]
    start = max([0, *(first_id(bound.value) for bound in bounds if bound.kind == "after")])
    before = min([before, *(first_id(bound.value) for bound in bounds if bound.kind == "before")])

    def run(statement: Select[Any], **values: str) -> list[int]:
        return list(tx.scalars(statement, {"start": start, "before": before, "limit": limit, **values}).all())

    def scan(source: Select[Any]) -> list[int]:
        return run(_scan(conditions, source, others))

    states = [state for state in waiting.STATES if Is(state) in others]
    if words is None and states and not _is_narrow(conditions, others):
        found: list[int] = []
        for batch in conditions.waiting.candidates(tx, states[0], start, before, WINDOWS[0] * limit):
            candidate = messages.alias().c.id
            found += scan(select(candidate).where(candidate.in_(batch)))
            if len(found) >= limit:
                break
        return found[:limit]
    if words is None:
        return run(_listing(conditions, others, by_terms=False))
    if not full_text.is_ordered(tx, words) and limit <= 200:
        # The index would read every match of a common word, when the newest mail already fills the page.
        for window in WINDOWS:
            found = scan(_recent(conditions, words, before, window * limit))
            if len(found) == limit:
                return found
            if len(found) * WINDOWS[-1] < limit * window:
                break
    if full_text.has_phrase(words):
        return scan(full_text.matches(tx, words))
    return run(_listing(conditions, others, by_terms=True), terms=full_text.expression(tx, words))


def _listing(conditions: Conditions, parts: list[Node], *, by_terms: bool) -> Select[Any]:
    """The `_scan` of the matches of the parameter `terms`, or else of the narrowest folder or flag."""
    sqlite = is_sqlite(conditions.tx)
    # All that the statement is made from, where the parts are only folders and flags.
    folders = tuple(conditions.folders), tuple(conditions.searched)
    key = (sqlite, by_terms, tuple(parts), conditions.view.extent, folders)
    if (found := _kept.get(key)) is None:
        source = full_text.by_parameter(sqlite) if by_terms else _narrowest(conditions, parts)
        found = _scan(conditions, source, parts)
        if all(isinstance(part, tree.InFolder) or part in _FLAGS for part in parts):
            if len(_kept) >= _MOST_KEPT:
                _kept.clear()
            _kept[key] = found
    return found


def _scan(conditions: Conditions, source: Select[Any] | None, parts: list[Node]) -> Select[Any]:
    """The newest ids of `source`, or else of all messages, that are in reach and meet these parts."""
    passes = and_(*map(conditions.of, parts), conditions.in_reach())
    key: ColumnElement[Any] = messages.c.id
    if source is None:
        found = select(key).where(passes)
    else:
        if not is_sqlite(conditions.tx):
            # Sorted here, the matches are checked only until the page is full.
            source = source.order_by(source.selected_columns.id.desc())
        key = source.subquery().c.id
        # Given a join, both planners may read all messages in order, hoping to meet the matches early.
        found = select(key).where(any_row(messages.c.id, messages.c.id == key, passes))
    within = key >= bindparam("start", type_=BigInteger), key < bindparam("before", type_=BigInteger)
    return found.where(*within).order_by(key.desc()).limit(bindparam("limit"))


def _recent(conditions: Conditions, words: Node, before: int, count: int) -> Select[Any]:
    """The ids of the messages that have the words, among the newest `count` in the view's mailboxes."""
    own = messages.alias().c
    newest = select(own.id).where(own.mailbox_id.in_(conditions.view.mailbox_ids), own.id < before)
    id = newest.order_by(own.id.desc()).limit(count).subquery().c.id
    holds = full_text.holds(conditions.tx, words, documents.c.terms)
    return select(id).where(any_row(documents.c.message_id, documents.c.message_id == id, holds))


def _is_narrow(conditions: Conditions, parts: list[Node]) -> bool:
    """Whether a flag or folder that the query requires leaves out most of the mail."""
    every = sum(folder.messages for folder in conditions.folders)
    required = [conditions.named(part) for part in parts if isinstance(part, tree.InFolder)]
    sizes = [sum(folder.messages for folder in among) for among in required[:1]]
    if Is("unread") in parts:
        sizes.append(sum(folder.unread for folder in conditions.folders))
    return Is("flagged") in parts or 2 * min(sizes, default=every) < every


def _narrowest(conditions: Conditions, parts: list[Node]) -> Select[Any] | None:
    """The messages with a flag or in a folder that the query requires, as they may be few and old."""
    required = [part for part in parts if isinstance(part, tree.InFolder)]
    among = conditions.named(required[0]) if required else conditions.folders
    unread = sum(folder.unread for folder in conditions.folders)
    for flag, few in [("flagged", True), ("unread", unread <= sum(folder.messages for folder in among))]:
        if few and Is(flag) in parts:
            # SQLite uses a partial index only for a condition spelled like its own, without "= 1".
            return select(_FLAGGED.c.id).where(literal_column(flag))
    if among == conditions.folders:
        return None
    if len(among) > 1 and not is_sqlite(conditions.tx):
        return None  # PostgreSQL would sort all their messages first
    return _in_folders([folder.id for folder in among])


def _in_folders(folder_ids: list[int]) -> Select[Any]:
    # With DISTINCT, SQLite would read the whole folder before the first row.
    one, twin = _PLACED, _TWIN
    repeated = any_row(
        twin.c.uid,
        twin.c.message_id == one.c.message_id,
        twin.c.folder_id.in_(folder_ids),
        tuple_(twin.c.folder_id, twin.c.uid) < tuple_(one.c.folder_id, one.c.uid),
    )
    return select(one.c.message_id.label("id")).where(one.c.folder_id.in_(folder_ids), ~repeated)
