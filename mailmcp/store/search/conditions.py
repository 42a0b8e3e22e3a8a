"""A parsed query as conditions on the messages of one view."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Integer, and_, exists, false, literal_column, or_, select, true, tuple_

from mailmcp.errors import NotFound
from mailmcp.query import tokens, tree
from mailmcp.query.tree import And, Bound, Is, Label, Me, Node, Not, Or, Words
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import folders, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import full_text
from mailmcp.store.tables.index import appearances, people
from mailmcp.store.tables.mirror import labels, messages, placements

# Searched only when the query names them.
SET_ASIDE = ("junk", "trash", "drafts")

Condition = ColumnElement[bool]

_PLACED = placements.alias("placed")
_ONE = literal_column("1", Integer)


def any_row(column: Any, *where: Condition) -> Condition:
    """EXISTS, asked anew for each message. Given the real one, a planner may read whole folders first."""
    found = select(column).where(*where).correlate_except(column.table).limit(_ONE)
    return found.scalar_subquery().is_not(None)


def placed_in(among: Collection[Folder], message: Any = messages) -> Condition:
    if not among:
        return false()
    placed = _PLACED.c
    return any_row(placed.uid, placed.message_id == message.c.id, placed.folder_id.in_([f.id for f in among]))


def kept_in(chosen: list[Folder], every: list[Folder], message: Any = messages) -> Condition:
    """All Mail shows drafts too, and on Proton junk and trash, so it vouches for none of those."""
    merged = [folder for folder in chosen if folder.role == "all"]
    plainly = placed_in([folder for folder in chosen if folder.role != "all"], message)
    if not merged:
        return plainly
    others = [folder for folder in every if folder not in chosen]
    return or_(plainly, and_(placed_in(merged, message), ~placed_in(others, message)))


def first_id(seconds: int) -> int:
    """The lowest id that a message of this date can have."""
    return min(max(seconds, 0), 2**33 - 1) << 30


def own_addresses(view: View) -> list[tuple[int, str]]:
    """Each mailbox's id with each address that it sends from."""
    return [
        (mailbox.id, address)
        for mailbox in view.mailboxes
        for address in sorted({mailbox.address, *(one.address.lower() for one in mailbox.config.identities)})
    ]


