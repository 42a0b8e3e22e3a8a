"""What became of a message: it bounced, its event was changed or cancelled, or it is snoozed.

Two mails are matched when they are read, so the order in which they were mirrored does not matter.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import and_, bindparam, delete, func, insert, or_, select

from mailmcp.dated_ids import date_of, first_id
from mailmcp.mime.message.content import Content, Invite
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.own_addresses import addresses_of, is_own, is_own_in_sql
from mailmcp.store.changes import snoozes
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import views
from mailmcp.store.mirror.thread_links import key_of
from mailmcp.store.mirror.views import View
from mailmcp.store.search.reach import ONE, Condition, any_row
from mailmcp.store.tables.index import appearances
from mailmcp.store.tables.mirror import bounces, folders, invites, messages, placements

InviteState = Literal["current", "replaced", "cancelled"]

MOST_BOUNCES = 20  # recipients of one report
WARN_SECONDS = 365 * 86400


@dataclass(frozen=True)
class LaterNews:
    # Why it bounced, by recipient. The reason is "" if the view does not include the report.
    bounces: Mapping[str, str] = field(default_factory=dict)
    invite_state: InviteState | None = None
    changed_by: str | None = (
        None  # the handle of the mail that replaced or cancelled it, if it is in the view
    )
    snoozed_until: float | None = None


NONE = LaterNews()


def _in_role(message: Any, role: str) -> Condition:
    placed = placements.alias()
    with_role = select(folders.c.id).where(folders.c.role == role)
    return any_row(placed.c.uid, placed.c.message_id == message.c.id, placed.c.folder_id.in_(with_role))


def _guests(message: Any) -> Any:
    named = appearances.alias()
    count = select(func.count()).where(named.c.message_id == message.c.id, named.c.field != "from")
    return count.correlate_except(named).scalar_subquery()


def _updates() -> Any:
    """The ids of the mails that change or cancel the event of a row of `invites` and `messages`."""
    own, other, sent = invites.c, _UPDATE.c, messages.alias("update_mail")
    is_cancel = other.method == "CANCEL"
    found = select(other.message_id).where(
        other.event == own.event,
        other.can_update,
        or_(other.occurrence == own.occurrence, and_(is_cancel, other.occurrence == "")),
        or_(
            other.sequence > own.sequence,
            and_(is_cancel, other.sequence == own.sequence, other.message_id > own.message_id),
        ),
        sent.c.id == other.message_id,
        sent.c.mailbox_id == messages.c.mailbox_id,
        # Every guest knows the event's UID. And updates seldom refer to the mail that they replace.
        or_(
            sent.c.sender_address.in_([messages.c.sender_address, own.organizer]),
            sent.c.thread == messages.c.thread,
        ),
        sent.c.hidden_since.is_(None),
        ~_in_role(sent, "drafts"),
        # My own cancellation to fewer people takes those off the event, which goes on.
        ~and_(is_cancel, _in_role(sent, "sent"), _guests(sent) < _guests(messages)),
    )
    return found.correlate_except(_UPDATE, sent)


_UPDATE = invites.alias("invite_update")
_UPDATES = _updates().limit(ONE)
_LATEST_UPDATE = _UPDATES.order_by(_UPDATE.c.sequence.desc(), _UPDATE.c.message_id.desc()).scalar_subquery()
_OWN_INVITE = invites.c.message_id == messages.c.id
_OWN_BOUNCE = and_(
    bounces.c.returned == messages.c.message_key, bounces.c.mailbox_id == messages.c.mailbox_id
)

# Conditions on `messages`.
HAS_INVITE = any_row(invites.c.message_id, _OWN_INVITE, invites.c.method.not_in(["REPLY", "COUNTER"]))
IS_OUTDATED = any_row(
    invites.c.message_id,
    _OWN_INVITE,
    or_(invites.c.method == "CANCEL", _UPDATES.scalar_subquery().is_not(None)),
)
# False for nearly all mail, which then costs no call of `of`.
MAY_HAVE_ANY = or_(
    any_row(invites.c.message_id, _OWN_INVITE),
    any_row(bounces.c.message_id, _OWN_BOUNCE),
    snoozes.MAY_BE_SNOOZED,
)

_INVITES = Prepared(
    select(messages.c.id, invites.c.method, _LATEST_UPDATE.label("update_id"))
    .join_from(messages, invites)
    .where(messages.c.id.in_(bindparam("ids", expanding=True)))
)


def has_bounced(view: View) -> Condition:
    """Whether the message is the owner's own, and came back."""
    return and_(any_row(bounces.c.message_id, _OWN_BOUNCE), _is_own(view))


