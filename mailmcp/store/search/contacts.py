"""The people in the mirror.

"I wrote to them" always means a message in a Sent folder. Anyone can forge my address in From, and so could
otherwise make themselves a known correspondent. Mail that an agent moved into Sent does not count either.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, and_, case, func, select

from mailmcp.store.db.sql import Tx
from mailmcp.store.history.guards import agent_moved
from mailmcp.store.mirror import folders, views
from mailmcp.store.mirror.views import View
from mailmcp.store.search.reach import kept_in, own_addresses, placed_in
from mailmcp.store.tables.index import appearances, people
from mailmcp.store.tables.mirror import messages

DAY = 86_400
# A mail of this age counts half as much as one of today, and one three times as old a quarter.
HALF_WEIGHT_DAYS = 30


@dataclass(frozen=True)
class Contact:
    name: str
    address: str
    sent: int
    received: int
    last: int


def find(tx: Tx, view: View, starts: Sequence[str], now: int, limit: int) -> list[Contact]:
    """Those who have a word that begins with each of `starts`, given as terms with spaces between."""
    own = {address for _, address in own_addresses(view)}
    spelling = people.alias()
    addresses = select(spelling.c.address).where(
        spelling.c.mailbox_id.in_(view.mailbox_ids),
        spelling.c.address.not_in(own),
        *(spelling.c.words.contains(f" {start}", autoescape=True) for start in starts),
    )
    spellings = defaultdict(list)
    for row in _tallies(tx, view, addresses, now):
        spellings[row.address].append(row)

    ranked = []
    for address, rows in spellings.items():
        # The spelling that matched may be only in mail that this view does not see.
        matching = [row for row in rows if all(f" {start}" in row.words for start in starts)]
        if not matching:
            continue
        sent, received, to_them, from_them = (
            sum(getattr(row, name) for row in rows) for name in ("sent", "received", "to_them", "from_them")
        )
        usual = max(rows, key=lambda row: (bool(row.name), row.sent + row.received, row.last, row.name))
        last = max(row.last for row in rows)
        ranked.append(
            ((-to_them, -from_them, -last, address), Contact(usual.name, address, sent, received, last))
        )
    return [contact for _, contact in sorted(ranked)[:limit]]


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


def _tallies(tx: Tx, view: View, addresses: Any, now: int) -> Sequence[Row[*tuple[Any, ...]]]:
    """For each spelling of some addresses: mail each way, counted and weighted, and the latest date."""
    seen = views.visible_folders(tx, view)
    in_sent = placed_in([folder for folder in seen if folder.role == "sent"])
    sent = and_(appearances.c.field != "from", in_sent, ~agent_moved(messages.c.id, "sent"))
    received = appearances.c.field == "from"
    # In whole numbers, so that both databases give the same order.
    age = case((messages.c.date < now, (now - messages.c.date) // DAY), else_=0)
    weight = 1_000_000 // (HALF_WEIGHT_DAYS + age)
    query = (
        select(
            people.c.address,
            people.c.name,
            people.c.words,
            func.count(messages.c.id.distinct()).filter(sent).label("sent"),
            func.count().filter(received).label("received"),
            func.coalesce(func.sum(weight).filter(sent), 0).label("to_them"),
            func.coalesce(func.sum(weight).filter(received, ~messages.c.automatic), 0).label("from_them"),
            func.max(messages.c.date).label("last"),
        )
        .join(appearances, appearances.c.person_id == people.c.id)
        .join(messages, messages.c.id == appearances.c.message_id)
        .where(
            people.c.mailbox_id.in_(view.mailbox_ids),
            people.c.address.in_(addresses),
            # The folders are the view's own, so this also keeps to the grant.
            kept_in([folder for folder in seen if folder.role not in ("junk", "drafts")], seen),
            views.not_only_in_all_mail(view),
        )
        .group_by(people.c.id)
    )
    return tx.execute(query).all()
