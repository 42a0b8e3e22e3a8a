"""Searching and counting, over every folder and mailbox that the caller may see."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from mailmcp.cursors import Cursors
from mailmcp.errors import Invalid, Unavailable
from mailmcp.mail.caller import Caller, incomplete, needs
from mailmcp.mail.message_page import url_of
from mailmcp.mail.results import PAGE_BYTES, Outside, as_json, clip, fitting
from mailmcp.mail.search.ranked import Position, rank
from mailmcp.mail.search.rows import Messages, Sought, Summary, summaries
from mailmcp.query.index import snippets
from mailmcp.query.language import parser, tree
from mailmcp.query.language.tree import Node
from mailmcp.query.ranking import question
from mailmcp.query.ranking.question import Question
from mailmcp.store.auth.grants import READ
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import counts, details, files, misses, newest_first
from mailmcp.store.search.conditions import own_label
from mailmcp.store.search.details import Found

Sort = Literal["newest", "relevance"]

MAX_GROUPS = 100
# Packed contents larger than this together are unpacked off the event loop.
QUICK_BYTES = 100_000
# Conditions on flags that no counter of a folder shows. Without CONDSTORE, only a comparison finds a change.
UNCOUNTED = [tree.Is(state) for state in ("flagged", "answered", "unanswered", "important")]
SOON_COMPARED = 200  # messages; a larger folder's flags can be minutes old: see worker/sync/pending.py


class Group(BaseModel):
    key: str
    total: int
    unread: int


class Count(Outside):
    total: int
    unread: int
    groups: list[Group]
    more_groups: int | None = Field(description="How many smaller groups are left out.")
    hint: str | None = Field(description="Why nothing matches, or a label that no mail has.")


@needs(READ)
async def search_messages(
    caller: Caller,
    query: str = "",
    mailbox: str | None = None,
    limit: int = 20,
    cursor: str | None = None,
    sort: Sort = "newest",
) -> Messages:
    view = caller.within(mailbox)
    asked = (query.strip(), view.mailbox_ids if mailbox else None)
    if sort == "newest":
        return await _newest(
            caller, view, _parse(caller, query), limit, caller.cursors("search", *asked), cursor
        )
    described, cursors = (
        question.parse(query, caller.zone),
        caller.cursors(sort, *asked),
    )
    if described.words:
        return await _best(caller, view, described, limit, cursors, cursor)
    return await _newest(caller, view, described.filter, limit, cursors, cursor)


@needs(READ)
async def newest_in(caller: Caller, folder: Folder) -> Messages:
    """The newest messages of a folder, with a cursor that a search for `in:"name"` continues."""
    view = caller.view.only(caller.mailbox_by_id(folder.mailbox_id))
    cursors = caller.cursors("search", f'in:"{folder.name}"', view.mailbox_ids)
    return await _newest(caller, view, tree.InFolder(folder.name), 20, cursors, None)


async def _newest(
    caller: Caller, view: View, node: Node, limit: int, cursors: Cursors, cursor: str | None
) -> Messages:
    in_files = snippets.sought(node, in_file=True)
    sought = Sought(snippets.sought(node), lambda _: in_files)
    before = cursors.read(cursor, newest_first.NEWEST)
    unread = [] if cursor else await _not_indexed(caller, view, node)
    page = await caller.db.read_eagerly(
        newest_first.page, view, node, limit + 1, before, texts=bool(sought.in_text)
    )
    rows = await _rows(caller, page.messages[:limit], sought)
    reasons = [] if cursor else await _about_files(caller, view, node, found=bool(rows)) + unread
    hint = None if cursor else await _about_labels(caller, view, node)
    return Messages(
        messages=rows,
        url=url_of(caller, "{message}") if rows else None,
        hint=hint if hint or rows or cursor else await _why_nothing(caller, view, node),
        incomplete=incomplete(caller, view, page.searched, reasons + _about_flags(view, node, page.searched)),
        next_cursor=cursors.write(page.positions[page.messages[len(rows) - 1].id])
        if page.messages[len(rows) :]
        else None,
    )


async def _best(
    caller: Caller, view: View, described: Question, limit: int, cursors: Cursors, cursor: str | None
) -> Messages:
    start = Position(*cursors.read(cursor)) if cursor else None
    reasons = await _being_indexed(caller, view) + await _files_unread(caller, view)
    ranked = await rank(caller, view, described, limit + 1, start)
    found = await caller.db.read(details.of, view, ranked.visible, list(ranked.positions), texts=True)
    rows = await _rows(caller, found[:limit], ranked.sought)
    if not ranked.any_held:
        hint = "No indexed text has any of these words, inflected or inside a long word. Try other words."
    else:
        hint = "No mail that meets the conditions has any of the words. Drop a condition, or add in:anywhere."
    if caller.installation.settings.meaning_model and not ranked.by_meaning:
        reasons.append("The model for search by meaning is not loaded, so only words were matched.")
    reasons += _about_flags(view, described.filter, ranked.searched)
    if ranked.is_cut and not found[len(rows) :]:
        reasons.append(
            "Ranked results end here, and more mail has some of the words. Add words or conditions."
        )
    return Messages(
        messages=rows,
        url=url_of(caller, "{message}") if rows else None,
        hint=None
        if cursor
        else await _about_labels(caller, view, described.filter) or (None if rows else hint),
        incomplete=incomplete(caller, view, ranked.searched, reasons),
        next_cursor=cursors.write(ranked.positions[found[len(rows) - 1].id]) if found[len(rows) :] else None,
        ranked=True,
    )


async def _rows(caller: Caller, shown: list[Found], sought: Sought) -> list[Summary]:
    """The rows of as many of these messages as fit in a result."""
    with_files = [found.id for found in shown if found.has_attachments and sought.in_files(found.id)]
    texts = await caller.db.read(files.texts, with_files) if with_files else {}
    if texts or sum(len(found.packed or b"") for found in shown) > QUICK_BYTES:
        return fitting(await asyncio.to_thread(summaries, caller, shown, sought, texts), PAGE_BYTES)
    return fitting(summaries(caller, shown, sought, texts), PAGE_BYTES)


async def _why_nothing(caller: Caller, view: View, node: Node) -> str | None:
    """A hint for an empty result: which word of the query found nothing, and what to call next."""
    if not any(wanted and isinstance(leaf, tree.Words) for leaf, wanted in tree.leaves(node)):
        return None
    missed = await caller.db.read(misses.explain, view, node)
    if missed.in_files:
        return 'Only attachments have a match. Call search_messages with sort "relevance".'
    if missed.set_aside:
        return "Junk, trash or drafts have a match. Add in:anywhere to the query."
    cause = "Each word is in some mail, but no mail meets the whole query."
    if missed.unmatched:
        cause = f"No indexed text has {' or '.join(as_json(clip(word, 60)) for word in missed.unmatched)}."
    if missed.longer:
        cause += f" Mail has the longer words {', '.join(map(as_json, missed.longer))}."
    if not tree.wanted_words(node):  # a ranked search holds to the same conditions
        return f"{cause} {'Check the spelling, or drop' if missed.unmatched else 'Drop'} a condition."
    return (
        f'{cause} Call search_messages with sort "relevance": there, plain words may be missing or inflected.'
    )


async def _about_files(caller: Caller, view: View, node: Node, *, found: bool) -> list[str]:
    """What an exact search may be missing inside attachments."""
    words = tree.wanted_words(node)
    reasons = []
    if not all(word.in_file for word in words) and await caller.db.read_eagerly(
        misses.more_in_files, view, node
    ):
        reasons.append(
            'More messages have these words inside attachments. Search with content: or sort "relevance".'
        )
    if words and not found and not any(word.in_file for word in words):
        reasons += await _files_unread(caller, view)
    if words and not found and view.withholds and await caller.db.read(misses.any_withheld, view):
        reasons.append("Recent mail with sign-in codes is withheld, and found only by from: or to:.")
    return reasons


async def _about_labels(caller: Caller, view: View, node: Node) -> str | None:
    """A hint that names the query's labels that no mail has."""
    unused = await caller.db.read(misses.unused_labels, view, node) if _has_labels(node) else []
    names = " or ".join(dict.fromkeys(as_json(clip(name, 60)) for name, _ in unused[:5]))
    return f"No mail has the label {names}." if unused else None


