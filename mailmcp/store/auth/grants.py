"""Grants: what each agent may do. An agent is a grant as the owner sees it."""

import secrets
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from sqlalchemy import and_, bindparam, func, null, or_, select, update

from mailmcp.errors import Conflict
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import NOW, Tx, in_batches, upsert
from mailmcp.store.history import audit
from mailmcp.store.tables import auth
from mailmcp.store.tables.auth import grants
from mailmcp.store.tables.core import FIRST_PERSON, persons
from mailmcp.store.tables.outbox import drafts

READ, ORGANIZE, DRAFT, SEND = SCOPES = ("mail:read", "mail:organize", "mail:draft", "mail:send")
# A link to a file can be passed to a stranger. So this one is in no default, and "all" does not include it.
FILES = "mail:files"
# Also given only by name, since a sign-in code opens the owner's other accounts.
CODES = "mail:codes"
NAMED_ONLY = frozenset({FILES, CODES})
KNOWN_SCOPES = (*SCOPES, FILES, CODES)

# The audit log's action for a new name. The entry's target is the former one.
RENAMED = "rename_agent"

Kind = Literal["token", "oauth", "outside", "stdio"]


@dataclass(frozen=True)
class Grant:
    id: str
    name: str
    scopes: frozenset[str]
    mailbox_ids: frozenset[int] | None = None  # None: all of its person's, later ones too
    folders: tuple[str, ...] | None = None  # names or roles; None: all
    expires: float | None = None  # of the token that was shown
    paused: bool = False
    search_fetch: bool = False  # whether it has the two tools that ChatGPT wants
    revision: int = 0
    person_id: int = FIRST_PERSON  # it never reaches past this person's mailboxes
    zone: str = ""  # the person's

    @property
    def access(self) -> "Access":
        return Access(self.scopes, self.mailbox_ids, self.folders, self.search_fetch)


@dataclass(frozen=True)
class Access:
    """What the owner allows an agent."""

    scopes: Collection[str] = SCOPES
    mailbox_ids: Collection[int] | None = None
    folders: Collection[str] | None = None
    search_fetch: bool = False

    def exceeds(self, other: "Access") -> bool:
        """Whether this allows anything that `other` does not."""
        return any(
            theirs is not None and (mine is None or not set(mine) <= set(theirs))
            for mine, theirs in [
                (self.scopes, other.scopes),
                (self.mailbox_ids, other.mailbox_ids),
                (self.folders, other.folders),
            ]
        )


@dataclass(frozen=True)
class Agent:
    """A grant, as the owner sees it."""

    grant: Grant
    kind: Kind
    holder: str
    created: float
    last_used: float | None
    refused: frozenset[str]  # the scopes that the owner has ever denied it or taken from it


IS_LIVE = and_(~grants.c.revoked, or_(grants.c.expires.is_(None), grants.c.expires > NOW))

_ZONE = select(persons.c.zone).where(persons.c.id == grants.c.person_id).scalar_subquery().label("zone")
COLUMNS = [_ZONE if name == "zone" else grants.c[name] for name in Grant.__dataclass_fields__]
_ANY = select(*COLUMNS).where(grants.c.id == bindparam("id"))
_LIVE = select(*COLUMNS).where(IS_LIVE)
_BY_ID = Prepared(_LIVE.where(grants.c.id == bindparam("id")))
_REVISIONS = select(grants.c.id, grants.c.revision).where(
    IS_LIVE, grants.c.id.in_(bindparam("ids", expanding=True))
)
_BY_HOLDER = _LIVE.order_by(grants.c.created).where(
    grants.c.kind == bindparam("kind"), grants.c.holder == bindparam("holder")
)


def from_row(row: Sequence[Any]) -> Grant:
    """The grant in a row that starts with `COLUMNS`."""
    id, name, scopes, mailbox_ids, folders, *rest = row[: len(COLUMNS)]
    return Grant(
        id,
        name,
        frozenset(scopes.split()),
        None if mailbox_ids is None else frozenset(mailbox_ids),
        None if folders is None else tuple(folders),
        *rest,
    )


def live(tx: Tx, grant_id: str) -> Grant | None:
    """Return the grant, or None once it is revoked or has expired. A paused one is live."""
    row = _BY_ID.first(tx, id=grant_id)
    return None if row is None else from_row(row)


def lock(tx: Tx, grant_id: str) -> Grant | None:
    """Return the live grant, and make others who change it or its sign-ins wait for the commit."""
    row = tx.execute(_LIVE.where(grants.c.id == grant_id).with_for_update(key_share=True)).first()
    return None if row is None else from_row(row)


def revisions(tx: Tx, ids: Iterable[str]) -> dict[str, int]:
    """Return the revision of each of these grants that is live."""
    return {id: number for batch in in_batches(ids) for id, number in tx.execute(_REVISIONS, {"ids": batch})}


def held_by(tx: Tx, kind: Kind, holder: str) -> list[Grant]:
    return [from_row(row) for row in tx.execute(_BY_HOLDER, {"kind": kind, "holder": holder})]


def names(tx: Tx, person_id: int) -> dict[str, str]:
    """Return the name of each of a person's grants by its id, the revoked ones too.

    Those that share a name are numbered, oldest first, as in "claude #2".
    """
    query = select(grants.c.id, grants.c.name).where(grants.c.person_id == person_id)
    found: dict[str, str] = dict(tx.execute(query.order_by(grants.c.created, grants.c.id)).all())
    uses = Counter(name.casefold() for name in found.values())
    for id, name in found.items():
        if uses[name.casefold()] > 1:
            found[id] = next(new for n in count(1) if not uses[(new := f"{name} #{n}").casefold()])
            uses[found[id].casefold()] += 1
    return found


