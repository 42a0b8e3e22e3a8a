"""SQL conditions on where a message is, which every kind of search shares."""

from collections.abc import Collection, Set
from typing import Any

from sqlalchemy import ColumnElement, Integer, and_, false, literal_column, or_, select

from mailmcp.store.mirror.folders import Folder, filed_in
from mailmcp.store.tables.mirror import messages, placements

# Searched only when the query names them.
SET_ASIDE = ("junk", "trash", "drafts")

Condition = ColumnElement[bool]

_PLACED = placements.alias("placed")
ONE = literal_column("1", Integer)


def any_row(column: Any, *where: Condition) -> Condition:
    """Whether a row meets the conditions, as a subquery that runs once for each outer row.

    A planner may turn a real EXISTS into a join, and read whole folders before the first result.
    """
    found = select(column).where(*where).correlate_except(column.table).limit(ONE)
    return found.scalar_subquery().is_not(None)


def placed_in(among: Collection[Folder], message: Any = messages) -> Condition:
    """Whether the message is in one of these folders."""
    if not among:
        return false()
    placed = _PLACED.c
    return any_row(placed.uid, placed.message_id == message.c.id, placed.folder_id.in_([f.id for f in among]))


def kept_in(chosen: list[Folder], every: list[Folder], message: Any = messages) -> Condition:
    """Whether the message is filed in a chosen folder: `folders.filed_in` as SQL.

    All Mail shows drafts too, and on Proton junk and trash.
    """
    merged = [folder for folder in chosen if folder.is_all_mail]
    plainly = placed_in([folder for folder in chosen if not folder.is_all_mail], message)
    if not merged:
        return plainly
    others = [folder for folder in every if folder not in chosen]
    return or_(plainly, and_(placed_in(merged, message), ~placed_in(others, message)))


def keeps(chosen: list[Folder], every: list[Folder], held: Set[int]) -> bool:
    """Whether a message that is `held` in exactly these folders is filed in a chosen one."""
    return any(folder in chosen for folder in filed_in([each for each in every if each.id in held]))
