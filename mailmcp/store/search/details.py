"""What a row of search results shows of a message, read in one statement for a whole page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Boolean, Text, bindparam, case, cast, func, or_, select

from mailmcp.store.accounts.own_addresses import addresses_of, is_own
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import codes, later_news, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.later_news import LaterNews
from mailmcp.store.mirror.views import View
from mailmcp.store.search.reach import any_row
from mailmcp.store.tables.index import documents
from mailmcp.store.tables.mirror import attachments, contents, labels, messages, placements


class Found(NamedTuple):
    folders: list[str]
    labels: list[str]
    attachments: dict[str, str]  # part to handle
    id: int
    handle: str
    mailbox_id: int
    thread: str
    date: int
    sender_name: str
    sender_address: str
    subject: str
    unread: bool
    flagged: bool
    has_attachments: bool
    bulk: bool
    mine: bool
    opening: str | None
    withheld: bool
    packed: bytes | None  # its content, where asked for, and where the row names recipients or files
    news: LaterNews = later_news.NONE


def _lines(table: Any, value: Any) -> Any:
    """The value of each of a message's rows in a table, one a line."""
    joined = select(func.aggregate_strings(value, "\n"))
    return joined.where(table.c.message_id == messages.c.id).scalar_subquery()


_SENT = placements.alias("sent").c
_IN_SENT = any_row(
    _SENT.uid, _SENT.message_id == messages.c.id, _SENT.folder_id.in_(bindparam("sent", expanding=True))
)
# One statement serves every mailbox, so it cannot tell whose address has a tag.
_MAYBE_MINE = or_(
    messages.c.sender_address.in_(bindparam("me", expanding=True)),
    messages.c.sender_address.contains("+"),
    _IN_SENT,
)
_PACKED = select(contents.c.packed).where(contents.c.message_id == messages.c.id).scalar_subquery()
_DETAILS = Prepared(
    select(
        _lines(placements, cast(placements.c.folder_id, Text)),
        _lines(labels, labels.c.label),
        _lines(attachments, attachments.c.part + " " + attachments.c.handle),
        *(messages.c[name] for name in Found._fields if name in messages.c),
        _IN_SENT,
        select(documents.c.opening).where(documents.c.message_id == messages.c.id).scalar_subquery(),
        bindparam("withholds", type_=Boolean) & codes.LIVE,
        case((or_(bindparam("texts", type_=Boolean), messages.c.has_attachments, _MAYBE_MINE), _PACKED)),
        later_news.MAY_HAVE_ANY,
    ).where(messages.c.id.in_(bindparam("ids", expanding=True)))
)


def of(tx: Tx, view: View, visible: list[Folder], ids: Sequence[int], *, texts: bool) -> list[Found]:
    """These messages, in the same order. The caller has checked that the view includes them."""
    if not ids:
        return []
    names = {str(folder.id): folder.name for folder in visible}
    me = sorted(addresses_of(view.mailboxes))
    sent = [folder.id for folder in visible if folder.role == "sent"]
    hidden = views.hidden_labels(tx, view)
    found, with_news = {}, []
    for placed, labelled, files, *row, has_news in _DETAILS.all(
        tx, ids=ids, me=me, sent=sent, texts=texts, withholds=view.withholds
    ):
        seen = sorted({names[id] for id in (placed or "").split() if id in names})
        handles = dict(line.split(" ") for line in files.split("\n")) if files else {}
        one = Found(seen, sorted(set((labelled or "").split("\n")) - hidden - {""}), handles, *row)
        if is_own(one.sender_address, me):
            one = one._replace(mine=True)
        if one.withheld:
            one = one._replace(subject="", opening=None, packed=None, has_attachments=False, attachments={})
        elif has_news:
            with_news.append(one.id)
        found[one.id] = one
    found |= {id: found[id]._replace(news=news) for id, news in later_news.of(tx, view, with_news).items()}
    return [found[id] for id in ids if id in found]