def agents(tx: Tx, person_id: int = FIRST_PERSON) -> list[Agent]:
    """Return a person's live grants, oldest first."""
    log, renaming = auth.audit, auth.audit.alias()
    # `+ 0` makes the planner take the index by name.
    own = select(func.max(log.c.at)).where(
        log.c.at >= grants.c.created, log.c.grant_id == grants.c.id, log.c.person_id + 0 == person_id
    )
    former = (renaming.c.who == audit.OWNER, renaming.c.action == RENAMED, renaming.c.grant_id == grants.c.id)
    last_used = func.coalesce(
        own.where(log.c.who == grants.c.name).scalar_subquery(),
        own.where(
            log.c.who.in_(select(renaming.c.target).where(*former).correlate(grants))
        ).scalar_subquery(),
    )
    query = _LIVE.add_columns(grants.c.kind, grants.c.holder, grants.c.created, last_used, grants.c.refused)
    query = query.where(grants.c.person_id == person_id).order_by(grants.c.created)
    return [_agent(row) for row in tx.execute(query)]


def ended(tx: Tx, person_id: int, kind: Kind) -> list[Agent]:
    """Return a person's revoked and expired grants of one kind, oldest first."""
    query = select(*COLUMNS, grants.c.kind, grants.c.holder, grants.c.created, null(), grants.c.refused)
    query = query.where(grants.c.person_id == person_id, grants.c.kind == kind, ~IS_LIVE)
    return [_agent(row) for row in tx.execute(query.order_by(grants.c.created))]


def _agent(row: Sequence[Any]) -> Agent:
    kind, holder, created, last_used, refused = row[len(COLUMNS) :]
    return Agent(from_row(row), kind, holder, created, last_used, frozenset(refused.split()))


def add(
    tx: Tx,
    kind: Kind,
    name: str,
    access: Access,
    holder: str = "",
    seconds: float | None = None,
    person_id: int = FIRST_PERSON,
) -> Grant:
    """Store a new grant. A name that the owner typed must be free; one that we made up gets a number."""
    _free_names(tx)
    now = time.time()
    insert = upsert(tx, grants).values(
        id=secrets.token_hex(12),
        person_id=person_id,
        kind=kind,
        holder=holder,
        **_stored(access),
        created=now,
        expires=None if seconds is None else now + seconds,
    )
    adding = insert.on_conflict_do_nothing().returning(grants.c.id)
    unique, number = name, 1
    while not (id := tx.scalar(adding.values(name=unique, live_name=unique.casefold()))):
        if kind in ("token", "outside"):
            raise _taken(name)
        number += 1
        unique = f"{name} {number}"
    audit.write(tx, audit.OWNER, "grant", person_id=person_id, target=unique, grant_id=id)
    return from_row(tx.execute(_ANY, {"id": id}).one())


def _stored(access: Access) -> dict[str, Any]:
    return {
        "scopes": " ".join(scope for scope in KNOWN_SCOPES if scope in access.scopes),
        "mailbox_ids": None if access.mailbox_ids is None else sorted(access.mailbox_ids),
        "folders": None if access.folders is None else list(access.folders),
        "search_fetch": access.search_fetch,
    }


def _free_names(tx: Tx) -> None:
    tx.execute(update(grants).where(grants.c.live_name.is_not(None), ~IS_LIVE).values(live_name=None))


def _taken(name: str) -> Conflict:
    return Conflict(f"An agent is already called {name!r}. Choose another name, or revoke that one.")


def revise(tx: Tx, grant_id: str, **values: Any) -> Grant:
    """Change a grant so that its listen streams and long waits end."""
    changing = update(grants).where(grants.c.id == grant_id).values(revision=grants.c.revision + 1, **values)
    tx.execute(changing)
    return from_row(tx.execute(_ANY, {"id": grant_id}).one())


def revise_all(tx: Tx, person_id: int) -> None:
    """Raise the revision of all a person's live grants, after a change to something that they all carry."""
    own = update(grants).where(grants.c.person_id == person_id, IS_LIVE)
    tx.execute(own.values(revision=grants.c.revision + 1))


def set_access(tx: Tx, grant_id: str, access: Access) -> Grant:
    return revise(tx, grant_id, **_stored(access))


def note_refused(tx: Tx, grant_id: str, scopes: Collection[str]) -> None:
    if scopes:
        earlier = tx.execute(select(grants.c.refused).where(grants.c.id == grant_id)).scalar_one().split()
        refused = " ".join(sorted({*earlier, *scopes}))
        tx.execute(update(grants).where(grants.c.id == grant_id).values(refused=refused))


def rename(tx: Tx, grant: Grant, name: str) -> None:
    _free_names(tx)
    others = select(grants.c.id).where(grants.c.person_id == grant.person_id, grants.c.id != grant.id)
    if tx.scalar(others.where(grants.c.live_name == name.casefold())):
        raise _taken(name)
    tx.execute(update(grants).where(grants.c.id == grant.id).values(name=name, live_name=name.casefold()))
    tx.execute(update(drafts).where(drafts.c.grant_id == grant.id).values(agent=name))


def extend(tx: Tx, grant_id: str, seconds: float) -> None:
    tx.execute(update(grants).where(grants.c.id == grant_id).values(expires=NOW + seconds))


def revoke(tx: Tx, grant_id: str, who: str = audit.OWNER, why: str = "ok") -> None:
    ending = update(grants).where(grants.c.id == grant_id, IS_LIVE).values(revoked=True, live_name=None)
    for name, person_id in tx.execute(ending.returning(grants.c.name, grants.c.person_id)).all():
        audit.write(tx, who, "revoke", person_id=person_id, target=name, outcome=why, grant_id=grant_id)
