"""Keeps the word index and the people of each message in step with the mirror."""

import zlib
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, delete, exists, func, insert, select, text

from mailmcp.query import tokenizer, tokens
from mailmcp.query.tokens import Document
from mailmcp.store.db.sql import Tx, in_batches, is_sqlite
from mailmcp.store.tables.index import appearances, documents, people, words
from mailmcp.store.tables.mirror import messages

_DOUBLED = text(
    "SELECT pg_relation_size(oid) / 8192 > 2 * relpages + 8 FROM pg_class WHERE oid = 'messages'::regclass"
)


def add(tx: Tx, entries: Sequence[tuple[int, Document]]) -> None:
    """Index stored messages, in place of any earlier entries for them."""
    # FTS5 writes a new segment each time the ids go backwards.
    by_id = dict(sorted(entries, key=lambda entry: entry[0]))
    if not by_id:
        return
    remove(tx, by_id)
    rows = [{"message_id": id, "opening": d.opening, "terms": _stored(tx, d)} for id, d in by_id.items()]
    tx.execute(insert(documents), rows)
    if is_sqlite(tx):
        tx.execute(insert(words), [{"rowid": id, "terms": d.terms} for id, d in by_id.items()])
    _add_people(tx, by_id)
    if not is_sqlite(tx):
        _keep_statistics(tx)


def remove(tx: Tx, message_ids: Iterable[int]) -> None:
    """Takes messages out of the index. Call it before deleting them: no foreign key reaches into FTS5."""
    for batch in in_batches(sorted(message_ids), 1000):
        gone = delete(documents).where(documents.c.message_id.in_(batch))
        rows = tx.execute(gone.returning(documents.c.message_id, documents.c.terms)).all()
        if not rows:
            continue
        if is_sqlite(tx):
            commands = [
                {"words": "delete", "rowid": id, "terms": zlib.decompress(terms).decode()}
                for id, terms in sorted(rows)
            ]
            tx.execute(insert(words), commands)
        left = delete(appearances).where(appearances.c.message_id.in_(batch))
        for person_ids in in_batches(set(tx.scalars(left.returning(appearances.c.person_id)))):
            appears = exists().where(appearances.c.person_id == people.c.id)
            tx.execute(delete(people).where(people.c.id.in_(person_ids), ~appears))


def erase_mailbox(tx: Tx, mailbox_id: int) -> None:
    """Take out what deleting the mailbox's row would leave behind."""
    if not is_sqlite(tx):
        return
    if tx.scalar(select(exists().where(messages.c.mailbox_id != mailbox_id))):
        remove(tx, tx.scalars(select(messages.c.id).where(messages.c.mailbox_id == mailbox_id)))
        # Deleted words stay in the file until their segments are merged.
        tx.execute(insert(words).values(words="optimize"))
    else:
        tx.execute(insert(words).values(words="delete-all"))


def drift(tx: Tx) -> list[str]:
    """Where the index and the mirror disagree, in words."""
    faults: dict[str, ColumnElement[bool]] = {
        "messages are not indexed": ~messages.c.id.in_(select(documents.c.message_id)),
        "people appear in no message": ~people.c.id.in_(select(appearances.c.person_id)),
    }
    if is_sqlite(tx):
        indexed = words.c.words.bool_op("MATCH")(tokens.GAP)
        faults["deleted messages are still indexed"] = indexed & ~words.c.rowid.in_(select(messages.c.id))
    counts = {fault: tx.scalar(select(func.count()).where(found)) for fault, found in faults.items()}
    return [f"{count} {fault}" for fault, count in counts.items() if count]


def _keep_statistics(tx: Tx) -> None:
    """Analyses the tables each time they double, since a first sync outgrows autovacuum's figures."""
    if tx.scalar(_DOUBLED):
        tx.execute(
            text("ANALYZE (SKIP_LOCKED) messages, placements, people, appearances, documents (message_id)")
        )


def _stored(tx: Tx, document: Document) -> str | bytes:
    spaced = f" {document.terms} "
    return zlib.compress(spaced.encode(), 4) if is_sqlite(tx) else spaced


def _add_people(tx: Tx, by_id: dict[int, Document]) -> None:
    seen: set[tuple[int, str, tuple[int, str, str]]] = set()
    for batch in in_batches(by_id):
        for id, mailbox_id in tx.execute(
            select(messages.c.id, messages.c.mailbox_id).where(messages.c.id.in_(batch))
        ):
            seen |= {(id, field, (mailbox_id, address, name)) for field, address, name in by_id[id].people}
    if not seen:
        return

    # Only a mailbox's one worker writes its people, so nobody adds one between these two steps.
    wanted = {person for _, _, person in seen}
    columns = (people.c.id, people.c.mailbox_id, people.c.address, people.c.name)
    known = select(*columns).where(people.c.mailbox_id.in_({mailbox_id for mailbox_id, _, _ in wanted}))
    ids: dict[tuple[object, ...], int] = {}
    for batch in in_batches({address for _, address, _ in wanted}):
        ids |= {row[1:]: row.id for row in tx.execute(known.where(people.c.address.in_(batch)))}
    if new := [_person(*person) for person in sorted(wanted - ids.keys())]:
        ids |= {row[1:]: row.id for row in tx.execute(insert(people).returning(*columns), new)}
    rows = [
        {"message_id": id, "person_id": ids[person], "field": field} for id, field, person in sorted(seen)
    ]
    tx.execute(insert(appearances), rows)


def _person(mailbox_id: int, address: str, name: str) -> dict[str, object]:
    spelled = " ".join(["", *tokenizer.terms(tokens.spelled_out(name, address))])
    return {"mailbox_id": mailbox_id, "address": address, "name": name, "words": spelled}
