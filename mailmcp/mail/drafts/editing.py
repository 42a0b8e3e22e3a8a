"""Writing mail. A draft belongs to the grant that made it: to any other it does not exist."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Sequence

from mailmcp.errors import Conflict, Invalid, NotFound, Refused, Unavailable
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.drafts import attaching, replies, source_message
from mailmcp.mail.drafts.attaching import FileArgument, FileCollector
from mailmcp.mail.drafts.replies import Fields, signed_by
from mailmcp.mail.drafts.results import DraftPage, Drafts, draft_page, summary
from mailmcp.mail.reading import find_message
from mailmcp.mail.results import PAGE_CHARS, fitting
from mailmcp.mime.compose.serialize import wire_address
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.content import Address
from mailmcp.mime.safety.invisible_characters import clean, clean_line
from mailmcp.outbox import states
from mailmcp.outbox.states import closed, locked, missing, stale
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import DRAFT, READ, Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.outbox import drafts
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.outbox.drafts import Copy, Draft

MAX_BODY = 200_000
MAX_SUBJECT = 2_100
MAX_LISTED = 24_000  # characters of recipients and file names, which must fit in one result
MAX_OPEN = 1_000  # in one mailbox
PAGE = 50
COPY_SECONDS = 3.0  # how long a call waits for the Drafts folder; the worker goes on without it
POLL_SECONDS = 0.4

People = Sequence[str] | None


@needs(DRAFT)
async def create_draft(
    caller: Caller,
    mailbox: str | None = None,
    to: People = None,
    cc: People = None,
    bcc: People = None,
    subject: str | None = None,
    body: str | None = None,
    sender: str | None = None,
    attachments: Sequence[FileArgument] | None = None,
    message: str | None = None,
    mode: str | None = None,
) -> DraftPage:
    if message or any(each.attachment for each in attachments or []):
        caller.require(READ)  # a draft that is made from mail shows that mail
    if bool(message) != bool(mode):
        raise Invalid("`message` and `mode` go together. Give both, or for a new mail neither.")
    parent = await find_message(caller, message) if message else None
    own = caller.mailbox_by_id(parent.mailbox_id) if parent and not mailbox else caller.mailbox(mailbox)
    check_writable(own)
    asked = _asked(own, to, cc, bcc, subject, body, sender)
    collector = FileCollector(caller)
    fields, copy = signed_by(own.config.identities[0]), None
    if parent and mode:
        # Some hosts make the model fill in every argument, which must not blank a reply's subject.
        asked = {name: value for name, value in asked.items() if value or name in ("cc", "bcc")}
        collector.draw_on(parent)
        copy = await source_message.owners_copy(caller, own, parent, collector) if mode == "adopt" else None
        fields = await source_message.fields_from(caller, own, parent, mode, collector)
        if "to" in asked and "cc" in fields:
            fields["cc"] = replies.without(fields["cc"], asked["to"])
    files = fields.get("files", [])
    asked["files"] = files + [f for f in await collector.given(attachments or [], files) if f not in files]
    fields["inherited"] = sorted(collector.inherited)
    content = _changed(DraftContent(**fields), asked)
    if copy and content != DraftContent(**fields):
        copy = copy.model_copy(update={"revision": 0})  # out of date from the start
    draft = await caller.db.write(add, own.id, caller.grant, content, collector.data, copy)
    collector.release()
    return draft_page(caller, await _copied(caller, draft))


@needs(DRAFT)
async def update_draft(
    caller: Caller,
    draft: str,
    revision: int,
    to: People = None,
    cc: People = None,
    bcc: People = None,
    subject: str | None = None,
    body: str | None = None,
    sender: str | None = None,
    attachments: Sequence[FileArgument] | None = None,
) -> DraftPage:
    found = await find_draft(caller, draft)
    if found.content.one_click:
        raise Invalid("An unsubscribe request cannot be edited. Call discard_draft to withdraw it.")
    asked = _asked(caller.mailbox_by_id(found.mailbox_id), to, cc, bcc, subject, body, sender)
    collector = FileCollector(caller)
    if attachments is not None:
        asked["files"] = await collector.given(attachments, found.content.files)
        asked["inherited"] = sorted(collector.inherited.union(found.content.inherited))
    content = _changed(found.content, asked)

    def edit(tx: Tx) -> Draft:
        now = locked(tx, found)
        if now.state not in drafts.OPEN:
            raise closed(now, "changed")
        if now.content == content and (now.state, now.revision) != ("failed", revision):
            return now  # a repeated call, which must not void an approval
        if not now.revision == found.revision == revision:
            raise stale(now)
        return states.edit(tx, now, content, collector.data)

    edited = await caller.db.write_durably(edit)
    collector.release()
    edited = await _copied(caller, edited)
    if edited.state == "detached":
        raise closed(edited, "changed")
    return draft_page(caller, edited)


@needs(DRAFT)
async def get_draft(caller: Caller, draft: str, cursor: str | None = None) -> DraftPage:
    return draft_page(caller, await find_draft(caller, draft), cursor)


@needs(DRAFT)
async def list_drafts(caller: Caller, mailbox: str | None = None, cursor: str | None = None) -> Drafts:
    cursors = caller.cursors("list_drafts", caller.mailbox(mailbox).id if mailbox else None)
    ids = caller.within(mailbox).mailbox_ids
    found = await caller.db.read(drafts.page, caller.grant.id, ids, cursors.read(cursor), PAGE + 1)
    shown = fitting([summary(caller, each) for each in found[:PAGE]], PAGE_CHARS)
    more = len(shown) < len(found)
    return Drafts(drafts=shown, next_cursor=cursors.write(found[len(shown) - 1].id) if more else None)


@needs(DRAFT)
async def discard_draft(caller: Caller, draft: str) -> DraftPage:
    found = await find_draft(caller, draft)

    def cancel(tx: Tx) -> Draft:
        now = locked(tx, found)
        if now.state in ("sending", "sent", "unknown"):
            raise closed(now, "cancelled")
        return now if now.state == "cancelled" else states.move(tx, now, "cancel")

    return draft_page(caller, await _copied(caller, await caller.db.write_durably(cancel)))


async def find_draft(caller: Caller, handle: str) -> Draft:
    draft = await caller.db.read(drafts.get, handle)
    if draft is None or draft.grant_id != caller.grant.id or draft.mailbox_id not in caller.view.mailbox_ids:
        raise missing()
    return draft


async def wait_until(caller: Caller, draft: Draft, done: Callable[[Draft], bool], seconds: float) -> Draft:
    """The draft as it is when `done` holds, or when the time is up."""
    if caller.mailbox_by_id(draft.mailbox_id).state == "needs_sign_in":
        return draft
    began = time.monotonic()
    with caller.db.signals.watch("results") as wakeup:
        while not done(draft) and (waited := time.monotonic() - began) < seconds:
            # Every commit wakes every waiting call. Those that have waited long must not slow the worker.
            await asyncio.sleep(min(waited / 4, POLL_SECONDS))
            await wakeup.sleep(POLL_SECONDS)
            try:
                draft = await find_draft(caller, draft.handle)
            except Unavailable:
                break  # What was asked for is stored, so the call has not failed.
    return draft


def add(
    tx: Tx,
    mailbox_id: int,
    grant: Grant,
    content: DraftContent,
    data: dict[str, bytes],
    copy: Copy | None = None,
) -> Draft:
    if mailboxes.get(tx, mailbox_id, lock=True) is None:
        raise NotFound("The mailbox was removed. Call list_mailboxes.")
    if copy:
        # One message in Drafts stands for one draft, or it could be sent once for each.
        holders = [
            handle for handle, held in drafts.copies(tx, mailbox_id).items() if held.digest == copy.digest
        ]
        for holder in filter(None, (drafts.get(tx, handle) for handle in holders)):
            if holder.state not in drafts.RESTING or holder.copy_due:
                raise Conflict("That draft is being sent or changed just now. Call search_messages again.")
            if holder.grant_id == grant.id and (copy.revision or holder.content == content):
                return holder
            states.move(tx, holder, "detach", f"It was adopted again by {grant.name}.", copy=None)
    if drafts.count(tx, mailbox_id, drafts.OPEN) >= MAX_OPEN:
        raise Refused(f"The mailbox has {MAX_OPEN:,} unsent drafts. Call list_drafts, and discard some.")
    return states.create(tx, mailbox_id, grant, content, data, copy)


async def _copied(caller: Caller, draft: Draft) -> Draft:
    return await wait_until(caller, draft, lambda now: not now.copy_due, COPY_SECONDS)


def _asked(
    own: Mailbox,
    to: People,
    cc: People,
    bcc: People,
    subject: str | None,
    body: str | None,
    sender: str | None,
) -> Fields:
    """The fields that a call gave. Invisible characters are dropped: the owner could not see them."""
    asked: Fields = {
        name: _people(typed) for name, typed in {"to": to, "cc": cc, "bcc": bcc}.items() if typed is not None
    }
    if subject is not None:
        if len(subject) > MAX_SUBJECT or re.search(r"[\r\n]", subject.strip()):
            raise Invalid(f"A subject is one line of at most {MAX_SUBJECT:,} characters. Shorten it.")
        asked["subject"] = clean_line(subject)
    if body is not None:
        if len(body) > MAX_BODY:
            raise Invalid(f"A body has at most {MAX_BODY:,} characters. Attach the rest as a file.")
        asked["body"] = clean(body)
    if sender and sender.strip():
        asked |= _sender(own, sender)
    return asked


def _people(typed: Sequence[str]) -> list[Address]:
    if sum(map(len, typed)) > MAX_LISTED:
        raise _too_long()
    people = [person for each in typed for person in parse_addresses(each)]
    for person in people:
        wire_address(person.address)
    return replies.usable(people)


def _sender(own: Mailbox, typed: str) -> Fields:
    named = parse_addresses(typed)
    for identity in own.config.identities:
        if [identity.address.lower()] == [person.address.lower() for person in named]:
            return signed_by(identity.model_copy(update={"name": named[0].name or identity.name}))
    addresses = ", ".join(identity.address for identity in own.config.identities)
    raise Invalid(f"`from` must be one of this mailbox's identities: {addresses}.")


def _changed(old: DraftContent, asked: Fields) -> DraftContent:
    new = old.model_copy(update=asked | ({"signature": ""} if old.adopted else {}))
    attaching.check(new.files)
    names = [person.name + person.address for person in (*new.to, *new.cc, *new.bcc)]
    names += [file.name + file.type for file in new.files]
    if len(json.dumps(names, ensure_ascii=False)) + 24 * len(names) + 50 * len(new.files) > MAX_LISTED:
        raise _too_long()
    return new


def _too_long() -> Invalid:
    return Invalid(
        f"The lists of recipients and files take over {MAX_LISTED:,} characters. Give fewer of them."
    )
