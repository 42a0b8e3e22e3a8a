"""The sign-ins of OAuth agents. Each consent makes one, with its own scopes and refresh tokens."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, and_, bindparam, delete, func, insert, select, update

from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import IS_LIVE, Grant
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.tables import auth
from mailmcp.store.tables.auth import oauth_refresh as table
from mailmcp.store.tables.core import FIRST_PERSON
from mailmcp.store.worker import replicas

IDLE_SECONDS = 90 * 86400
# An older version gives every sign-in all of its grant's scopes. One that has fewer is stored with
# this before its key, where that version does not find it.
NARROWER = "!"


@dataclass(frozen=True)
class SignIn:
    id: str  # the hash of the half that all its refresh tokens share
    grant_id: str
    client_id: str
    consented: frozenset[str]
    added: frozenset[str]  # by the owner, later. A host that names its first scopes at a refresh keeps these.
    created: float
    current_hash: str = ""
    salt: str = ""
    rotated: float = 0
    reused: float | None = None  # when a refresh token that had been replaced was last shown

    @property
    def scopes(self) -> frozenset[str]:
        return self.consented | self.added


def _has_id(id: Any) -> ColumnElement[bool]:
    return table.c.family_hash.in_([id, NARROWER + id])


# A sign-in of an older version has its grant's client, scopes and date.
_CONSENTED = func.coalesce(table.c.scopes, auth.grants.c.scopes)
_ADDED = func.coalesce(table.c.added_scopes, "")
_CREATED = func.coalesce(table.c.created, auth.grants.c.created)
_SIGN_INS = (
    select(table.c.family_hash, table.c.grant_id, func.coalesce(table.c.client_id, auth.grants.c.holder))
    .add_columns(_CONSENTED, _ADDED, _CREATED)
    .add_columns(table.c.current_hash, table.c.salt, table.c.rotated, table.c.reused)
    .join_from(table, auth.grants)
    .where(IS_LIVE)
    .order_by(_CREATED)
)
_FOR_TOKEN = Prepared(
    select(*grants.COLUMNS, auth.grants.c.sign_in_ended, table.c.grant_id, _CONSENTED, _ADDED)
    .outerjoin(table, and_(_has_id(bindparam("sign_in", "")), table.c.grant_id == auth.grants.c.id))
    .where(auth.grants.c.id == bindparam("id"), IS_LIVE)
)


def _where(tx: Tx, *conditions: ColumnElement[bool], locked: bool = False) -> list[SignIn]:
    query = _SIGN_INS.where(table.c.rotated > time.time() - IDLE_SECONDS, *conditions)
    rows = tx.execute(query.with_for_update(of=table) if locked else query)
    return [
        SignIn(
            key.removeprefix(NARROWER),
            grant,
            client,
            frozenset(given.split()),
            frozenset(added.split()),
            *rest,
        )
        for key, grant, client, given, added, *rest in rows
    ]


def every(tx: Tx, person_id: int = FIRST_PERSON) -> list[SignIn]:
    """Return the sign-ins of a person's live grants, oldest first."""
    return _where(tx, auth.grants.c.person_id == person_id)


def of(tx: Tx, grant_id: str) -> list[SignIn]:
    return _where(tx, table.c.grant_id == grant_id)


def lock(tx: Tx, sign_in_id: str) -> tuple[Grant, SignIn] | None:
    """Return a live sign-in with its grant. Every writer locks the grant first."""
    found = _where(tx, _has_id(sign_in_id))
    grant = grants.lock(tx, found[0].grant_id) if found else None
    found = _where(tx, _has_id(sign_in_id), locked=True) if grant else []
    return (grant, found[0]) if grant and found else None


def grant_for_token(
    tx: Tx, grant_id: str, sign_in_id: str, scopes: Collection[str], issued: float
) -> Grant | None:
    """Return the grant with the scopes that an access token has today, or None if the token has ended."""
    row = _FOR_TOKEN.first(tx, id=grant_id, sign_in=sign_in_id)
    if row is None:
        return None
    ended, found, consented, added = row[-4:]
    # An older version's token does not name its sign-in, so it ends with any. Its host then refreshes it.
    if not found and (sign_in_id or issued <= (ended or 0)):
        return None
    grant = grants.from_row(row)
    held = set(consented.split()).intersection(scopes).union(added.split())
    return replace(grant, scopes=grant.scopes & held)


def save(tx: Tx, grant: Grant, sign_in: SignIn) -> None:
    """Store a new or changed sign-in. The caller has locked `grant`."""
    values = {
        "family_hash": sign_in.id if sign_in.scopes >= grant.scopes else NARROWER + sign_in.id,
        "scopes": " ".join(sorted(sign_in.consented)),
        "added_scopes": " ".join(sorted(sign_in.added)),
    }
    plain = ("grant_id", "client_id", "created", "current_hash", "salt", "rotated", "reused")
    values |= {name: getattr(sign_in, name) for name in plain}
    if not tx.execute(update(table).where(_has_id(sign_in.id)).values(values)).rowcount:
        tx.execute(insert(table).values(values))


def set_access(tx: Tx, grant: Grant, access: grants.Access, *, for_all: bool) -> Grant:
    """Change a locked grant. Its sign-ins lose each scope that it loses, and gain only if `for_all`."""
    before = _where(tx, table.c.grant_id == grant.id, locked=True)
    changed = grants.set_access(tx, grant.id, access)
    gained = changed.scopes - grant.scopes if for_all else frozenset()
    for each in before:
        kept = replace(
            each, consented=each.consented & changed.scopes, added=each.added & changed.scopes | gained
        )
        save(tx, changed, kept)
    return changed


def end(tx: Tx, grant: Grant, sign_in_id: str, who: str = audit.OWNER, why: str = "ok") -> None:
    """End one sign-in of a locked grant. The agent stays, and its client can sign in to it again."""
    if not tx.execute(delete(table).where(_has_id(sign_in_id), table.c.grant_id == grant.id)).rowcount:
        return
    grants.revise(tx, grant.id, sign_in_ended=time.time())
    audit.write(
        tx, who, "end_sign_in", person_id=grant.person_id, target=grant.name, outcome=why, grant_id=grant.id
    )


def end_everywhere(tx: Tx, grant: Grant, sign_in_id: str, who: str, why: str = "ok") -> None:
    """End a sign-in. An older replica takes its access token until the grant ends, so end that if unused."""
    end(tx, grant, sign_in_id, who, why)
    if replicas.older_is_running(tx) and not of(tx, grant.id):
        grants.revoke(tx, grant.id, who, why)


def prune(tx: Tx) -> None:
    ended = table.c.grant_id.in_(select(auth.grants.c.id).where(~IS_LIVE))
    tx.execute(delete(table).where(ended | (table.c.rotated < time.time() - IDLE_SECONDS)))
