"""Finds and ranks the people whom the owner corresponds with.

"I wrote to them" always means a message in a Sent folder. Anyone can forge my address in From, and so could
otherwise make themselves a known correspondent. Mail that an agent moved into Sent does not count either.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from sqlalchemy import BigInteger, and_, bindparam, select

from mailmcp.dated_ids import date_of, first_id
from mailmcp.store.accounts.own_addresses import addresses_of, is_own_in_sql
from mailmcp.store.changes.guards import agent_moved
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror import folders, tallies, views
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.mirror.views import View
from mailmcp.store.search.reach import (
    ONE,
    Condition,
    any_row,
    keeps,
    kept_in,
    placed_in,
)
from mailmcp.store.tables.changes import agent_moves
from mailmcp.store.tables.index import appearances, people
from mailmcp.store.tables.mirror import messages

DAY = 86_400
# A mail of this age counts half as much as one of today, and one three times as old a quarter.
HALF_WEIGHT_DAYS = 30
RECENT_DAYS = 90

_SPELLINGS = select(people.c.id, people.c.address, people.c.name, people.c.words)
_IS_PLANTED = and_(
    appearances.c.field != "from",
    appearances.c.message_id.in_(select(agent_moves.c.message_id).where(agent_moves.c.role == "sent")),
)
# The recipients of mail that an agent moved into Sent.
_PLANTED = tallies.count_contacts(_IS_PLANTED)
_RECENT = tallies.count_contacts(
    appearances.c.person_id.in_(bindparam("ids", expanding=True)),
    appearances.c.message_id >= bindparam("since"),
    ~_IS_PLANTED,
    by=[((bindparam("now", type_=BigInteger) - messages.c.date) // DAY).label("age")],
)
_NAMED_BY_HAND = Prepared(
    select(messages.c.id)
    .join_from(appearances, messages)
    .where(appearances.c.person_id.in_(bindparam("ids", expanding=True)), ~messages.c.automatic)
    .limit(ONE)
)


@dataclass(frozen=True)
class Contact:
    name: str
    address: str
    sent: int
    received: int
    last: int


@dataclass
class _Mail:
    """A count of messages, and their weight by age. The `older` ones have not been weighed yet."""

    messages: int = 0
    weight: int = 0  # in whole numbers, so that both databases give the same order
    older: int = 0
    older_dates: int = 0  # their sum

    def add(self, messages: int, dates: int) -> None:
        self.messages += messages
        self.older += messages
        self.older_dates += dates

    def weigh(self, messages: int, dates: int, now: int) -> None:
        """Weighs some of the `older` mail, all as if it had its mean date."""
        if messages > 0:
            age = max(now - dates // messages, 0) // DAY
            self.weight += messages * (1_000_000 // (HALF_WEIGHT_DAYS + age))
            self.older -= messages
            self.older_dates -= dates


@dataclass
class _Spelling:
    id: int
    address: str
    name: str
    words: str
    sent: _Mail = field(default_factory=_Mail)
    written: _Mail = field(default_factory=_Mail)  # by them, and not automatic
    automatic: _Mail = field(default_factory=_Mail)
    seen: bool = False  # whether any mail that counts names it

    @property
    def received(self) -> int:
        return self.written.messages + self.automatic.messages


def find(tx: Tx, view: View, starts: Sequence[str], now: int, limit: int) -> list[Contact]:
    """Return the best contacts whose name or address has a word that begins with each of `starts`."""
    every = views.visible_folders(tx, view)
    counted = [folder for folder in every if folder.role not in ("junk", "drafts")]
    spellings = _spellings(tx, view, starts)
    _count_mail(tx, view, counted, every, spellings, now)

    by_address = defaultdict(list)
    for spelling in spellings.values():
        if spelling.seen:
            by_address[spelling.address].append(spelling)
    ranks = {
        address: (-sum(each.sent.weight for each in own), -sum(each.written.weight for each in own))
        for address, own in by_address.items()
        # The spelling that matched may be only in mail that this view does not see.
        if any(all(f" {start}" in each.words for start in starts) for each in own)
    }
    best: dict[str, list[_Spelling]] = {}
    for _, tied in groupby(sorted(ranks, key=ranks.__getitem__), ranks.__getitem__):
        if len(best) >= limit:
            break
        best |= {address: by_address[address] for address in tied if not _is_robot(tx, by_address[address])}
    # The folders are the view's own, so this also keeps to the grant.
    in_reach = and_(kept_in(counted, every), views.not_ruled_out(view))
    last = _last_dates(tx, [each.id for own in best.values() for each in own], in_reach)
    found = [_contact(own, last) for own in best.values()]
    return sorted(found, key=lambda each: (ranks[each.address], -each.last, each.address))[:limit]


def _is_robot(tx: Tx, spellings: list[_Spelling]) -> bool:
    """Whether the address never wrote, and was sent only automatic mail, such as "unsubscribe"."""
    if any(each.received for each in spellings) or not any(each.sent.messages for each in spellings):
        return False
    return _NAMED_BY_HAND.first(tx, ids=[each.id for each in spellings]) is None


def never_written_to(tx: Tx, mailbox_ids: Collection[int], addresses: Collection[str]) -> set[str]:
    """Those of `addresses`, as they were spelled, that no mirrored mail in Sent was addressed to."""
    sent = [folder for folder in folders.of(tx, mailbox_ids) if folder.role == "sent"]
    written = (
        select(messages.c.id)
        .join(appearances, appearances.c.message_id == messages.c.id)
        .where(appearances.c.person_id == people.c.id, appearances.c.field != "from", placed_in(sent))
        .where(~agent_moved(messages.c.id, "sent"))
    )
    known = select(people.c.address).where(
        people.c.mailbox_id.in_(mailbox_ids),
        people.c.address.in_({address.lower() for address in addresses}),
        written.exists(),
    )
    found = set(tx.scalars(known))
    return {address for address in addresses if address.lower() not in found}


def _spellings(tx: Tx, view: View, starts: Sequence[str]) -> dict[int, _Spelling]:
    """Every spelling of each address that has a matching one, by id."""
    matching = people.alias()
    addresses = select(matching.c.address).where(
        matching.c.mailbox_id.in_(view.mailbox_ids),
        ~is_own_in_sql(matching.c.address, addresses_of(view.mailboxes)),
        *(matching.c.words.contains(f" {start}", autoescape=True) for start in starts),
    )
    found = _SPELLINGS.where(people.c.mailbox_id.in_(view.mailbox_ids), people.c.address.in_(addresses))
    return {row.id: _Spelling(*row) for row in tx.execute(found)}


def _count_mail(
    tx: Tx, view: View, counted: list[Folder], every: list[Folder], spellings: dict[int, _Spelling], now: int
) -> None:
    """Fills in the spellings' mail, from the tallies. Only recent mail is read, to weigh it day by day."""
    sent = {folder.id for folder in every if folder.role == "sent"}

    @cache
    def kind(placed: str, part: str) -> str | None:
        """Return which count of a spelling a tally adds to: "" for none, and None to ignore the tally."""
        held = tallies.folder_ids(placed)
        if not (view.sees_message(held) and keeps(counted, every, held)):
            return None
        return {"sender": "written", "machine": "automatic", "recipient": "sent" if held & sent else ""}[part]

    def sorted_out(rows: tallies.Rows) -> Iterator[tuple[_Mail, int, int]]:
        for person_id, placed, part, number, dates in rows:
            if (name := kind(placed, part)) is not None and (spelling := spellings.get(person_id)):
                spelling.seen = True
                if name:
                    yield getattr(spelling, name), number, dates

    for mail, number, dates in sorted_out(tallies.of_people(tx, spellings)):
        mail.add(number, dates)
    for mail, number, dates in sorted_out(tx.execute(_PLANTED).all()):
        mail.add(-number, -dates)
    for batch in in_batches(spellings):
        recent = {"ids": batch, "now": now, "since": first_id(now - RECENT_DAYS * DAY)}
        for mail, number, dates in sorted_out(tx.execute(_RECENT, recent).all()):
            mail.weigh(number, dates, now)
    for spelling in spellings.values():
        for mail in (spelling.sent, spelling.written):
            mail.weigh(mail.older, mail.older_dates, now)


def _last_dates(tx: Tx, person_ids: list[int], in_reach: Condition) -> dict[int, int]:
    """The date of the newest message in reach that names each spelling."""
    named = appearances.c
    newest = select(named.message_id).where(
        named.person_id == people.c.id, any_row(messages.c.id, messages.c.id == named.message_id, in_reach)
    )
    each = select(people.c.id, newest.order_by(named.message_id.desc()).limit(ONE).scalar_subquery())
    rows = (row for batch in in_batches(person_ids) for row in tx.execute(each.where(people.c.id.in_(batch))))
    return defaultdict(int, {id: date_of(message_id) for id, message_id in rows if message_id})


def _contact(spellings: list[_Spelling], last: Mapping[int, int]) -> Contact:
    usual = max(spellings, key=lambda s: (bool(s.name), s.sent.messages + s.received, last[s.id], s.name))
    return Contact(
        usual.name,
        usual.address,
        sent=sum(each.sent.messages for each in spellings),
        received=sum(each.received for each in spellings),
        last=max(last[each.id] for each in spellings),
    )
