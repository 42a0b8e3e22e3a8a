"""The large parts of a draft: its files, and the whole mail once it is frozen."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, insert, select

from mailmcp.store.sql import Tx
from mailmcp.store.tables.outbox import draft_files, frozen_mails
from mailmcp.store.wording import Enclosure


def files(tx: Tx, draft_id: int) -> dict[str, bytes]:
    """By digest."""
    query = select(draft_files.c.digest, draft_files.c.data).where(draft_files.c.draft_id == draft_id)
    return {row.digest: row.data for row in tx.execute(query)}


def keep_files(tx: Tx, draft_id: int, wanted: Sequence[Enclosure], data: Mapping[str, bytes]) -> None:
    """Hold exactly the wanted files. `data` has those that are not stored yet."""
    own = draft_files.c.draft_id == draft_id
    digests = {file.digest for file in wanted}
    tx.execute(delete(draft_files).where(own, draft_files.c.digest.not_in(digests)))
    for digest in digests - set(tx.scalars(select(draft_files.c.digest).where(own))):
        tx.execute(insert(draft_files), {"draft_id": draft_id, "digest": digest, "data": data[digest]})


def frozen(tx: Tx, draft_id: int) -> bytes | None:
    raw: bytes | None = tx.scalar(select(frozen_mails.c.raw).where(frozen_mails.c.draft_id == draft_id))
    return raw


def freeze(tx: Tx, draft_id: int, raw: bytes) -> None:
    thaw(tx, draft_id)
    tx.execute(insert(frozen_mails), {"draft_id": draft_id, "raw": raw})


def thaw(tx: Tx, draft_id: int) -> None:
    tx.execute(delete(frozen_mails).where(frozen_mails.c.draft_id == draft_id))