def _about_flags(view: View, node: Node, searched: Sequence[Folder]) -> list[str]:
    """Which mailboxes may have changed flags that the query asks about, unknown to the mirror."""
    # A folder without a role may be compared only every few hours, however small it is.
    late = {f.mailbox_id for f in searched if not f.modseq and f.messages > (SOON_COMPARED if f.role else 0)}
    if not (late and (_has_labels(node) or any(leaf in UNCOUNTED for leaf, _ in tree.leaves(node)))):
        return []
    return [
        f"The server of {mailbox.address} does not report flags and labels that other programs change, "
        "so such changes of the last hours may be missing."
        for mailbox in view.mailboxes
        if mailbox.id in late
    ]


def _has_labels(node: Node) -> bool:
    return any(
        isinstance(leaf, tree.Label) or (isinstance(leaf, tree.InFolder) and own_label(leaf.name))
        for leaf, _ in tree.leaves(node)
    )


async def _not_indexed(caller: Caller, view: View, node: Node) -> list[str]:
    """What the index lacks for an exact search. Call it before searching: the index may catch up."""
    if not any(isinstance(leaf, tree.Words | tree.Me) for leaf, _ in tree.leaves(node)):
        return []
    in_files = any(word.in_file for word in tree.wanted_words(node))
    return await _being_indexed(caller, view) + (await _files_unread(caller, view) if in_files else [])


