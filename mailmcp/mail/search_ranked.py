"""`sort: relevance`: reads candidates, scores them off the event loop, and pages through them.

Messages are scored a pool at a time, in their rough order. A cursor holds the words' weights, the bounds of
its pool and the last score, so mail that arrives or goes meanwhile does not shift the pages.
"""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from mailmcp.mail.caller import Caller
from mailmcp.mail.search_rows import Sought
from mailmcp.query import ranking, snippets, tree
from mailmcp.query.question import Question
from mailmcp.query.ranking import Holders, Scorer
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import best_first
from mailmcp.store.search.best_first import Pool, Postings


class Position(NamedTuple):
    """A place in the ranked list. Its bounds are rough keys, and `last` is a final one."""

    weights: list[int]
    newest: int  # the highest id that took part
    ceiling: int | None = None
    floor: int | None = None
    last: int | None = None


@dataclass(frozen=True)
class Ranked:
    positions: dict[int, Position]  # by message id, best first: where to go on after that message
    visible: list[Folder]
    searched: list[Folder]
    sought: Sought
    unmatched: list[str]


async def rank(caller: Caller, view: View, question: Question, limit: int, start: Position | None) -> Ranked:
    """The best `limit` messages after `start`."""
    postings = await caller.db.read(best_first.postings, view, question.words)
    holders, keys, at = await asyncio.to_thread(_rough, postings, start)
    scorer = Scorer(question.words, holders, at.weights)
    positions: dict[int, Position] = {}
    while True:
        pool = await caller.db.read(best_first.pool, view, question.filter, keys, at.floor)
        for key in await asyncio.to_thread(_scored, scorer, pool, at.newest):
            if (at.last is None or key < at.last) and len(positions) < limit:
                positions[ranking.id_of(key)] = at._replace(floor=pool.floor, last=key)
        if len(positions) == limit or not pool.floor:
            break
        at = Position(at.weights, at.newest, pool.floor)
        keys = [key for key in keys if key < pool.floor]

    pairs = zip(question.words, holders, strict=True)
    unmatched = [word.text for word, each in pairs if not (each.anywhere or each.in_file)]
    return Ranked(positions, pool.visible, pool.searched, _sought(question, scorer), unmatched)


def _rough(postings: Postings, start: Position | None) -> tuple[list[Holders], list[int], Position]:
    holders = postings.holders()
    if start is None:
        newest = max(
            (max(ids) for each in holders for ids in (each.anywhere, each.in_file) if ids), default=0
        )
        weights = ranking.weights(holders, postings.total)
        return holders, ranking.rough_order(holders, weights), Position(weights, newest)
    keys = ranking.rough_order(holders, start.weights)
    below = keys if start.ceiling is None else [key for key in keys if key < start.ceiling]
    return holders, [key for key in below if ranking.id_of(key) <= start.newest], start


def _scored(scorer: Scorer, pool: Pool, newest: int) -> list[int]:
    scores = {id: scorer.score(id, terms, outline) for id, terms, outline in pool.starts()}
    return ranking.final_order(scores, pool.threads, newest)


def _sought(question: Question, scorer: Scorer) -> Sought:
    """Snippets show a phrase, or else the rarest word. They come from a file that adds to the message."""
    rarest_first = sorted(range(len(question.words)), key=lambda at: -scorer.weights[at])
    finders = {at: ranking.finder(question.words[at]) for at in rarest_first}
    asked = {word.text for word in question.words} & {
        term.rpartition("_")[2]
        for leaf in tree.wanted_words(question.filter)
        if leaf.in_file and not leaf.quoted
        for term in leaf.terms
    }

    def in_files(id: int) -> list[snippets.Finder]:
        held = [at for at in rarest_first if id in scorer.holders[at].in_file]
        added = [
            at for at in held if id not in scorer.holders[at].anywhere or question.words[at].text in asked
        ]
        return [finders[at] for at in dict.fromkeys([*added, *held])] if added else []

    return Sought([*snippets.sought(question.filter), *finders.values()], in_files)
