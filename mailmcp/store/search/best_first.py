"""What a ranked search reads: the messages that hold each word, and the terms of the best of them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from sqlalchemy import BigInteger, Select, Text, bindparam, cast, func, select

from mailmcp.query.index import languages, tokens
from mailmcp.query.index.tokens import Outline
from mailmcp.query.language.tree import And, Node, Or, Words
from mailmcp.query.ranking.question import Word
from mailmcp.query.ranking.rough_order import RoughOrder
from mailmcp.query.ranking.scoring import Holders
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, is_sqlite
from mailmcp.store.mirror import codes, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import full_text, newest_first
from mailmcp.store.search.conditions import Conditions
from mailmcp.store.search.reach import ONE, any_row
from mailmcp.store.tables.index import documents
from mailmcp.store.tables.mirror import messages

POOL = 100  # messages that are scored, and so can be results
PER_THREAD = 5  # messages of one thread count towards POOL, so that a long one leaves room for others
LARGEST_POOL = 600
# A filter that fewer messages pass is asked for all of them, rather than tried on each candidate.
FEW = 2_000
# A word that more messages hold is common, provided that the rarer words bring in half as many.
COMMON = 8_000
# In a view of over 5 * SAMPLE messages, a common word's count is estimated from the newest SAMPLE.
SAMPLE = 20_000
SHORTEST_PART = 5  # letters, of a compound word in the question

# Makes one value of the ids that a statement finds.
Summary = Callable[[Select[Any]], Select[Any]]


@dataclass(frozen=True)
class Postings:
    """The ids of the messages that hold each word. As text with commas, they leave a database fastest."""

    lists: list[list[str]]  # for each word, those of `Holders`
    counts: dict[int, int]  # of the holders of each common word, whose list has only part of them
    long: str  # at least those that are in the lists
    total: int  # messages in the view

    def holders(self) -> list[Holders]:
        return [Holders(*map(_as_set, own)) for own in self.lists]

    def long_ones(self) -> list[int]:
        return list(json.loads(f"[{self.long}]"))


@dataclass(frozen=True)
class Pool:
    threads: dict[int, str]
    documents: list[tuple[int, str | bytes, str]]  # as stored: id, terms and outline
    is_cut: bool  # more messages hold a word and pass the filter
    visible: list[Folder]
    searched: list[Folder]

    def starts(self) -> list[tuple[int, str, Outline]]:
        """Each message with the start of its terms, and its outline."""
        return [
            (id, full_text.start_of(terms), Outline.from_json(outline))
            for id, terms, outline in self.documents
        ]


def postings(tx: Tx, view: View, words: Sequence[Word], common: Sequence[int] | None) -> Postings:
    """Which of the view's messages hold each word. No other mail has a say in how rare a word is.

    A common word is sought only in the messages that hold one of the others, as reading all its holders would
    take most of the time. `common` has their places among the words, or is None to have them chosen.
    """
    index, total = _Index(tx, view), _total(tx, view)
    forms = [word.in_any_form("") for word in words]
    if common is not None:
        counts = dict.fromkeys(common, COMMON)  # The cursor has their weights.
    else:
        # A figure of several terms is left out, since checking their order takes long.
        single = {at: forms[at] for at, word in enumerate(words) if not word.terms[1:]}
        counts = _common(index.counts(single, total)) if total > COMMON and len(single) > 1 else {}
    others = Or(tuple(each for at, each in enumerate(forms) if at not in counts and not words[at].terms[1:]))
    lists, bringing = [], list[Node]()
    for at, word in enumerate(words):
        anywhere = index.ids(And((forms[at], others)) if at in counts else forms[at])
        in_headers = Or((word.in_any_form("subject"), word.in_any_form("from")))
        prominent = index.ids(in_headers) if anywhere or at in counts else ""
        in_compound = index.ids(pieces_of(word.as_part)) if word.as_part and at not in counts else ""
        in_file = index.ids(word.in_any_form(tokens.IN_FILE))
        lists.append([anywhere, prominent, in_file, in_compound])
        bringing.append(in_headers if at in counts else forms[at])
        bringing += [word.in_any_form(tokens.IN_FILE)] if in_file else []
        bringing += [pieces_of(word.as_part)] if in_compound else []
    long: Node = Words((tokens.LONG,))
    # Long mail is a share of the whole mailbox. Narrowing it down pays where that is far more than is listed.
    if bringing and total > 10 * sum(each.count(",") for own in lists for each in own):
        long = And((long, Or(tuple(bringing))))
    return Postings(lists, counts, index.ids(long, in_order=False), total)


def pieces_of(part: str) -> And:
    """The query for the messages that may have these letters inside a long word."""
    return And(tuple(Words((piece,)) for piece in tokens.pieces(part)))


def known_parts(tx: Tx, view: View, compounds: Sequence[str]) -> list[str]:
    """The longest start and the longest end of each word that are words of the view's mail."""
    index = _Index(tx, view)
    found: list[str] = []
    for word in compounds:
        sizes = range(len(word) - tokens.PIECE, SHORTEST_PART - 1, -1)
        for parts in ([word[:size] for size in sizes], [word[-size:] for size in sizes]):
            telling = (part for part in parts if part not in languages.ENGLISH_FUNCTION_WORDS)
            found += islice((part for part in telling if index.count(Word((part,)).in_any_form(""), 1)), 1)
    return found


