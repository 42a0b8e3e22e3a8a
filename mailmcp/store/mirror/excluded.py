"""What is kept of excluded folders: their UIDVALIDITY, and hashes of their mail's identities and Message-IDs.

By the first, copies of that mail in other folders are left out of the mirror. By the second, so are the
owner's replies to it, which quote it. A Message-ID never hides a copy, since its sender chooses it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from mailmcp.mime.message.content import Content
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.own_addresses import addresses_of, is_own
from mailmcp.store.db.sql import Tx, in_batches, upsert
from mailmcp.store.mirror import folders, ingest, maintenance, placements, threads
from mailmcp.store.mirror.contents import unpack
from mailmcp.store.mirror.ingest import ServerMessage
from mailmcp.store.mirror.placements import Placement
from mailmcp.store.mirror.thread_links import key_of, links
from mailmcp.store.tables.excluded import excluded_folders, excluded_ids, excluded_messages
from mailmcp.store.tables.mirror import messages

OWN_WRITING = ("sent", "drafts")

_f, _m = excluded_folders.c, excluded_messages.c


class Scanned(NamedTuple):
    validity: int
    next_uid: int


class Found(NamedTuple):
    """A message in an excluded folder."""

    uid: int
    message_id: str
    provider_thread: str
    size: int
    identity_at: Callable[[int], str]  # by size, which Exchange estimates anew for each copy


def scanned(tx: Tx, mailbox_id: int) -> dict[str, Scanned]:
    """How far each excluded folder has been scanned, by name."""
    rows = tx.execute(select(_f.name, _f.validity, _f.next_uid).where(_f.mailbox_id == mailbox_id))
    return {name: Scanned(*rest) for name, *rest in rows}


def forget(tx: Tx, mailbox_id: int, names: Collection[str]) -> None:
    """Erases what is kept of folders that the owner has included again."""
    tx.execute(delete(excluded_folders).where(_f.mailbox_id == mailbox_id, _f.name.in_(names)))


def uids(tx: Tx, mailbox_id: int, name: str) -> set[int]:
    """The UIDs of an excluded folder that have been scanned."""
    kept = select(_m.uid).join(excluded_folders).where(_f.mailbox_id == mailbox_id, _f.name == name)
    return set(tx.scalars(kept))


def release(tx: Tx, mailbox_id: int, name: str, gone: Collection[int]) -> None:
    """Records that mail has left an excluded folder. The replies to it stay out."""
    folder_id = tx.scalar(select(_f.id).where(_f.mailbox_id == mailbox_id, _f.name == name))
    for some in in_batches(gone):
        tx.execute(delete(excluded_messages).where(_m.folder_id == folder_id, _m.uid.in_(some)))


def copies(tx: Tx, mailbox_id: int, identities: Mapping[int, str]) -> set[int]:
    """Which UIDs of a batch hold mail that an excluded folder has, given each one's identity at size 0."""
    keys = {uid: key_of(name) for uid, name in identities.items() if name}
    kept = select(_m.key).join(excluded_folders).where(_f.mailbox_id == mailbox_id)
    held = set(tx.scalars(kept.where(_m.key.in_(keys.values()))))
    return {uid for uid, key in keys.items() if key in held}


def note(tx: Tx, mailbox_id: int, name: str, reached: Scanned, found: Sequence[Found]) -> list[Placement]:
    """Records mail in an excluded folder, and drops its copies and replies. Returns where the copies were."""
    row = upsert(tx, excluded_folders).values(mailbox_id=mailbox_id, name=name, **reached._asdict())
    saved = row.on_conflict_do_update(index_elements=["mailbox_id", "name"], set_=reached._asdict())
    folder_id = tx.scalar(saved.returning(_f.id))
    if not found:
        return []
    rows = [{"folder_id": folder_id, "uid": each.uid, "key": key_of(each.identity_at(0))} for each in found]
    tx.execute(insert(excluded_messages), rows)
    keys = {key_of(each.identity_at(0)) for each in found}
    thread_keys: set[int] = set()
    for each in found:
        keys |= links(Content(message_id=each.message_id)).own
        thread_keys |= links(Content(message_id=each.message_id), each.provider_thread).own
    rows = [{"key": key, "folder_id": folder_id} for key in keys]
    tx.execute(upsert(tx, excluded_ids).on_conflict_do_nothing(), rows)

    exact = ingest.known(tx, mailbox_id, [each.identity_at(each.size) for each in found])
    same = {each.id for each in exact.values()}
    by_key, c = {key_of(each.message_id): each for each in found}, messages.c
    for some in in_batches(threads.with_keys(tx, mailbox_id, thread_keys), 100):
        query = select(c.id, c.message_key, c.size, c.identity)
        members = tx.execute(query.where(c.thread.in_(some), c.hidden_since.is_(None))).all()
        same |= {
            id for id, key, size, own in members if key in by_key and by_key[key].identity_at(size) == own
        }
        _drop_replies(tx, mailbox_id, [each.id for each in members])
    return _drop(tx, mailbox_id, same)


