"""Stores a batch of downloaded messages: a fixed number of statements, however many there are."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, tuple_, update

from mailmcp import handles
from mailmcp.dated_ids import date_of, first_id, last_id
from mailmcp.mime.message.bulk import is_bulk
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, in_batches, upsert
from mailmcp.store.history.events import Kind
from mailmcp.store.mirror import (
    answers,
    checkpoints,
    codes,
    later_news,
    maintenance,
    placements,
    tallies,
    threads,
)
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.mirror.parsed_message import ParsedMessage
from mailmcp.store.mirror.placements import Marks, Placement, State
from mailmcp.store.mirror.thread_links import key_of, links
from mailmcp.store.outbox import drafts, meetings, sent_copies
from mailmcp.store.rules import arrivals
from mailmcp.store.search import index
from mailmcp.store.tables.core import mailboxes
from mailmcp.store.tables.mirror import attachments, contents, messages, thread_keys

# Under the date, an id has 20 bits that order the mail of one second, then 10 that tell mailboxes apart.
ORDERS = 2**19
MAILBOXES = 2**10
TWIN = " "  # between the identity of a message and its body hash, where another message has that identity


@dataclass(frozen=True)
class ServerMessage:
    """One UID as the server showed it."""

    uid: int
    identity: str
    marks: Marks
    arrived: int | None
    size: int
    provider_thread: str
    parsed: ParsedMessage | None = None  # None where the mirror has the message already
    body_hash: str = ""  # only where different messages may share the identity
    copy_of: int | None = None  # the message that the server says we have just moved or copied here
    identity_at: Callable[[int], str] | None = None  # the identity that it would have at another size
    returned: bool = False  # from an excluded folder, so rules may have seen it before it was erased


@dataclass(frozen=True)
class Known:
    id: int
    thread: str
    version: int
    body_hash: str | None


_M = messages.c
_KNOWN = select(_M.identity, _M.id, _M.thread, _M.version, _M.body_hash).where(
    _M.mailbox_id == bindparam("mailbox"), _M.identity.in_(bindparam("names", expanding=True))
)
_K = thread_keys.c
_IN_THREADS = Prepared(
    select(_M.id, _M.identity, _M.size, _M.version, _M.message_key).where(
        _M.thread.in_(
            select(_K.thread).where(
                _K.mailbox_id == bindparam("mailbox"), _K.key.in_(bindparam("keys", expanding=True))
            )
        ),
        _M.id.between(bindparam("first"), bindparam("last")),
    )
)
_TAKEN = select(messages.c.id).where(messages.c.id.in_(bindparam("ids", expanding=True)))
_UPDATE = update(messages).where(messages.c.id == bindparam("message"))


def known(tx: Tx, mailbox_id: int, identities: Collection[str]) -> dict[str, Known]:
    rows = tx.execute(_KNOWN, {"mailbox": mailbox_id, "names": list(identities)})
    return {name: Known(*rest) for name, *rest in rows}


def identities(tx: Tx, folder_id: int, uids: Collection[int]) -> dict[int, str]:
    """The identity of the message at each of these UIDs that is mirrored, without any body hash."""
    placed = placements.of_uids(tx, folder_id, uids)
    names = {
        id: name.partition(TWIN)[0]
        for batch in in_batches({each.message_id for each in placed.values()})
        for id, name in tx.execute(select(_M.id, _M.identity).where(_M.id.in_(batch)))
    }
    return {uid: names[each.message_id] for uid, each in placed.items() if each.message_id in names}


def sizes(tx: Tx, folder_id: int, uids: Collection[int]) -> dict[int, int]:
    """The size that went into the identity of the message at each of these few UIDs."""
    placed = placements.of_uids(tx, folder_id, uids)
    ids = [each.message_id for each in placed.values()]
    found = dict(tx.execute(select(_M.id, _M.size).where(_M.id.in_(ids))).all())
    return {uid: found[each.message_id] for uid, each in placed.items()}


def newest_message_ids(tx: Tx, folder_id: int, limit: int) -> dict[int, str]:
    """The Message-ID at each of a folder's highest UIDs, where its message has one."""
    placed = placements.of_uids(tx, folder_id, placements.window(tx, folder_id, 2**62, limit))
    stored = maintenance.packed(tx, [each.message_id for each in placed.values()])
    found = {uid: unpack(stored[each.message_id]).message_id for uid, each in placed.items() if uid > 0}
    return {uid: name for uid, name in found.items() if name}


