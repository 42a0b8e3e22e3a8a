"""The authorization server's state. Each step of a sign-in may reach another replica."""

import time
from dataclasses import asdict, dataclass
from typing import NamedTuple

from sqlalchemy import delete, exists, insert, select, update

from mailmcp.store.auth.grants import IS_LIVE
from mailmcp.store.db.sql import Tx, upsert
from mailmcp.store.tables.auth import grants, oauth_clients, oauth_codes, oauth_refresh

MOST_UNUSED_CLIENTS = 2000


@dataclass(frozen=True)
class Client:
    id: str
    name: str
    redirect_uris: list[str]
    secret_hash: str = ""  # empty for a public client
    stale: float | None = None  # when its document must be fetched again; None if it registered


class Code(NamedTuple):
    grant_id: str
    client_id: str
    redirect_uri: str
    challenge: str
    used: bool


class Family(NamedTuple):
    """The refresh tokens of one grant."""

    grant_id: str
    client_id: str
    current_hash: str
    salt: str
    rotated: float


def client(tx: Tx, client_id: str) -> Client | None:
    columns = [oauth_clients.c[name] for name in Client.__dataclass_fields__]
    row = tx.execute(select(*columns).where(oauth_clients.c.id == client_id)).first()
    return None if row is None else Client(*row)


def put_client(tx: Tx, client: Client) -> None:
    """Anyone may register, so only the newest of the clients that were never allowed in are kept."""
    values = {**asdict(client), "stored": time.time()}
    tx.execute(
        upsert(tx, oauth_clients).values(values).on_conflict_do_update(index_elements=["id"], set_=values)
    )
    unused = select(oauth_clients.c.id).where(~exists().where(grants.c.holder == oauth_clients.c.id))
    surplus = unused.order_by(oauth_clients.c.stored.desc()).offset(MOST_UNUSED_CLIENTS).correlate(None)
    tx.execute(delete(oauth_clients).where(oauth_clients.c.id.in_(surplus)))


def add_code(tx: Tx, code_hash: str, grant_id: str, redirect_uri: str, challenge: str) -> None:
    for table in (oauth_codes, oauth_refresh):
        tx.execute(delete(table).where(table.c.grant_id.in_(select(grants.c.id).where(~IS_LIVE))))
    values = {"grant_id": grant_id, "redirect_uri": redirect_uri, "challenge": challenge}
    tx.execute(insert(oauth_codes).values(hash=code_hash, **values))


def lock_code(tx: Tx, code_hash: str) -> Code | None:
    code = oauth_codes.c
    query = select(code.grant_id, grants.c.holder, code.redirect_uri, code.challenge, code.used).join(grants)
    row = tx.execute(query.where(code.hash == code_hash).with_for_update(of=oauth_codes)).first()
    return None if row is None else Code(*row)


def use_code(tx: Tx, code_hash: str) -> None:
    tx.execute(update(oauth_codes).where(oauth_codes.c.hash == code_hash).values(used=True))


def lock_family(tx: Tx, family_hash: str) -> Family | None:
    own = oauth_refresh.c
    query = select(own.grant_id, grants.c.holder, own.current_hash, own.salt, own.rotated).join(grants)
    row = tx.execute(query.where(own.family_hash == family_hash).with_for_update(of=oauth_refresh)).first()
    return None if row is None else Family(*row)


def put_family(tx: Tx, family_hash: str, grant_id: str, current_hash: str, salt: str) -> None:
    values = {"current_hash": current_hash, "salt": salt, "rotated": time.time()}
    adding = upsert(tx, oauth_refresh).values(family_hash=family_hash, grant_id=grant_id, **values)
    tx.execute(adding.on_conflict_do_update(index_elements=["family_hash"], set_=values))
