"""Which addresses are the owner's: those that a mailbox sends from, with or without a "+tag"."""

from collections.abc import Collection, Iterable

from sqlalchemy import ColumnElement, and_, func, or_, select

from mailmcp.mime.message.addresses import untagged
from mailmcp.query.language import domains
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx
from mailmcp.store.tables.index import people

MOST_SEEN = 1_000  # A stranger can make up any number of tags.


def addresses_of(mailboxes: Iterable[Mailbox]) -> set[str]:
    """Each address that these mailboxes send from, in each spelling."""
    return {
        spelling
        for mailbox in mailboxes
        for written in (mailbox.address, *(one.address.lower() for one in mailbox.config.identities))
        for spelling in domains.spellings(written)
    }


def is_own(address: str, own: Collection[str]) -> bool:
    """Whether an address in lower case is one of `own`, also with a tag, as in me+phone@example.com."""
    return address in own or untagged(address) in own


def is_own_in_sql(address: ColumnElement[str], own: Collection[str]) -> ColumnElement[bool]:
    """`is_own` for a column."""
    tagged = (
        and_(
            address.startswith(f"{local}+", autoescape=True), address.endswith(f"@{domain}", autoescape=True)
        )
        for local, _, domain in (each.rpartition("@") for each in sorted(own))
    )
    return or_(address.in_(sorted(own)), *tagged)


def seen_in_mail(tx: Tx, mailboxes: Collection[Mailbox]) -> set[str]:
    """`addresses_of`, and those with a tag that the mailboxes' mail names."""
    own = addresses_of(mailboxes)
    named = select(people.c.address).where(
        people.c.mailbox_id.in_([mailbox.id for mailbox in mailboxes]), is_own_in_sql(people.c.address, own)
    )
    earliest = named.group_by(people.c.address).order_by(func.min(people.c.id)).limit(MOST_SEEN)
    return own.union(tx.scalars(earliest))