def store(
    tx: Tx, mailbox_id: int, folder_id: int, entries: Sequence[ServerMessage], *, news: bool, shared: bool
) -> set[int]:
    """Stores and places messages, and logs them: one by one if they are `news`, else as a batch.

    Returns the messages that were in other folders already. Whether they were copied or moved shows only
    when those folders have been looked at, so logging them is left to the caller.
    """
    entries = _tell_apart(tx, mailbox_id, entries)
    stored = known(tx, mailbox_id, {entry.identity for entry in entries})
    if _recognise(tx, mailbox_id, [entry for entry in entries if entry.identity not in stored], stored):
        stored = known(tx, mailbox_id, {entry.identity for entry in entries})
    read = {entry.identity: entry for entry in reversed(entries) if entry.parsed}
    just_stored = _add(tx, mailbox_id, [entry for name, entry in read.items() if name not in stored], news)
    again = [(stored[name], entry) for name, entry in read.items() if name in stored]
    with tallies.changing(tx, [old.id for old, _ in again]):
        _refresh(tx, mailbox_id, again)
    ids = {name: each.id for name, each in stored.items()} | just_stored
    placed = [Placement(folder_id, entry.uid, ids[entry.identity], entry.marks) for entry in entries]
    new = set(just_stored.values())
    edits = placements.put(tx, placed, shared=shared, just_stored=new)

    kinds: dict[int, Kind] = dict.fromkeys(new if news else (), "arrived")
    gained = set()
    for id, (before, after) in edits.items():
        if id in new or before == after:
            continue
        if not before.folders or not after.folders:
            kinds[id] = "moved" if after.folders else "removed"
        elif before.folders == after.folders:
            kinds[id] = "flagged"
        else:
            gained.add(id)
    placements.log(tx, mailbox_id, edits, kinds)
    # Not only `news`: what came while we were down may show in the backfill of a renumbered folder.
    unknown = int(time.time()) if news else 0
    times = {id: read[name].arrived or unknown for name, id in just_stored.items() if not read[name].returned}
    arrivals.offer(tx, mailbox_id, folder_id, times)
    if news:
        sent_copies.note(tx, mailbox_id, folder_id, placed)
    elif entries:
        checkpoints.announce(tx, mailbox_id, folder_id)
    return gained


def reindex(tx: Tx, batch: Sequence[tuple[int, ParsedMessage]]) -> None:
    """Replaces the search terms of messages whose content is unchanged."""
    tx.execute(_UPDATE, [{"message": id, "version": parsed.version} for id, parsed in batch])
    with tallies.changing(tx, [id for id, _ in batch]):
        index.add(tx, [(id, parsed.document) for id, parsed in batch])


def _recognise(tx: Tx, mailbox_id: int, unknown: Sequence[ServerMessage], stored: dict[str, Known]) -> bool:
    """Gives stored messages the identity that they have now, where that has changed. Returns whether any has.

    Exchange only estimates a size, and gives another after a move. So mail is also known by COPYUID, or by
    having the header, text and attachments' names of a stored message.
    """
    keys = {
        entry.uid: (key_of(entry.parsed.content.message_id), _date(entry))
        for entry in unknown
        if entry.parsed and entry.parsed.content.message_id
    }
    alike: dict[object, list[Any]] = defaultdict(list)
    if keys:
        ids, dates = zip(*keys.values(), strict=True)
        span = {"first": first_id(min(dates)), "last": last_id(max(dates))}
        for row in _IN_THREADS.all(tx, mailbox=mailbox_id, keys=list(ids), **span):
            alike[row.message_key, date_of(row.id)].append(row)
    taken = {each.id for each in stored.values()}
    renamed: dict[str, dict[str, Any]] = {}
    for entry in unknown:
        same = (row.id for row in alike[keys.get(entry.uid)] if _is_same(tx, entry, row))
        id = entry.copy_of or next(same, None)
        if id and id not in taken and entry.identity not in renamed:
            taken.add(id)
            renamed[entry.identity] = {"message": id, "identity": entry.identity, "size": entry.size}
    if renamed:
        tx.execute(_UPDATE, list(renamed.values()))
    return bool(renamed)


