"""The part of the mirror that one grant can see. Every read of messages goes through one."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, or_, true

from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import CODES, Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import codes, folders
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.tables.mirror import messages, placements


@dataclass(frozen=True)
class View:
    mailboxes: list[Mailbox]
    # None where the grant is not limited to folders.
    folder_ids: frozenset[int] | None = None
    # Those of them that are Gmail's All Mail, granted as the archive. They show no message that is also in
    # one of `unarchived`: the inbox, Sent, Drafts, junk or trash.
    archives: frozenset[int] = frozenset()
    unarchived: frozenset[int] = frozenset()
    # Whether it shows only the sender and date of mail with a live sign-in code: see codes.py.
    withholds: bool = False
    # The excluded folders, whose very names are private, less those with a role such as the trash.
    excluded: frozenset[int] = frozenset()
    # Folders that were just excluded and are not erased yet. Their mail shows through no other folder.
    barred: frozenset[int] = frozenset()

    @property
    def mailbox_ids(self) -> list[int]:
        return [mailbox.id for mailbox in self.mailboxes]

    @property
    def extent(self) -> Hashable:
        """A value that is equal only for views that see the same mail."""
        return tuple({**vars(self), "mailboxes": tuple(self.mailbox_ids)}.values())

    def only(self, mailbox: Mailbox) -> "View":
        return replace(self, mailboxes=[mailbox])

    def sees_message(self, placed_in: Collection[int]) -> bool:
        """Whether a message of one of the view's mailboxes is visible, given all the folders that hold it."""
        if not self.barred.isdisjoint(placed_in):
            return False
        archived = self.unarchived.isdisjoint(placed_in)
        return any(self.sees_folder(id) and (archived or id not in self.archives) for id in placed_in)

    def seen_among(self, placed: Iterable[tuple[int, int]]) -> set[int]:
        """The visible messages, given each of their placements as a message's id and a folder's."""
        folders_of = defaultdict(list)
        for message_id, folder_id in placed:
            folders_of[message_id].append(folder_id)
        return {id for id, own in folders_of.items() if self.sees_message(own)}

    def sees_folder(self, folder_id: int) -> bool:
        return folder_id not in self.excluded and (self.folder_ids is None or folder_id in self.folder_ids)


def of(tx: Tx, grant: Grant) -> View:
    allowed = grant.mailbox_ids
    own = mailboxes.of(tx, grant.person_id)
    chosen = [mailbox for mailbox in own if allowed is None or mailbox.id in allowed]
    view = View(chosen, withholds=CODES not in grant.scopes)
    if grant.folders is None and not any(mailbox.config.exclude_folders for mailbox in chosen):
        return view
    every = folders.of(tx, view.mailbox_ids)
    view = replace(view, excluded=frozenset(each.id for each in every if not (each.mirrored or each.role)))
    # Until the worker has erased a folder that was just excluded, the view is limited to the others.
    leaving: set[int] = set()
    for mailbox in chosen:
        its = [each for each in every if each.mailbox_id == mailbox.id]
        if ids := folders.being_excluded(its, mailbox.config.exclude_folders):
            leaving |= ids
            view = replace(view, barred=view.barred | (ids & folders.may_be_private(its)))
    if grant.folders is None:
        return replace(view, folder_ids=frozenset(each.id for each in every) - leaving) if leaving else view
    granted = [(name, folder) for name in grant.folders for folder in folders.named(every, name)]
    folder_ids = frozenset(folder.id for _, folder in granted) - leaving
    whole = {
        folder.id for name, folder in granted if not (folder.is_all_mail and folders.means_archive(name))
    }
    unarchived = frozenset(folder.id for folder in every if folder.role in folders.ROLES)
    return replace(view, folder_ids=folder_ids, archives=folder_ids - whole, unarchived=unarchived)


def visible_folders(tx: Tx, view: View) -> list[Folder]:
    return [folder for folder in folders.of(tx, view.mailbox_ids) if view.sees_folder(folder.id)]


def hidden_labels(tx: Tx, view: View) -> set[str]:
    """The labels that the view must not show or match: on Gmail, the names of the folders outside it."""
    if view.folder_ids is None:
        return set()
    every = folders.of(tx, view.mailbox_ids)
    seen = {folder.name for folder in every if view.sees_folder(folder.id)}
    return {folder.name for folder in every} - seen


def visible(view: View, table: Any = messages) -> ColumnElement[bool]:
    """The condition that a row of `messages`, or of an alias of it, is in the view.

    With it, SQLite reads the whole mailbox rather than use the index of handles or threads. For a few
    messages, call `View.sees_message`.
    """
    condition = and_(table.c.mailbox_id.in_(view.mailbox_ids), table.c.hidden_since.is_(None))
    if view.folder_ids is None:
        return condition
    return and_(condition, _placed_in(view.folder_ids, table), not_ruled_out(view, table))


def readable(view: View) -> ColumnElement[bool]:
    """The condition that the view shows the words of a row of `messages`."""
    return ~codes.LIVE if view.withholds else true()


def not_ruled_out(view: View, table: Any = messages) -> ColumnElement[bool]:
    """The condition that leaves out `barred` mail, and unarchived mail that shows only through All Mail."""
    allowed = ~_placed_in(view.barred, table) if view.barred else true()
    if not (view.archives and view.folder_ids):
        return allowed
    shown = or_(_placed_in(view.folder_ids - view.archives, table), ~_placed_in(view.unarchived, table))
    return and_(allowed, shown)


def _placed_in(folder_ids: Collection[int], table: Any) -> ColumnElement[bool]:
    placed = placements.alias()
    found = exists(placed.c.uid).where(placed.c.message_id == table.c.id, placed.c.folder_id.in_(folder_ids))
    return found.correlate_except(placed)