def pool(tx: Tx, view: View, filter: Node, order: RoughOrder) -> Pool:
    """The first messages of the rough order that pass the filter."""
    conditions = Conditions(tx, view, filter)
    threads: dict[int, str] = {}
    sizes: Counter[str] = Counter()
    counted, passing = 0, _passing(conditions, filter, order)
    for id, thread in passing:
        threads[id] = thread
        sizes[thread] += 1
        counted += sizes[thread] <= PER_THREAD
        if counted == POOL or len(threads) == LARGEST_POOL:
            break

    stored = select(documents.c.message_id, full_text.stored_start(tx), documents.c.outline)
    rows = tx.execute(stored.where(documents.c.message_id.in_(threads))).all() if threads else []
    is_cut = next(passing, None) is not None
    return Pool(threads, [tuple(row) for row in rows], is_cut, conditions.folders, conditions.searched)


def _passing(conditions: Conditions, filter: Node, order: RoughOrder) -> Iterator[tuple[int, str]]:
    """Each message of the order that passes the filter, with its thread."""
    ids, size, narrowed = order.ids(), POOL * 3 // 2, not conditions.parts
    tried: set[int] = set()
    while batch := list(islice(ids, size)):
        threads = newest_first.passing(conditions, batch)
        yield from ((id, threads[id]) for id in batch if id in threads)
        tried.update(batch)
        if not narrowed and len(batch) == size and 4 * len(threads) < size:
            few, narrowed = set(newest_first.ids(conditions.tx, conditions.view, filter, FEW)), True
            if len(few) < FEW:
                ids = order.ids(few - tried)
        size = min(2 * size, FEW)