async def _being_indexed(caller: Caller, view: View) -> list[str]:
    return [
        f"{address} is being indexed again after an upgrade, so older mail may be missed."
        for address in await caller.db.look_up(misses.being_indexed, view)
    ]


async def _files_unread(caller: Caller, view: View) -> list[str]:
    """Which mailboxes have attachments that are not in the index."""
    waiting = await caller.db.read(files.unfinished, view)
    return [
        f"The attachments of {mailbox.address} are "
        + ("still being read, so words in them may be missed." if mailbox.id in waiting else "not searched.")
        for mailbox in view.mailboxes
        if mailbox.id in waiting or not mailbox.config.index_attachments
    ]


@needs(READ)
async def count_messages(
    caller: Caller, query: str = "", mailbox: str | None = None, by: counts.By | None = None
) -> Count:
    view, node = caller.within(mailbox), _parse(caller, query)
    unread = await _not_indexed(caller, view, node)
    found = await caller.db.read(counts.count, view, node, by, caller.zone)
    reasons = await _about_files(caller, view, node, found=bool(found.total)) + unread
    largest = sorted(found.group_totals.items(), key=lambda group: (-group[1], group[0]))[:MAX_GROUPS]
    groups = fitting(
        [Group(key=clip(key, 300), total=n, unread=found.group_unread[key]) for key, n in largest],
        PAGE_BYTES,
    )
    hint = await _about_labels(caller, view, node)
    return Count(
        total=found.total,
        unread=found.unread,
        groups=groups,
        hint=hint if hint or found.total else await _why_nothing(caller, view, node),
        more_groups=len(found.group_totals) - len(groups) or None,
        incomplete=incomplete(
            caller, view, found.searched, reasons + _about_flags(view, node, found.searched)
        ),
    )


async def matching(caller: Caller, view: View, query: str, limit: int) -> list[int]:
    """The newest `limit` of the messages that `count_messages` counts for this query."""
    return await caller.db.read(newest_first.ids, view, _parse(caller, query), limit)


async def check_for_move(caller: Caller, view: View, query: Node) -> None:
    """Refuse a move's query if a negation in it may fail to exclude the mail that it names."""
    if _has_labels(query):
        for name, wanted in await caller.db.read(misses.unused_labels, view, query):
            if not wanted:
                raise Invalid(
                    f"No mail has the label {name[:100]!r}, so leaving it out would spare nothing. "
                    "Check its spelling, or drop it from the query."
                )
    by_header = any(
        isinstance(leaf, tree.Words) and not (wanted or leaf.shown) for leaf, wanted in tree.leaves(query)
    )
    if by_header and (behind := await caller.db.look_up(misses.being_indexed, view)):
        raise Unavailable(
            f"{behind[0]} is being indexed again after an upgrade, and until then this query may take mail "
            "that it rules out. Try again later."
        )


def _parse(caller: Caller, query: str) -> Node:
    return parser.parse(query, caller.zone)