def _is_same(tx: Tx, entry: ServerMessage, row: Any) -> bool:
    if not (entry.parsed and entry.identity_at and entry.identity_at(row.size) == row.identity):
        return False
    if row.version != entry.parsed.version:
        return True  # Two readers' texts cannot be compared.
    old = unpack(tx.execute(select(contents.c.packed).where(contents.c.message_id == row.id)).scalar_one())
    new = unpack(entry.parsed.packed)
    return (old.text, [each.name for each in old.attachments]) == (
        new.text,
        [each.name for each in new.attachments],
    )


def _tell_apart(tx: Tx, mailbox_id: int, entries: Sequence[ServerMessage]) -> Sequence[ServerMessage]:
    """Append the body hash to the identity of each entry whose body differs from the first of that identity.

    The first keeps the plain identity, so its handle stays.
    """
    longer = {entry.uid: entry.identity + TWIN + entry.body_hash for entry in entries if entry.body_hash}
    if not longer:
        return entries
    stored = known(tx, mailbox_id, {*longer.values(), *(entry.identity for entry in entries)})
    bodies = {name: each.body_hash for name, each in stored.items() if each.body_hash}
    told = []
    for entry in entries:
        body = entry.body_hash
        if body and (longer[entry.uid] in stored or bodies.setdefault(entry.identity, body) != body):
            entry = replace(entry, identity=longer[entry.uid])
        told.append(entry)
    if learnt := [
        (old.id, bodies[name]) for name, old in stored.items() if bodies.get(name) != old.body_hash
    ]:
        tx.execute(_UPDATE, [{"message": id, "body_hash": body} for id, body in learnt])
    return told


def _add(tx: Tx, mailbox_id: int, entries: list[ServerMessage], news: bool) -> dict[str, int]:
    if not entries:
        return {}
    entries.sort(key=lambda entry: entry.uid)
    # In ascending order, rows fill SQLite's pages and FTS5 writes one segment.
    by_id = dict(sorted(zip(_new_ids(tx, mailbox_id, entries, news), entries, strict=True)))
    batch = {id: entry.parsed for id, entry in by_id.items() if entry.parsed}
    keys = [(links(batch[id].content, entry.provider_thread), None) for id, entry in by_id.items()]
    rows = []
    for (id, entry), thread in zip(by_id.items(), threads.assign(tx, mailbox_id, keys), strict=True):
        state = State.of([Placement(0, entry.uid, id, entry.marks)])
        rows.append(
            {"id": id, "handle": handles.mint("msg"), "mailbox_id": mailbox_id, "identity": entry.identity}
            | {
                "thread": thread,
                "date": date_of(id),
                "size": entry.size,
                "body_hash": entry.body_hash or None,
            }
            | {"unread": state.unread, "flagged": state.flagged, "answered": state.answered}
            # Old mail may have been imported, and its INTERNALDATE then says when.
            | {"arrived": entry.arrived if news and (entry.arrived or 0) > date_of(id) else None}
            | _columns(batch[id], entry)
        )
    tx.execute(insert(messages), rows)
    _add_contents(tx, mailbox_id, batch)
    drafts.note_bounces(
        tx, mailbox_id, [each for parsed in batch.values() for each in parsed.content.bounces]
    )
    meetings.note_answers(tx, mailbox_id, {id: parsed.content for id, parsed in batch.items()})
    if news:
        drafts.recheck_answers(tx, mailbox_id, [parsed.content for parsed in batch.values()])
    return {entry.identity: id for id, entry in by_id.items()}


