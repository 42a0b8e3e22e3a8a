"""`is:unanswered` and `is:awaiting` as SQL: who waits for whom in a thread.

A message looks along its thread only as far as the next one that could be a result itself, so the work is
linear in the thread's length.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import Boolean, and_, case, false, func, or_, select, true, type_coerce

from mailmcp.store.accounts.own_addresses import addresses_of, is_own_in_sql
from mailmcp.store.db.sql import Tx, is_sqlite
from mailmcp.store.mirror import later_news, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search.reach import ONE, SET_ASIDE, Condition, any_row, kept_in, placed_in
from mailmcp.store.tables.index import appearances, people
from mailmcp.store.tables.mirror import folders, invites, messages, placements

STATES = ("unanswered", "awaiting")
LARGEST_BATCH = 5000

# Building one of these conditions takes three times as long as running it.
_MOST_BUILT = 16
_built: dict[object, Condition] = {}


class Waiting:
    def __init__(self, view: View, visible: list[Folder]) -> None:
        self.view, self.folders = view, visible

    def of(self, state: str) -> Condition:
        """The condition for one of `STATES`."""
        own = tuple((each.id, frozenset(addresses_of([each]))) for each in self.view.mailboxes)
        key = (state, own, self.view.extent, tuple(self.folders))
        if (found := _built.get(key)) is None:
            if len(_built) >= _MOST_BUILT:
                _built.clear()
            found = _built[key] = self._unanswered() if state == "unanswered" else self._awaiting()
        return found

    def _unanswered(self) -> Condition:
        """The last mail that a person wrote to me in a conversation, unless I have written to them since.

        My mail to someone else, such as a forward, starts a conversation of its own in the thread.
        """
        later = messages.alias()
        personal = and_(~later.c.automatic, or_(self._mine(later), self._names_me(later, "to")))
        following = self._later(later, self._mine(later), personal)
        answer = self._later(later, later.c.id, personal, self._names_correspondent(later))
        return _in_order(
            ~messages.c.automatic,
            ~messages.c.answered,
            self._names_me(messages, "to"),
            ~self._mine(messages),
            self._seen(messages),
            ~later_news.IS_OUTDATED,
            ~self._is_answered_invite(),
            func.coalesce(following, true(), type_=Boolean),
            answer.is_(None),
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
        listed = any_row(
            other.c.id, other.c.thread == messages.c.thread, other.c.list_id != "", self._kept(other)
        )
        return _in_order(
            ~messages.c.automatic,
            self._mine(messages),
            to_another,
            self._seen(messages),
            self._later(other, other.c.id, other.c.by_person).is_(None),
            ~listed,
        )

    def candidates(self, tx: Tx, state: str, start: int, before: int, size: int) -> Iterator[list[int]]:
        """Yield the ids of the mail to or from me that may be in this state: newest first, in batches."""
        field = "to" if state == "unanswered" else "from"
        sources = [(appearances.c.person_id, self._me, appearances.c.field == field)]
        if state == "awaiting":
            sent = [folder.id for folder in self.folders if folder.role == "sent"]
            sources.append(
                (placements.c.folder_id, select(folders.c.id).where(folders.c.id.in_(sent)), true())
            )
        size = min(size, LARGEST_BATCH)
        while found := {id for source in sources for id in _newest(tx, *source, start, before, size)}:
            batch = sorted(found, reverse=True)[:size]
            yield batch
            before, size = batch[-1], min(4 * size, LARGEST_BATCH)

    def _later(self, other: Any, value: Any, *conditions: Condition) -> Any:
        """`value` for the thread's next message that meets the conditions, or NULL.

        Junk, trash and drafts count only for a message that is there itself.
        """
        counts = case((self._kept(messages), self._kept(other)), else_=self._seen(other))
        following = select(value).where(
            other.c.thread == messages.c.thread, other.c.id > messages.c.id, *conditions, counts
        )
        return following.correlate_except(other).order_by(other.c.id).limit(ONE).scalar_subquery()

    def _is_answered_invite(self) -> Condition:
        """Whether it shows my answer, or I have sent one to this version, which is seldom in its thread."""
        reply, sent = invites.alias(), messages.alias()
        mine = any_row(sent.c.id, sent.c.id == reply.c.message_id, self._mine(sent), self._kept(sent))
        answered = any_row(
            reply.c.message_id,
            reply.c.event == invites.c.event,
            reply.c.method == "REPLY",
            reply.c.occurrence == invites.c.occurrence,
            reply.c.sequence >= invites.c.sequence,
            mine,
        )
        return any_row(
            invites.c.message_id, invites.c.message_id == messages.c.id, or_(invites.c.answered, answered)
        )

    def _kept(self, message: Any) -> Condition:
        kept = [folder for folder in self.folders if folder.role not in SET_ASIDE]
        return and_(kept_in(kept, self.folders, message), views.not_ruled_out(self.view, message))

    def _seen(self, message: Any) -> Condition:
        return and_(placed_in(self.folders, message), views.not_ruled_out(self.view, message))

    def _mine(self, message: Any) -> Condition:
        """Whether I wrote it: it is in Sent, or from my address and not relayed by a contact form."""
        own = addresses_of(self.view.mailboxes)
        reply = message.c.reply_address
        relayed = and_(reply.is_not(None), ~is_own_in_sql(reply, own), self._names_me(message, "to"))
        sent = [folder for folder in self.folders if folder.role == "sent"]
        return or_(placed_in(sent, message), and_(self._names_me(message, "from"), ~relayed))

    def _names_me(self, message: Any, field: str) -> Condition:
        named = appearances.alias()
        where = (named.c.message_id == message.c.id, named.c.field == field, named.c.person_id.in_(self._me))
        return any_row(named.c.field, *where)

    def _names_correspondent(self, later: Any) -> Condition:
        """Whether `later` is from or to the sender of the message at hand, or its Reply-To."""
        named, person = appearances.alias(), people.alias()
        address = select(person.c.address).where(person.c.id == named.c.person_id).correlate(named)
        return any_row(
            named.c.field,
            named.c.message_id == later.c.id,
            named.c.person_id.not_in(self._me),
            address.scalar_subquery().in_([messages.c.sender_address, messages.c.reply_address]),
        )

    @cached_property
    def _me(self) -> Any:
        """The ids in `people` of the mailboxes' own addresses."""
        me = people.alias()
        own = (
            and_(me.c.mailbox_id == each.id, is_own_in_sql(me.c.address, addresses_of([each])))
            for each in self.view.mailboxes
        )
        found = select(me.c.id).where(or_(false(), *own))
        return select(found.cte().c.id)


def _newest(
    tx: Tx, key: Any, keys: Any, where: Condition, start: int, before: int, limit: int
) -> Sequence[int]:
    """The highest message ids in a range, of the rows whose `key` is in `keys`. An index holds both."""
    id = key.table.c.message_id
    newest = select(id).where(where, id >= start, id < before).order_by(id.desc()).limit(limit)
    if is_sqlite(tx):
        return tx.scalars(newest.where(key.in_(keys))).all()
    # PostgreSQL would sort all the rows of all the keys.
    each = keys.subquery()
    own = newest.where(key == each.c.id).lateral()
    merged = select(own).select_from(each.join(own, true())).order_by(own.c.message_id.desc())
    return tx.scalars(merged.limit(limit)).all()


def _in_order(*conditions: Condition) -> Condition:
    """AND that tests each condition only where those before it hold. A planner may reorder a plain AND."""
    return type_coerce(case(*((~each, false()) for each in conditions), else_=true()), Boolean)