class _Index:
    """The word index, as far as one view sees it."""

    def __init__(self, tx: Tx, view: View) -> None:
        self._tx, self._view = tx, view
        self._own = full_text.only_mailboxes(tx, view)
        # These are in no folder, and stay in the index until they are purged.
        hidden: Any = select(messages.c.id).where(
            messages.c.mailbox_id.in_(view.mailbox_ids), messages.c.hidden_since.is_not(None)
        )
        if view.withholds:
            hidden = hidden.union_all(select(messages.c.id).where(codes.LIVE))
        self._hidden = hidden if tx.scalar(hidden.limit(ONE)) else None
        self._statements: dict[Summary, Select[Any]] = {}

    def ids(self, node: Node, in_order: bool = True) -> str:
        """The ids of the matches, with commas. Without `in_order`, a phrase's words may stand anywhere."""
        return self._ask(node, _listed, in_order) or ""

    def count(self, node: Node, most: int = 2**62, since: int = 0) -> int:
        return int(self._ask(node, _counted, most=most, since=since))

    def counts(self, nodes: dict[int, Node], total: int) -> dict[int, int]:
        """How many messages match each. In a large view, a count over `COMMON` is an estimate."""
        since = None
        if total > 5 * SAMPLE and is_sqlite(self._tx):  # GIN reads all matches, whatever the limit.
            every = Or(tuple(Words((tokens.mailbox(id),)) for id in self._view.mailbox_ids))
            since = self._ask(every, _nth_newest, skipped=SAMPLE - 1)
        if since is None:
            return {at: self.count(node) for at, node in nodes.items()}
        counts = {at: self.count(node, COMMON + 1) for at, node in nodes.items()}
        return {
            at: max(count, self.count(nodes[at], since=since) * total // SAMPLE) if count > COMMON else count
            for at, count in counts.items()
        }

    def _ask(self, node: Node, summary: Summary, in_order: bool = True, **values: int) -> Any:
        tx, node = self._tx, And((node, *(self._own or ())))
        if in_order and full_text.has_phrase(node):
            return tx.scalar(summary(self._within_view(full_text.matches(tx, node))), values)
        terms = full_text.expression(tx, node)
        if self._own is not None and self._view.folder_ids is None and self._hidden is None:
            row = _unrestricted(is_sqlite(tx), summary).first(tx, terms=terms, **values)
            return None if row is None else row[0]
        if summary not in self._statements:
            self._statements[summary] = summary(self._within_view(full_text.by_parameter(is_sqlite(tx))))
        return tx.scalar(self._statements[summary], {"terms": terms, **values})

    def _within_view(self, matches: Select[Any]) -> Select[Any]:
        id, view = matches.subquery().c.id, self._view
        found = select(id)
        if self._own is None or view.folder_ids is not None:
            return found.where(
                any_row(messages.c.id, messages.c.id == id, views.visible(view), views.readable(view))
            )
        return found if self._hidden is None else found.where(id.not_in(self._hidden))


def _common(counts: dict[int, int]) -> dict[int, int]:
    """Pick the counts of the common words: those over `COMMON`, once rarer ones bring in enough mail."""
    found, brought_in = {}, 0
    for at, count in sorted(counts.items(), key=lambda pair: pair[1]):
        if count > COMMON and brought_in >= COMMON // 2:
            found[at] = count
        brought_in += count
    return found


def _listed(ids: Select[Any]) -> Select[Any]:
    return select(func.aggregate_strings(cast(ids.subquery().c.id, Text), ","))


def _counted(ids: Select[Any]) -> Select[Any]:
    id = ids.subquery().c.id
    some = select(id).where(id >= bindparam("since", type_=BigInteger))
    return select(func.count()).select_from(some.limit(bindparam("most", type_=BigInteger)).subquery())


def _nth_newest(ids: Select[Any]) -> Select[Any]:
    id = ids.subquery().c.id
    return select(id).order_by(id.desc()).limit(ONE).offset(bindparam("skipped", type_=BigInteger))


@cache
def _unrestricted(sqlite: bool, summary: Summary) -> Prepared:
    """The statement for a view from which the index hides nothing, as most are."""
    return Prepared(summary(full_text.by_parameter(sqlite)))


def _as_set(ids: str) -> set[int]:
    return set(json.loads(f"[{ids}]"))


def _total(tx: Tx, view: View) -> int:
    """About how many messages the view has. All Mail holds those of the other folders again."""
    if view.archives or view.barred:
        # All Mail's own count includes the inbox, which such a view leaves out.
        return tx.execute(select(func.count()).where(views.visible(view))).scalar_one()
    by_mailbox = defaultdict(list)
    for folder in views.visible_folders(tx, view):
        by_mailbox[folder.mailbox_id].append(folder)
    return sum(
        sum(folder.messages for folder in [each for each in own if each.is_all_mail] or own)
        for own in by_mailbox.values()
    )