def of(tx: Tx, view: View, ids: Sequence[int]) -> dict[int, LaterNews]:
    """The news of each of these messages. The caller has checked that the view includes them."""
    if not ids:
        return {}
    events = {row.id: row for row in _INVITES.all(tx, ids=ids)}
    returned = select(messages.c.id, bounces).join_from(messages, bounces, _OWN_BOUNCE)
    reports = tx.execute(returned.where(messages.c.id.in_(ids), _is_own(view))).all()
    sources = _sources(
        tx, view, {each.update_id for each in events.values()} | {each.message_id for each in reports}
    )
    failed: dict[int, dict[str, str]] = defaultdict(dict)
    for report in reports:
        failed[report.id][report.recipient] = report.reason if sources[report.message_id].seen else ""

    def news(id: int) -> LaterNews:
        if (event := events.get(id)) is None:
            return LaterNews(failed[id])
        if (update := sources.get(event.update_id)) is None:
            return LaterNews(failed[id], "cancelled" if event.method == "CANCEL" else "current")
        state: InviteState = "cancelled" if update.method == "CANCEL" else "replaced"
        return LaterNews(failed[id], state, update.handle if update.seen else None)

    until = {id: each.until for id, each in snoozes.of_messages(tx, ids).items()}
    return {id: replace(news(id), snoozed_until=until.get(id)) for id in ids}


def with_calendar(tx: Tx, view: View, limit: int) -> dict[int, bool]:
    """The ids of the newest mail that has a calendar and is no draft, and whether each is in junk."""
    query = select(messages.c.id, _in_role(messages, "junk")).join_from(invites, messages)
    query = query.where(views.visible(view), views.readable(view), ~_in_role(messages, "drafts"))
    return {
        id: bool(is_junk) for id, is_junk in tx.execute(query.order_by(messages.c.id.desc()).limit(limit))
    }


def dead_addresses(tx: Tx, mailbox_ids: Collection[int], addresses: Collection[str]) -> dict[str, int]:
    """When mail to each of these addresses last bounced, if within a year, and nobody wrote from it since."""
    wrote_since = any_row(
        messages.c.id,
        messages.c.mailbox_id.in_(mailbox_ids),
        messages.c.id > bounces.c.message_id,
        messages.c.sender_address == bounces.c.recipient,
        messages.c.by_person,
    )
    latest = select(bounces.c.recipient, func.max(bounces.c.message_id)).where(
        bounces.c.recipient.in_({address.lower() for address in addresses}),
        bounces.c.mailbox_id.in_(mailbox_ids),
        bounces.c.message_id >= first_id(int(time.time()) - WARN_SECONDS),
        ~wrote_since,
    )
    found = dict(tx.execute(latest.group_by(bounces.c.recipient)).all())
    return {address: date_of(found[address.lower()]) for address in addresses if address.lower() in found}


def add(tx: Tx, mailbox_id: int, batch: Mapping[int, Content]) -> None:
    """Record the bounces and the invitations among these messages."""
    reports = [
        {"message_id": id, "mailbox_id": mailbox_id, "recipient": recipient}
        | {"returned": key_of(each.message_id) if each.message_id else None, "reason": each.reason[:200]}
        for id, content in batch.items()
        for recipient, each in {
            one.recipient.lower()[:254]: one for one in content.bounces[:MOST_BOUNCES]
        }.items()
    ]
    invited = {id: content.invite for id, content in batch.items() if content.invite}
    mailbox = mailboxes.get(tx, mailbox_id) if any(each.answered_by for each in invited.values()) else None
    own = addresses_of([mailbox] if mailbox else [])
    events = [_invite_row(id, batch[id], invite, own) for id, invite in invited.items()]
    for table, rows in ((bounces, reports), (invites, events)):
        if rows:
            tx.execute(insert(table), rows)


def remove(tx: Tx, ids: Collection[int]) -> None:
    for table in (bounces, invites):
        tx.execute(delete(table).where(table.c.message_id.in_(ids)))


def _invite_row(id: int, content: Content, invite: Invite, own: Collection[str]) -> dict[str, object]:
    organizer = invite.organizer.address.lower() if invite.organizer else ""
    forged = any(warning.code == "dmarc_failed" for warning in content.warnings)
    return {
        "message_id": id,
        "event": key_of(f"{invite.uid} {organizer}") if invite.uid else None,
        "organizer": organizer,
        "occurrence": _in_one_spelling(invite.occurrence),
        "sequence": invite.sequence,
        "method": invite.method,
        "can_update": invite.method in ("REQUEST", "PUBLISH", "CANCEL") and not forged,
        "answered": any(is_own(guest.lower(), own) for guest in invite.answered_by),
    }


def _in_one_spelling(occurrence: str) -> str:
    """Normalise an occurrence's start, since an update may give it in another time zone."""
    start = datetime.fromisoformat(occurrence) if occurrence else None
    return str(int(start.timestamp())) if start and start.tzinfo else occurrence


def _is_own(view: View) -> Condition:
    own = addresses_of(view.mailboxes)
    return or_(is_own_in_sql(messages.c.sender_address, own), _in_role(messages, "sent"))


def _sources(tx: Tx, view: View, ids: set[int | None]) -> dict[int, Any]:
    """The mails that bring the news, and whether the view includes each."""
    if not (wanted := ids - {None}):
        return {}
    query = select(messages.c.id, messages.c.handle, invites.c.method, views.visible(view).label("seen"))
    return {row.id: row for row in tx.execute(query.outerjoin(invites).where(messages.c.id.in_(wanted)))}
