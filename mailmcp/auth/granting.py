"""Adds and changes grants. Adding or widening one needs the owner's `Proof`.

Only the demo and the doctor add a grant without it.
"""

from collections.abc import Collection
from dataclasses import dataclass

from mailmcp.errors import Conflict
from mailmcp.store.auth import grants, sign_ins
from mailmcp.store.auth.grants import Access, Grant, Kind
from mailmcp.store.db.sql import Tx


@dataclass(frozen=True)
class Proof:
    """Says that this person has just shown who they are. Only `Owner.prove` makes one."""

    person_id: int


class Stale(Conflict):
    """The owner decided on an agent that has changed since they were shown it."""

    def __init__(self) -> None:
        super().__init__("Nothing was done: that agent was changed meanwhile. Look at it again.")


def add(
    tx: Tx,
    proof: Proof,
    kind: Kind,
    name: str,
    access: Access,
    holder: str = "",
    seconds: float | None = None,
    refused: Collection[str] = (),
) -> Grant:
    """Add the grant of a new agent. `refused` are the scopes that it asked for and did not get."""
    grant = grants.add(tx, kind, name, access, holder, seconds, proof.person_id)
    grants.note_refused(tx, grant.id, refused)
    return grant


def widens(grant: Grant, access: Access, paused: bool) -> bool:
    return access.exceeds(grant.access) or grant.paused > paused


def change(
    tx: Tx,
    grant: Grant,
    access: Access,
    paused: bool,
    *,
    seen: int,
    proof: Proof | None,
    for_all: bool = True,
) -> Grant:
    """Change a locked grant. Anyone may narrow it. Widening takes proof, and the revision that was `seen`.

    With `for_all`, its earlier sign-ins gain the new scopes too.
    """
    if widens(grant, access, paused) and (proof != Proof(grant.person_id) or seen != grant.revision):
        raise Stale
    grants.note_refused(tx, grant.id, grant.scopes.difference(access.scopes))
    if paused != grant.paused:
        grants.revise(tx, grant.id, paused=paused)
    return sign_ins.set_access(tx, grant, access, for_all=for_all)
