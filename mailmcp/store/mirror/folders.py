"""Folders as callers see them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sqlalchemy import bindparam, select

from mailmcp.errors import Refused
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.mirror import folders

ROLES = ("inbox", "sent", "drafts", "archive", "junk", "trash")
# The role of the folder in which Gmail and Proton show the mail of the other folders again. It takes the
# place of an archive: archived mail is what no other folder holds.
ALL_MAIL = "all"
# Gmail's marker, whose folder is not mirrored. It is stored among a placement's flags.
IMPORTANT = "\\Important"
ROLE_WORDS = {role: role for role in ROLES} | {"spam": "junk", "draft": "drafts", "bin": "trash"}
# Providers empty the folders with these roles, so a move there can end in a loss.
EMPTIED = ("trash", "junk")
SEPARATORS = "/.|\\"  # between the levels of a name; each server uses one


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
    # 0 where the server does not report changed flags. Not compared, since folders key kept statements.
    modseq: int = field(default=0, compare=False)

    @property
    def is_all_mail(self) -> bool:
        return self.role == ALL_MAIL

    @property
    def title(self) -> str:
        """The name of the folder as a place that mail moves to or from."""
        return "Archive" if self.is_all_mail else self.name


_OF = Prepared(
    select(*[folders.c[name] for name in Folder.__dataclass_fields__])
    .where(folders.c.mailbox_id.in_(bindparam("mailboxes", expanding=True)))
    .order_by(folders.c.id)
)


def of(tx: Tx, mailbox_ids: Collection[int]) -> list[Folder]:
    """Every folder of these mailboxes, the excluded ones too."""
    return [Folder(*row) for row in _OF.all(tx, mailboxes=list(mailbox_ids))]


def named(among: Sequence[Folder], typed: str) -> list[Folder]:
    """The folders that a name means, in each mailbox.

    It is an exact name, else a role, else a name in any case, else what `create_folder` made of it.
    """
    loose = typed.strip().casefold()
    role = ROLE_WORDS.get(loose)
    created = server_spellings(loose)
    found: list[Folder] = []
    for mailbox_id in dict.fromkeys(folder.mailbox_id for folder in among):
        own = [folder for folder in among if folder.mailbox_id == mailbox_id]
        found += (
            [folder for folder in own if folder.name == typed]
            or [folder for folder in own if role and folder.role == role]
            or [folder for folder in own if role == "archive" and folder.is_all_mail]
            or [folder for folder in own if folder.name.casefold() == loose]
            or [folder for folder in own if folder.name.casefold() in created]
        )
    return found


def topmost_under(among: Sequence[Folder], typed: str) -> list[tuple[Folder, str]]:
    """The highest folders that may be inside a name, each with that name as the server spells it.

    Only the server can tell whether what follows the name is its separator.
    """
    parents = server_spellings(typed.strip().casefold())
    inside = {
        each.name: (each, each.name[:at], mark)
        for each in among
        for at, mark in enumerate(each.name)
        if mark in SEPARATORS and each.name[:at].casefold() in parents
    }
    return [
        (folder, parent)
        for name, (folder, parent, mark) in inside.items()
        if not any(name.startswith(other + mark) for other in inside)
    ]


def means_archive(typed: str) -> bool:
    return ROLE_WORDS.get(typed.strip().casefold()) == "archive"


def filed_in(holders: Collection[Folder]) -> list[Folder]:
    """The folders that a message counts as in, of those that hold it: All Mail only if there is no other."""
    return [folder for folder in holders if not folder.is_all_mail] or list(holders)


def emptied(among: Collection[Folder]) -> set[int]:
    """The ids of one mailbox's trash and junk, and of the folders inside them, which are emptied too."""
    inside = tuple(
        folder.name.casefold() + separator
        for folder in among
        if folder.role in EMPTIED
        for separator in SEPARATORS
    )
    return {each.id for each in among if each.role in EMPTIED or each.name.casefold().startswith(inside)}


def may_be_private(among: Collection[Folder]) -> set[int]:
    """The ids of one mailbox's folders whose mail is left out everywhere if they are excluded.

    Mail is not private for being thrown away, and All Mail holds everything.
    """
    return {each.id for each in among if not each.is_all_mail} - emptied(among)


def is_within(name: str, parent: str, separator: str) -> bool:
    """Whether a folder is `parent` or inside it."""
    return name == parent or bool(separator and name.startswith(parent + separator))


def left_out(name: str) -> Refused:
    """The refusal of a move to an excluded folder."""
    return Refused(f"{name} is left out of the mirror, so a move there could not be undone.")


def is_excluded(name: str, separator: str, names: list[str]) -> bool:
    """Whether a folder is in `names` or inside one.

    Excluding the inbox leaves its subfolders mirrored, since some servers put every folder under it.
    """
    inside = [each + separator for each in names if separator and each != "INBOX"]
    return name in names or name.startswith(tuple(inside))


def being_excluded(among: Collection[Folder], names: list[str]) -> set[int]:
    """The ids of one mailbox's folders that are excluded, and that its worker has yet to erase.

    Only the worker knows the server's separator. So any counts, until what it has erased shows the right one.
    """
    erased = [each.name for each in among if not each.mirrored]
    found: set[int] = set()
    for name in names:
        if inside := [each for each in among if each.mirrored and each.name.startswith(name)]:
            below = (each[len(name)] for each in erased if each.startswith(name) and each not in names)
            marks = set(SEPARATORS).intersection(below) or ("/" if name in erased else SEPARATORS)
            found.update(each.id for each in inside for mark in marks if is_excluded(each.name, mark, [name]))
    return found


def server_spellings(typed: str) -> set[str]:
    """The names that servers give a folder made as `typed`: work/2026 may be inbox.work.2026."""
    levels = [level.strip() for level in typed.split("/") if level.strip()]
    spellings = {each.join([*top, *levels]) for each in SEPARATORS for top in ([], ["inbox"])}
    return {*spellings, "/".join(["folders", *levels])} if levels else set()  # the last is Proton's
