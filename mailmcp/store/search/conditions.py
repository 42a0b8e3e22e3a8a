"""A parsed query as conditions on the messages of one view."""

from functools import cached_property

from sqlalchemy import and_, exists, false, or_, select, true

from mailmcp.dated_ids import first_id
from mailmcp.errors import NotFound
from mailmcp.query.index import tokens
from mailmcp.query.language import tree
from mailmcp.query.language.tree import And, Bound, Is, Label, Me, Node, Not, Or, Words
from mailmcp.store.accounts import own_addresses
from mailmcp.store.changes import snoozes
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import codes, folders, later_news, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search import full_text
from mailmcp.store.search.reach import SET_ASIDE, Condition, any_row, kept_in, placed_in
from mailmcp.store.search.waiting import Waiting
from mailmcp.store.tables.mirror import labels, messages, placements

SHALLOW = 5  # levels of a query
_COLUMNS = {"attachment": "has_attachments"}
# Gmail's own labels that are no folders.
_OWN_LABELS: dict[str, Node] = {
    "starred": Is("flagged"),
    "flagged": Is("flagged"),
    "unread": Is("unread"),
    "snoozed": Is("snoozed"),
    "important": Is("important"),
}


def own_label(name: str) -> Node | None:
    """The state that one of Gmail's own labels stands for, as in `label:starred` or `in:important`."""
    return _OWN_LABELS.get(name.casefold().removeprefix("[gmail]/").removeprefix("\\"))


class Conditions:
    def __init__(self, tx: Tx, view: View, query: Node) -> None:
        self.tx, self.view = tx, view
        self.folders = views.visible_folders(tx, view)
        query = self._resolved(query)
        if view.withholds:
            query = codes.guarded(query)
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
        """Whether the view includes the message, in a folder that this query searches."""
        return and_(views.visible(self.view), kept_in(self.searched, self.folders))

    def named(self, leaf: tree.InFolder | Label) -> list[Folder]:
        """The folders that `in:` or `label:` names."""
        found = folders.named(self.folders, leaf.name)
        if isinstance(leaf, Label) and leaf.name.endswith("*"):
            # A prefix means the owner's own folders: `label:t*` must not bring in the trash.
            return [each for each in self.folders if not each.role and _label_fits(each.name, leaf.name)]
        # Not every mailbox has a folder for each role, and `-in:junk` should work in all.
        if (
            found
            or isinstance(leaf, Label)
            or leaf.name.casefold() in folders.ROLE_WORDS
            or own_label(leaf.name)
        ):
            return found
        if leaf.name.casefold() == tree.ANYWHERE:
            return self.folders
        raise NotFound(
            f"There is no folder {leaf.name[:100]!r}.",
            agent='Call list_folders for the names, and put one that has spaces in quotes: in:"Two Words".',
        )

    def ruled_out(self, leaf: tree.InFolder) -> list[Folder]:
        """The folders whose mail `in:archive` leaves out, where All Mail stands in for an archive."""
        if leaf.name.casefold() != "archive":
            return []
        merged = {folder.mailbox_id for folder in self.named(leaf) if folder.is_all_mail}
        return [f for f in self.folders if f.role in ("inbox", "sent", "drafts") and f.mailbox_id in merged]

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
            case Bound("after" | "before"):
                return _in_time(node)
            case Bound(kind, size):
                return messages.c.size > size if kind == "larger" else messages.c.size < size
            case Is("unanswered" | "awaiting" as state):
                return self._hoisted(self.waiting.of(state))
            case codes.READABLE:
                return views.readable(self.view)
            case Is("important"):
                placed = placements.alias().c
                marked = placed.flags.contains(folders.IMPORTANT, autoescape=True)
                by_gmail = any_row(placed.uid, placed.message_id == messages.c.id, marked)
                return or_(by_gmail, self._labelled("$Important"))  # RFC 8457
            case Is("bounced"):
                return later_news.has_bounced(self.view)
            case Is("invite"):
                return later_news.HAS_INVITE
            case Is("snoozed"):
                return snoozes.is_snoozed(self.view)
        assert isinstance(node, Is)
        return messages.c[_COLUMNS.get(node.state, node.state)] == true()

    def _resolved(self, node: Node) -> Node:
        """The query with the mailboxes' addresses for `me`, and states for Gmail's own labels."""
        if isinstance(node, tree.InFolder | Label) and (state := own_label(node.name)):
            # On other servers the owner may have a folder of that name.
            with_folder = {folder.mailbox_id for folder in self.named(node)}
            return node if with_folder == set(self.view.mailbox_ids) else Or((Label(node.name), state))
        if isinstance(node, Me):
            return Or(tuple(Words((tokens.whole_address(node.field, address),)) for address in self._me))
        if isinstance(node, And | Or):
            return type(node)(tuple(map(self._resolved, node.parts)))
        return Not(self._resolved(node.part)) if isinstance(node, Not) else node

    def _hoisted(self, condition: Condition) -> Condition:
        """A deep condition, moved to the top of a deep query's SQL, where SQLite's parser has room for it."""
        if _depth(And(tuple(self.parts))) <= SHALLOW:
            return condition
        own = messages.c.mailbox_id.in_(self.view.mailbox_ids)
        return messages.c.id.in_(select(select(messages.c.id).where(own, condition).cte().c.id))

    def _in_folder(self, leaf: tree.InFolder) -> Condition:
        return and_(placed_in(self.named(leaf)), ~placed_in(self.ruled_out(leaf)))

    def _labelled(self, name: str) -> Condition:
        # The two databases fold case differently, so the spellings are compared here.
        spellings = [label for label in self._labels if _label_fits(label, name)]
        return exists().where(labels.c.message_id == messages.c.id, labels.c.label.in_(spellings))

    @cached_property
    def _me(self) -> list[str]:
        return sorted(own_addresses.seen_in_mail(self.tx, self.view.mailboxes))

    @cached_property
    def _labels(self) -> list[str]:
        every = self.tx.scalars(select(labels.c.label).distinct())
        return sorted(set(every) - views.hidden_labels(self.tx, self.view))

    @cached_property
    def waiting(self) -> Waiting:
        return Waiting(self.view, self.folders)


def _depth(node: Node) -> int:
    if isinstance(node, And | Or):
        return 1 + max(map(_depth, node.parts), default=0)
    return 1 + _depth(node.part) if isinstance(node, Not) else 0


def _in_time(bound: Bound) -> Condition:
    later = messages.c.id >= first_id(bound.value)
    if bound.by_arrival:
        later = or_(later, and_(messages.c.arrived.is_not(None), messages.c.arrived >= bound.value))
    return later if bound.kind == "after" else ~later


def _label_fits(label: str, typed: str) -> bool:
    if typed.endswith("*"):
        return _label_key(label).startswith(_label_key(typed[:-1]))
    return _label_key(label) == _label_key(typed)


def _label_key(label: str) -> str:
    """A label as it is compared. Gmail's search writes a space as a hyphen, and a keyword cannot hold one."""
    return label.casefold().replace(" ", "-").replace("_", "-")