def drop_some(tx: Tx, mailbox_id: int, folder_id: int) -> bool:
    """Takes some mail of a folder that was just excluded out of every folder. False if there is none."""
    if folder_id not in folders.may_be_private(folders.of(tx, [mailbox_id])):
        return False
    some = placements.of_uids(tx, folder_id, placements.window(tx, folder_id, 2**62, 1000))
    return bool(_drop(tx, mailbox_id, {each.message_id for each in some.values()}))


def leave_out_replies(
    tx: Tx, mailbox_id: int, role: str | None, entries: Sequence[ServerMessage]
) -> set[str]:
    """Returns the identities of the owner's replies to excluded mail, among a folder's entries."""
    read = {entry.identity: entry.parsed.content for entry in entries if entry.parsed}
    known = ingest.known(tx, mailbox_id, {entry.identity for entry in entries} - read.keys())
    packed = maintenance.packed(tx, [each.id for each in known.values()])
    read |= {name: unpack(packed[each.id]) for name, each in known.items()}
    is_reply = _judge(tx, mailbox_id, read.values())
    replies = {name for name, content in read.items() if is_reply(content, role in OWN_WRITING)}
    # Another folder may show one already, under a sender that is not known to be the owner.
    _drop(tx, mailbox_id, [known[name].id for name in replies & known.keys()])
    return replies


def mark_returned(tx: Tx, mailbox_id: int, entries: Sequence[ServerMessage]) -> list[ServerMessage]:
    """Marks the entries that have been in an excluded folder."""
    keys = {entry.uid: key_of(entry.identity_at(0)) for entry in entries if entry.identity_at}
    held = _ever_held(tx, mailbox_id, keys.values())
    return [replace(entry, returned=keys.get(entry.uid) in held) for entry in entries]


def _ever_held(tx: Tx, mailbox_id: int, keys: Iterable[int]) -> set[int]:
    kept = select(excluded_ids.c.key).join(excluded_folders).where(_f.mailbox_id == mailbox_id)
    return {key for some in in_batches(keys) for key in tx.scalars(kept.where(excluded_ids.c.key.in_(some)))}


def _drop_replies(tx: Tx, mailbox_id: int, message_ids: Collection[int]) -> None:
    own_writing = {each.id for each in folders.of(tx, [mailbox_id]) if each.role in OWN_WRITING}
    for some in in_batches(message_ids, 200):
        read = {id: unpack(packed) for id, packed in maintenance.packed(tx, some).items()}
        is_reply, placed = _judge(tx, mailbox_id, read.values()), placements.of_messages(tx, some)
        own = {id for id in some if any(each.folder_id in own_writing for each in placed[id])}
        _drop(tx, mailbox_id, [id for id in some if is_reply(read[id], id in own)])


def _drop(tx: Tx, mailbox_id: int, message_ids: Collection[int]) -> list[Placement]:
    """Takes messages out of every folder, to be erased by the next purge. Returns where they were."""
    placed = [each for own in placements.of_messages(tx, message_ids).values() for each in own]
    for folder_id in {each.folder_id for each in placed}:
        placements.drop(
            tx, mailbox_id, folder_id, [each.uid for each in placed if each.folder_id == folder_id]
        )
    maintenance.expire(tx, message_ids)
    return placed


def _judge(tx: Tx, mailbox_id: int, contents: Iterable[Content]) -> Callable[[Content, bool], bool]:
    """A test of whether one of these messages is the owner's reply to excluded mail."""
    excluded = _ever_held(tx, mailbox_id, {key for content in contents for key in links(content).parents})
    mailbox = mailboxes.get(tx, mailbox_id) if excluded else None
    me = addresses_of([mailbox] if mailbox else [])

    def is_reply(content: Content, own_writing: bool) -> bool:
        linked = links(content)
        return (own_writing or is_own(linked.sender, me)) and not excluded.isdisjoint(linked.parents)

    return is_reply