def _refresh(tx: Tx, mailbox_id: int, pairs: list[tuple[Known, ServerMessage]]) -> None:
    """Replace stored messages with a newer parser's reading. Their handles and their attachments' stay."""
    better = [(old, new, new.parsed) for old, new in pairs if new.parsed and new.parsed.version > old.version]
    # Where the new reader fails, the old reading stays, and is not tried again.
    if failed := {old.id: parsed.version for old, _, parsed in better if old.version and parsed.failed}:
        tx.execute(_UPDATE, [{"message": id, "version": version} for id, version in failed.items()])
        better = [each for each in better if each[0].id not in failed]
    if not better:
        return
    threads.assign(
        tx,
        mailbox_id,
        [(links(parsed.content, new.provider_thread), old.thread) for old, new, parsed in better],
    )
    batch = {old.id: parsed for old, _, parsed in better}
    tx.execute(_UPDATE, [{"message": old.id, **_columns(parsed, new)} for old, new, parsed in better])
    tx.execute(delete(contents).where(contents.c.message_id.in_(batch)))
    later_news.remove(tx, batch.keys())
    parts = {(id, file.part) for id, parsed in batch.items() for file in parsed.content.attachments}
    key = (attachments.c.message_id, attachments.c.part)
    had = {(id, part) for id, part in tx.execute(select(*key).where(key[0].in_(batch)))}
    for gone in in_batches(had - parts, 500):
        tx.execute(delete(attachments).where(tuple_(*key).in_(gone)))
    _add_contents(tx, mailbox_id, batch)


def _add_contents(tx: Tx, mailbox_id: int, batch: dict[int, ParsedMessage]) -> None:
    tx.execute(insert(contents), [{"message_id": id, "packed": each.packed} for id, each in batch.items()])
    files = [
        {"message_id": id, "part": file.part, "handle": handles.mint("att")}
        for id, each in batch.items()
        for file in each.content.attachments
    ]
    if files:
        tx.execute(upsert(tx, attachments).on_conflict_do_nothing(), files)
    later_news.add(tx, mailbox_id, {id: each.content for id, each in batch.items()})
    index.add(tx, [(id, each.document) for id, each in batch.items()])


def _columns(parsed: ParsedMessage, entry: ServerMessage) -> dict[str, Any]:
    content = parsed.content
    return {
        "sender_name": content.sender.name if content.sender else "",
        "sender_address": content.sender.address.lower() if content.sender else "",
        "subject": content.subject,
        "list_id": content.list_id,
        "reply_address": content.reply_to[0].address.lower() if content.reply_to else None,
        "has_attachments": any(not file.incidental for file in content.attachments),
        "automatic": content.automatic,
        "bulk": is_bulk(content),
        "by_person": answers.by_a_person(content),
        "message_key": key_of(content.message_id) if content.message_id else None,
        "version": parsed.version,
        "code_until": codes.live_until(parsed.packed, entry.arrived),
    }


def _date(entry: ServerMessage) -> int:
    """The Date header, but no later than the arrival: a forged date must not stay on top."""
    arrived = entry.arrived or int(time.time())
    written = entry.parsed.content.date if entry.parsed else None
    return min(written or arrived, arrived)


def _new_ids(tx: Tx, mailbox_id: int, entries: Sequence[ServerMessage], news: bool) -> list[int]:
    """Choose an unused id for each entry. Within a second, old mail sorts by UID, and new mail after it."""
    if news:
        last = tx.execute(select(mailboxes.c.last_change).where(mailboxes.c.id == mailbox_id)).scalar_one()
        orders = [ORDERS + (last + at) % ORDERS for at in range(len(entries))]
    else:
        orders = [entry.uid % ORDERS for entry in entries]
    ids = [
        first_id(_date(entry)) | order * MAILBOXES | mailbox_id % MAILBOXES
        for entry, order in zip(entries, orders, strict=True)
    ]
    unsure, chosen = list(range(len(ids))), set()
    while unsure:
        chosen |= set(tx.scalars(_TAKEN, {"ids": [ids[at] for at in unsure]}))
        clashing = []
        for at in unsure:
            if ids[at] in chosen:
                ids[at] = ids[at] // MAILBOXES * MAILBOXES + random.randrange(MAILBOXES)
                clashing.append(at)
            else:
                chosen.add(ids[at])
        unsure = clashing
    return ids
