"""What a ranked search reads: the messages that hold each word, and the terms of the best of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, takewhile
from typing import Any

from sqlalchemy import Select, Text, cast, exists, func, select

from mailmcp.query import ranking, tokens
from mailmcp.query.question import Word
from mailmcp.query.ranking import Holders, RoughOrder
from mailmcp.query.tokens import Outline
from mailmcp.query.tree import Node, Or
from mailmcp.store.db.sql import Tx, is_sqlite
from mailmcp.store.mirror import views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import full_text, newest_first
from mailmcp.store.search.conditions import Conditions
from mailmcp.store.search.reach import any_row
from mailmcp.store.tables.core import mailboxes
from mailmcp.store.tables.index import documents
from mailmcp.store.tables.mirror import messages

POOL = 100  # messages that are scored together
PER_THREAD = 5  # of one thread count towards that, so that a long one leaves room for others
LARGEST_POOL = 600
# A filter that fewer messages pass is asked for all of them, rather than tried on each candidate.
FEW = 2_000


@dataclass(frozen=True)
class Postings:
    """For each word, the ids of `Holders` as text, which is the quickest way out of both databases."""

    lists: list[list[str]]
    total: int  # messages in the view

    def holders(self) -> list[Holders]:
        return [Holders(*(set(map(int, ids.split())) for ids in own)) for own in self.lists]


@dataclass(frozen=True)
class Pool:
    threads: dict[int, str]
    documents: list[tuple[int, str | bytes, str | None]]  # as stored: id, terms and outline
    floor: int  # the lowest rough key that it covers; 0 if nothing is left below
    visible: list[Folder]
    searched: list[Folder]

    def starts(self) -> list[tuple[int, str, Outline]]:
        """Each message with the start of its terms, and its outline."""
        return [
            (id, full_text.start_of(terms), Outline.from_json(outline))
            for id, terms, outline in self.documents
        ]


def postings(tx: Tx, view: View, words: Sequence[Word]) -> Postings:
    """Which of the view's messages hold each word. No other mail has a say in how rare a word is."""
    others = select(exists().where(mailboxes.c.id.not_in(view.mailbox_ids)))
    limited = view.folder_ids is not None or tx.scalar(others)

    def within_view(found: Select[Any]) -> Select[Any]:
        id = found.get_final_froms()[0].c.id
        return (
            found.where(any_row(messages.c.id, messages.c.id == id, views.visible(view)))
            if limited
            else found
        )

    by_terms = within_view(_by_terms(is_sqlite(tx)))

    def holding(node: Node) -> str:
        if full_text.has_phrase(node):
            return tx.scalar(within_view(_as_text(full_text.matches(tx, node)))) or ""
        return tx.scalar(by_terms, {"terms": full_text.expression(tx, node)}) or ""

    lists = []
    for word in words:
        anywhere = holding(word.in_any_form(""))
        prominent = anywhere and holding(Or((word.in_any_form("subject"), word.in_any_form("from"))))
        lists.append([anywhere, prominent, holding(word.in_any_form(tokens.IN_FILE))])
    return Postings(lists, _total(views.visible_folders(tx, view)))


def pool(tx: Tx, view: View, filter: Node, order: RoughOrder, ceiling: int | None, floor: int | None) -> Pool:
    """The first messages under `ceiling` that pass the filter: a pool's worth, or all down to a `floor`."""
    conditions = Conditions(tx, view, filter)
    keys = takewhile((floor or 0).__le__, order.below(ceiling))
    threads: dict[int, str] = {}
    sizes: Counter[str] = Counter()
    counted = 0
    for key, thread in _passing(conditions, filter, keys):
        threads[ranking.id_of(key)] = thread
        sizes[thread] += 1
        counted += sizes[thread] <= PER_THREAD
        if floor is None and (counted == POOL or len(threads) == LARGEST_POOL):
            floor = key
            break

    stored = select(documents.c.message_id, full_text.stored_start(tx), documents.c.outline)
    rows = tx.execute(stored.where(documents.c.message_id.in_(threads))).all() if threads else []
    return Pool(threads, [tuple(row) for row in rows], floor or 0, conditions.folders, conditions.searched)


def _passing(conditions: Conditions, filter: Node, keys: Iterator[int]) -> Iterator[tuple[int, str]]:
    """Each of the keys whose message passes the filter, with its thread."""
    batch, narrowed = list(islice(keys, POOL * 3 // 2)), False
    while batch:
        threads = newest_first.passing(conditions, list(map(ranking.id_of, batch)))
        yield from ((key, threads[id]) for key in batch if (id := ranking.id_of(key)) in threads)
        batch = list(islice(keys, FEW))
        if len(batch) == FEW and conditions.parts and not narrowed:
            few, narrowed = set(newest_first.ids(conditions.tx, conditions.view, filter, FEW)), True
            if len(few) < FEW:
                batch = [key for key in chain(batch, keys) if ranking.id_of(key) in few]


@cache
def _by_terms(sqlite: bool) -> Select[Any]:
    return _as_text(full_text.by_parameter(sqlite))


def _as_text(ids: Select[Any]) -> Select[Any]:
    found = ids.subquery()
    return select(func.aggregate_strings(cast(found.c.id, Text), " ")).select_from(found)


def _total(visible: list[Folder]) -> int:
    """About how many messages these folders hold. All Mail holds those of the others again."""
    by_mailbox = defaultdict(list)
    for folder in visible:
        by_mailbox[folder.mailbox_id].append(folder)
    return sum(
        sum(folder.messages for folder in [each for each in own if each.role == "all"] or own)
        for own in by_mailbox.values()
    )
