"""What each token may do."""

import secrets
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Row, and_, bindparam, func, or_, select, update

from mailmcp.errors import Conflict
from mailmcp.store.db.sql import NOW, Tx, in_batches, upsert
from mailmcp.store.history import audit
from mailmcp.store.tables import auth
from mailmcp.store.tables.auth import grants

READ, ORGANIZE, DRAFT, SEND = SCOPES = ("mail:read", "mail:organize", "mail:draft", "mail:send")

Kind = Literal["token", "oauth", "outside", "stdio"]


@dataclass(frozen=True)
class Grant:
    id: str
    name: str
    scopes: frozenset[str]
    mailbox_ids: frozenset[int] | None = None  # None: all, later ones too
    folders: tuple[str, ...] | None = None  # names or roles; None: all
    expires: float | None = None  # of the token that was shown


@dataclass(frozen=True)
class Access:
    """What the owner allows a new grant."""

    scopes: Collection[str] = SCOPES
    mailbox_ids: Collection[int] | None = None
    folders: Collection[str] | None = None


@dataclass(frozen=True)
class Agent:
    """A live grant, as the owner sees it."""

    grant: Grant
    kind: Kind
    holder: str
    created: float
    last_used: float | None


IS_LIVE = and_(~grants.c.revoked, or_(grants.c.expires.is_(None), grants.c.expires > NOW))

_COLUMNS = [grants.c[name] for name in Grant.__dataclass_fields__]
_LIVE = select(*_COLUMNS).where(IS_LIVE)
_BY_ID = _LIVE.where(grants.c.id == bindparam("id"))
_LIVE_IDS = select(grants.c.id).where(IS_LIVE, grants.c.id.in_(bindparam("ids", expanding=True)))
_BY_HOLDER = _LIVE.order_by(grants.c.created).where(
    grants.c.kind == bindparam("kind"), grants.c.holder == bindparam("holder")
)


def _grant(row: Row[*tuple[Any, ...]]) -> Grant:
    id, name, scopes, mailbox_ids, folders, expires, *_ = row
    return Grant(
        id,
        name,
        frozenset(scopes.split()),
        None if mailbox_ids is None else frozenset(mailbox_ids),
        None if folders is None else tuple(folders),
        expires,
    )


def live(tx: Tx, grant_id: str) -> Grant | None:
    """None once the grant is revoked or has expired."""
    row = tx.execute(_BY_ID, {"id": grant_id}).first()
    return None if row is None else _grant(row)


def live_ids(tx: Tx, ids: Iterable[str]) -> set[str]:
    return {id for batch in in_batches(ids) for id in tx.scalars(_LIVE_IDS, {"ids": batch})}


def held_by(tx: Tx, kind: Kind, holder: str) -> list[Grant]:
    return [_grant(row) for row in tx.execute(_BY_HOLDER, {"kind": kind, "holder": holder})]


def agents(tx: Tx) -> list[Agent]:
    log = auth.audit
    last_used = select(func.max(log.c.at)).where(log.c.who == grants.c.name, log.c.at >= grants.c.created)
    query = _LIVE.add_columns(grants.c.kind, grants.c.holder, grants.c.created, last_used.scalar_subquery())
    return [Agent(_grant(row), *row[-4:]) for row in tx.execute(query.order_by(grants.c.created))]


def add(
    tx: Tx, kind: Kind, name: str, access: Access, holder: str = "", seconds: float | None = None
) -> Grant:
    """A name that the owner typed must be free. One that we made up gets a number if it is not."""
    tx.execute(update(grants).where(grants.c.live_name.is_not(None), ~IS_LIVE).values(live_name=None))
    now = time.time()
    insert = upsert(tx, grants).values(
        id=secrets.token_hex(12),
        kind=kind,
        holder=holder,
        scopes=" ".join(scope for scope in SCOPES if scope in access.scopes),
        mailbox_ids=None if access.mailbox_ids is None else sorted(access.mailbox_ids),
        folders=None if access.folders is None else list(access.folders),
        created=now,
        expires=None if seconds is None else now + seconds,
    )
    insert = insert.on_conflict_do_nothing()
    unique, number = name, 1
    while not (
        row := tx.execute(
            insert.values(name=unique, live_name=unique.casefold()).returning(*_COLUMNS)
        ).first()
    ):
        if kind in ("token", "outside"):
            raise Conflict(f"An agent is already called {name!r}. Choose another name, or revoke that one.")
        number += 1
        unique = f"{name} {number}"
    audit.write(tx, audit.OWNER, "grant", target=unique)
    return _grant(row)


def extend(tx: Tx, grant_id: str, seconds: float) -> None:
    tx.execute(update(grants).where(grants.c.id == grant_id).values(expires=NOW + seconds))


def revoke(tx: Tx, grant_id: str, who: str = audit.OWNER, why: str = "ok") -> None:
    ending = update(grants).where(grants.c.id == grant_id, IS_LIVE).values(revoked=True, live_name=None)
    if name := tx.scalar(ending.returning(grants.c.name)):
        audit.write(tx, who, "revoke", target=name, outcome=why)
