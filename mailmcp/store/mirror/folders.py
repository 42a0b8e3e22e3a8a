"""Folders as callers see them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.mirror import folders

ROLES = ("inbox", "sent", "drafts", "archive", "junk", "trash")
ROLE_WORDS = {role: role for role in ROLES} | {"spam": "junk", "draft": "drafts", "bin": "trash"}


@dataclass(frozen=True)
class Folder:
    id: int
    mailbox_id: int
    name: str
    role: str | None
    mirrored: bool
    messages: int
    unread: int
    on_server: int


_OF = (
    select(*[folders.c[name] for name in Folder.__dataclass_fields__])
    .where(folders.c.mailbox_id.in_(bindparam("mailboxes", expanding=True)))
    .order_by(folders.c.id)
)


def of(tx: Tx, mailbox_ids: Collection[int]) -> list[Folder]:
    return [Folder(*row) for row in tx.execute(_OF, {"mailboxes": list(mailbox_ids)})]


def named(among: Sequence[Folder], typed: str) -> list[Folder]:
    """What a name means in each mailbox: the exact name, else a role, else the name in any case."""
    loose = typed.strip().casefold()
    role = ROLE_WORDS.get(loose)
    found: list[Folder] = []
    for mailbox_id in dict.fromkeys(folder.mailbox_id for folder in among):
        own = [folder for folder in among if folder.mailbox_id == mailbox_id]
        found += (
            [folder for folder in own if folder.name == typed]
            or [folder for folder in own if role and folder.role == role]
            # Gmail has no archive: archived mail is what only All Mail holds.
            or [folder for folder in own if (role, folder.role) == ("archive", "all")]
            or [folder for folder in own if folder.name.casefold() == loose]
        )
    return found
