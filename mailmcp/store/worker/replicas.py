"""Which replicas are running, and whether one of them is from an earlier release."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, func, insert, select, update

from mailmcp.errors import Refused
from mailmcp.store.db.migrations import HEAD
from mailmcp.store.db.sql import NOW, Tx
from mailmcp.store.tables.core import replicas

# A replica that has not reported for this long counts as gone.
SECONDS = 10

_REPORT = update(replicas).where(replicas.c.name == bindparam("me")).values(expires=NOW + SECONDS)
_RUNNING = select(func.count()).where(replicas.c.expires > NOW)
OLDER = select(replicas.c.name).where(replicas.c.expires > NOW, replicas.c.schema < HEAD).limit(1)


def report(tx: Tx, name: str, fingerprints: Sequence[str]) -> None:
    """Record that this replica runs, and which keys it holds."""
    keys = {"fingerprints": " ".join(fingerprints)}
    if not tx.execute(_REPORT, {"me": name} | keys).rowcount:
        tx.execute(insert(replicas).values(name=name, expires=NOW + SECONDS, schema=HEAD, **keys))


def leave(tx: Tx, name: str) -> None:
    tx.execute(delete(replicas).where(replicas.c.name == name))


def running(tx: Tx) -> int:
    return tx.execute(_RUNNING).scalar_one()


def older_is_running(tx: Tx) -> bool:
    """Whether a replica that was built for an earlier schema shares the database now."""
    return tx.scalar(OLDER) is not None


def refuse_beside_older(tx: Tx, what: str) -> None:
    """Refuse something that an older replica would ignore. `what` starts the sentence: "Pausing an agent"."""
    if older_is_running(tx):
        raise Refused(
            f"{what} is not possible while an older version of mailmcp runs on this database. "
            "Try again once every replica has been upgraded and restarted."
        )


def prune(tx: Tx) -> None:
    tx.execute(delete(replicas).where(replicas.c.expires < NOW - 3600))
