"""Adds, lists, changes and removes the people who share an installation."""

from dataclasses import dataclass

from mailmcp.admin.mailboxes import removing
from mailmcp.admin.owner import Owner
from mailmcp.auth.owner import PASSWORD
from mailmcp.errors import Invalid, Refused
from mailmcp.settings import known_zone
from mailmcp.store.accounts import people, removal
from mailmcp.store.accounts.people import Person
from mailmcp.store.auth import grants, invitations
from mailmcp.store.db import key_values
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.tables.core import FIRST_PERSON

LONGEST_NAME = 60


@dataclass(frozen=True)
class Summary:
    """What the administrator is shown of a person."""

    owner: Owner
    has_password: bool
    link_expires: float | None
    mailboxes: list[str]
    agents: int
    leaving: bool  # their removal was interrupted


async def add(installation: Installation, name: str, zone: str = "") -> Owner:
    name, zone = _checked_name(name), checked_zone(zone)

    def store(tx: Tx) -> Person:
        person = people.add(tx, name, zone)
        audit.write(tx, audit.SERVER, "add_person", person_id=person.id, target=name)
        return person

    return Owner(installation, await installation.db.write_durably(store))


async def every(installation: Installation) -> list[Owner]:
    return [Owner(installation, person) for person in await installation.db.read(people.every)]


async def summaries(installation: Installation) -> list[Summary]:
    def read(tx: Tx) -> list[Summary]:
        expiries, leaving = invitations.expiries(tx), people.leaving(tx)
        return [
            Summary(
                owner,
                key_values.get(tx, owner.key(PASSWORD)) is not None,
                expiries.get(owner.id),
                [mailbox.address for mailbox in owner.mailboxes(tx)],
                len(owner.agents(tx)),
                owner.id in leaving,
            )
            for owner in (Owner(installation, person) for person in people.every(tx))
        ]

    return await installation.db.read(read)


async def rename(owner: Owner, typed: str) -> str:
    """Change the name with which a person signs in, and return it."""
    name = _checked_name(typed)
    await owner.db.write_durably(people.rename, owner.id, name)
    return name


async def set_zone(owner: Owner, typed: str) -> None:
    """Set a person's time zone. An empty one means the server's."""
    await owner.db.write(store_zone, owner, checked_zone(typed))


def lacks_zone(owner: Owner) -> bool:
    """Whether times would be read in UTC only because nobody has named a zone, as on a rented server."""
    named = owner.person.zone or owner.installation.settings.timezone
    return not named and owner.zone.key in ("UTC", "Etc/UTC")


def store_zone(tx: Tx, owner: Owner, zone: str) -> None:
    if zone == people.zone(tx, owner.id):
        return
    people.set_zone(tx, owner.id, zone)
    grants.revise_all(tx, owner.id)
    owner.record(tx, "set_zone", target=zone or "the server's")


def check_removable(owner: Owner) -> None:
    if owner.id == FIRST_PERSON:
        raise Refused(
            f"{owner.person.name} is the first person, who cannot be removed. "
            "Remove their mailboxes with `mailmcp mailbox remove`."
        )


async def remove(owner: Owner) -> list[str]:
    """Put a person's waiting mail back, end their sessions and tokens, and erase all that is theirs.

    Returns the addresses whose mail could not be put back. An unreachable mailbox does not stop the removal.
    """
    check_removable(owner)
    await owner.prove(f"erase all that is stored for {owner.person.name}")
    failed = []
    for mailbox in await owner.db.read(owner.mailboxes):
        try:
            await removing.put_back(owner, mailbox)
        except removing.NotPutBack:
            failed.append(mailbox.address)
    await removal.erase_person(owner.db, owner.id)
    return failed


def checked_zone(typed: str) -> str:
    try:
        return known_zone(typed)
    except ValueError as error:
        raise Invalid(f"{error}.") from None


def _checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable() or name.startswith("-"):
        raise Invalid(f"A person's name has 1 to {LONGEST_NAME} printable characters, and no dash in front.")
    return name