class Conditions:
    def __init__(self, tx: Tx, view: View, query: Node) -> None:
        self.tx, self.view = tx, view
        self.folders = views.visible_folders(tx, view)
        query = self._with_addresses(query)
        # All of these must hold.
        self.parts = list(query.parts if isinstance(query, And) else [query])
        asked_for = [
            folder
            for leaf, wanted in tree.leaves(query)
            if wanted and isinstance(leaf, tree.InFolder | Label)
            for folder in self.named(leaf)
        ]
        self.searched = [f for f in self.folders if f.role not in SET_ASIDE or f in asked_for]

    def in_reach(self) -> Condition:
        return and_(views.visible(self.view), kept_in(self.searched, self.folders))

    def named(self, leaf: tree.InFolder | Label) -> list[Folder]:
        found = folders.named(self.folders, leaf.name)
        # Not every mailbox has a folder for each role, and `-in:junk` should work in all.
        if found or isinstance(leaf, Label) or leaf.name.casefold() in folders.ROLE_WORDS:
            return found
        if leaf.name.casefold() == tree.ANYWHERE:
            return self.folders
        raise NotFound(
            f"There is no folder {leaf.name[:100]!r}. Call list_folders for the names, and put one "
            'that has spaces in quotes: in:"Two Words".'
        )

    def of(self, node: Node) -> Condition:
        if full_text.only_words(node):
            return messages.c.id.in_(full_text.matches(self.tx, node))
        match node:
            case And(parts):
                return and_(true(), *map(self.of, parts))
            case Or(parts):
                return or_(false(), *map(self.of, parts))
            case Not(part):
                return ~self.of(part)
            case tree.InFolder():
                return self._in_folder(node)
            case Label():
                return or_(placed_in(self.named(node)), self._labelled(node.name))
            case Bound("after" | "before" as kind, seconds):
                first = first_id(seconds)
                return messages.c.id >= first if kind == "after" else messages.c.id < first
            case Bound(kind, size):
                return messages.c.size > size if kind == "larger" else messages.c.size < size
            case Is("unanswered"):
                return self._unanswered()
            case Is("awaiting"):
                return self._awaiting()
        assert isinstance(node, Is)
        return messages.c["has_attachments" if node.state == "attachment" else node.state] == true()

    def _with_addresses(self, node: Node) -> Node:
        if isinstance(node, Me):
            own = sorted({address for _, address in own_addresses(self.view)})
            return Or(tuple(Words((tokens.whole_address(node.field, address),)) for address in own))
        if isinstance(node, And | Or):
            return type(node)(tuple(map(self._with_addresses, node.parts)))
        return Not(self._with_addresses(node.part)) if isinstance(node, Not) else node

    def _in_folder(self, leaf: tree.InFolder) -> Condition:
        found = self.named(leaf)
        if leaf.name.casefold() != "archive":
            return placed_in(found)
        # Where All Mail stands in for an archive, archived means out of the inbox.
        merged = {folder.mailbox_id for folder in found if folder.role == "all"}
        inboxes = [f for f in self.folders if f.role == "inbox" and f.mailbox_id in merged]
        return and_(placed_in(found), ~placed_in(inboxes))

    def _labelled(self, name: str) -> Condition:
        # The two databases fold case differently, so the spellings are compared here.
        spellings = [label for label in self._labels if _label_key(label) == _label_key(name)]
        return exists().where(labels.c.message_id == messages.c.id, labels.c.label.in_(spellings))

    @cached_property
    def _labels(self) -> list[str]:
        return list(self.tx.scalars(select(labels.c.label).distinct()))

    def _unanswered(self) -> Condition:
        """In each thread, the last mail that a person wrote to me, unless I have written since."""
        later = messages.alias()
        return and_(
            self._to_me(messages),
            ~self._mine(messages),
            ~messages.c.answered,
            ~self._in_thread(later, later.c.id > messages.c.id, or_(self._mine(later), self._to_me(later))),
        )

    def _awaiting(self) -> Condition:
        """My mail to someone else that ends its thread. An out-of-office reply is no answer."""
        other, recipient = messages.alias(), appearances.alias()
        to_another = any_row(
            recipient.c.field,
            recipient.c.message_id == messages.c.id,
            recipient.c.field != "from",
            recipient.c.person_id.not_in(self._me),
        )
        later = and_(other.c.id > messages.c.id, ~other.c.automatic)
        return and_(
            ~messages.c.automatic,
            self._mine(messages),
            to_another,
            ~self._in_thread(other, or_(later, other.c.list_id != "")),
        )

    def _in_thread(self, other: Any, *conditions: Condition) -> Condition:
        kept = [folder for folder in self.folders if folder.role not in SET_ASIDE]
        seen = kept_in(kept, self.folders, other), views.not_only_in_all_mail(self.view, other)
        return any_row(other.c.id, other.c.thread == messages.c.thread, *conditions, *seen)

    def _mine(self, message: Any) -> Condition:
        sent = [folder for folder in self.folders if folder.role == "sent"]
        return or_(self._names_me(message, "from"), placed_in(sent, message))

    def _to_me(self, message: Any) -> Condition:
        return and_(~message.c.automatic, message.c.list_id == "", self._names_me(message, "to"))

    def _names_me(self, message: Any, field: str) -> Condition:
        named = appearances.alias()
        where = (named.c.message_id == message.c.id, named.c.field == field, named.c.person_id.in_(self._me))
        return any_row(named.c.field, *where)

    @cached_property
    def _me(self) -> Any:
        me = people.alias()
        own = own_addresses(self.view)
        # SQLite uses no index for a list of pairs, so the plain lists narrow it first.
        found = select(me.c.id).where(
            me.c.mailbox_id.in_(self.view.mailbox_ids),
            me.c.address.in_({address for _, address in own}),
            tuple_(me.c.mailbox_id, me.c.address).in_(own),
        )
        return select(found.cte().c.id)


def _label_key(label: str) -> str:
    """Gmail's search writes a space in a label as a hyphen, and an IMAP keyword cannot hold one."""
    return label.casefold().replace(" ", "-").replace("_", "-")
