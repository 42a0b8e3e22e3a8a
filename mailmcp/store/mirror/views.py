"""The part of the mirror that one grant can see. Every read of messages goes through one."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, exists

from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import folders
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.tables.mirror import messages, placements


@dataclass(frozen=True)
class View:
    mailboxes: list[Mailbox]
    # None where the grant is not limited to folders.
    folder_ids: frozenset[int] | None = None

    @property
    def mailbox_ids(self) -> list[int]:
        return [mailbox.id for mailbox in self.mailboxes]

    def only(self, mailbox: Mailbox) -> "View":
        return View([mailbox], self.folder_ids)

    def sees(self, mailbox_id: int, folder_id: int) -> bool:
        """A placement. A message is visible exactly when one of its placements is."""
        return mailbox_id in self.mailbox_ids and self.sees_folder(folder_id)

    def sees_folder(self, folder_id: int) -> bool:
        return self.folder_ids is None or folder_id in self.folder_ids


def of(tx: Tx, grant: Grant) -> View:
    allowed = grant.mailbox_ids
    view = View([mailbox for mailbox in mailboxes.every(tx) if allowed is None or mailbox.id in allowed])
    if grant.folders is None:
        return view
    every = folders.of(tx, view.mailbox_ids)
    return View(view.mailboxes, frozenset(f.id for name in grant.folders for f in folders.named(every, name)))


def visible_folders(tx: Tx, view: View) -> list[Folder]:
    return [folder for folder in folders.of(tx, view.mailbox_ids) if view.sees_folder(folder.id)]


def visible(view: View, table: Any = messages) -> ColumnElement[bool]:
    """The condition on `messages`, or on an alias of it.

    Given this, SQLite reads the whole mailbox sooner than use an index of handles or threads: use `sees`.
    """
    condition = and_(table.c.mailbox_id.in_(view.mailbox_ids), table.c.hidden_since.is_(None))
    if view.folder_ids is None:
        return condition
    placed = placements.alias()
    return and_(
        condition,
        exists(placed.c.uid).where(
            placed.c.message_id == table.c.id, placed.c.folder_id.in_(view.folder_ids)
        ),
    )
