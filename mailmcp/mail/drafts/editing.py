"""Writing mail. A draft belongs to the grant that made it: to any other it does not exist."""

import asyncio
import time
from collections.abc import Callable, Sequence

from mailmcp.errors import Invalid, NotFound, Refused, Unavailable
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.drafts import adopting, attaching, events, results, source_message
from mailmcp.mail.drafts.attaching import FileArgument, FileCollector
from mailmcp.mail.drafts.events import EventArgument, EventFields
from mailmcp.mail.drafts.replies import signed_by
from mailmcp.mail.drafts.results import DraftPage, Drafts, draft_page, summary
from mailmcp.mail.reading import find_message
from mailmcp.mail.results import PAGE_BYTES, fitting
from mailmcp.mime.compose.body import Format
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.content import Notice
from mailmcp.outbox import edits, states
from mailmcp.outbox.edits import Fields, People
from mailmcp.outbox.states import closed, locked, missing, stale
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import DRAFT, READ, Grant
from mailmcp.store.db.sql import Tx
from mailmcp.store.outbox import drafts
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.outbox.drafts import Copy, Draft

MAX_OPEN = 1_000  # in one mailbox
PAGE = 20
DROPPED_BYTES = 3_000
COPY_SECONDS = 3.0  # how long a call waits for the Drafts folder; the worker goes on without it
POLL_SECONDS = 0.4
USUAL_SECONDS = 2.0  # for a delivery to a distant server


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
    format: Format | None = None,
    add_to: People = None,
    add_cc: People = None,
    event: EventArgument | None = None,
) -> DraftPage:
    if message or any(each.is_mail for each in attachments or []):
        caller.require(READ)  # a draft that is made from mail shows that mail
    if bool(message) != bool(mode):
        raise Invalid("`message` and `mode` go together. Give both, or for a new mail neither.")
    parent = await find_message(caller, message) if message else None
    earlier = await events.replaced(caller, event)
    usual = earlier.mailbox_id if earlier else parent.mailbox_id if parent else None
    own = caller.mailbox_by_id(usual) if usual and not mailbox else caller.mailbox(mailbox)
    check_writable(own)
    asked = edits.parse(to, cc, bcc, subject, body) | _style(own, sender, format)
    added = edits.people(add_to or []), edits.people(add_cc or [])
    fields, copy, warnings = signed_by(own.config.identities[0]), None, list[Notice]()
    async with FileCollector(caller) as collector:
        if parent and mode:
            # Some hosts make the model fill in every argument, which must not blank a reply's subject.
            asked = {name: value for name, value in asked.items() if value or name in ("cc", "bcc")}
            collector.inherit_sources(parent)
            if mode == "adopt":
                fields, copy = await adopting.adopt(caller, own, parent, collector)
            else:
                fields, warnings = await source_message.reply_or_forward(caller, own, parent, mode, collector)
            if "to" in asked and "cc" in fields:
                asked.setdefault("cc", edits.without(fields["cc"], asked["to"]))
        if earlier:
            fields |= earlier.follow_on(own, asked, is_answer=bool(parent))
            asked = {name: value for name, value in asked.items() if value or name != "to"}
        asked |= events.fields(caller, event, fields.get("event"))
        files = fields.get("files", [])
        given = await collector.given(attachments or [], files)
        asked["files"] = files + [file for file in given if file not in files]
        attaching.check(asked["files"])
        start = DraftContent(**fields, inherited=sorted(collector.inherited))
        content = edits.apply(start, asked, *added)
        if copy and content != start.model_copy(update={"format": content.format}):
            copy = copy.model_copy(update={"revision": 0})  # out of date from the start
        draft = await caller.db.write(add, own.id, caller.grant, content, collector.data, copy)
    if mode in ("reply_all", "adopt"):
        warnings += _dropped(start, content)
    warnings += events.warnings(content, parent)
    if copy:
        draft = await _copied(caller, draft)
    elif caller.over_stdio:  # The host may end this process, and its worker, after any call.
        draft = await _copied(caller, await caller.db.write(states.copy_now, draft))
    return await draft_page(caller, draft, warnings=warnings)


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
    format: Format | None = None,
    add_to: People = None,
    add_cc: People = None,
    event: EventFields | None = None,
) -> DraftPage:
    found = await find_to_go_on(caller, draft)
    if found.content.one_click:
        raise Invalid("An unsubscribe request cannot be edited.", agent="Call discard_draft to withdraw it.")
    own = caller.mailbox_by_id(found.mailbox_id)
    asked = edits.parse(to, cc, bcc, subject, body) | _style(own, sender, format)
    added = edits.people(add_to or []), edits.people(add_cc or [])
    asked |= events.fields(caller, event, found.content.event)

    def edit(tx: Tx, content: DraftContent, data: dict[str, bytes]) -> Draft:
        now = locked(tx, found)
        if now.state not in drafts.OPEN:
            raise closed(now, "changed")
        if now.content == content and (now.state, now.revision) != ("failed", revision):
            return now  # a repeated call, which must not void an approval
        if not now.revision == found.revision == revision:
            raise stale(now)
        return states.edit(tx, now, content, data)

    async with FileCollector(caller) as collector:
        if attachments is not None:
            asked["files"] = await collector.given(attachments, found.content.files)
            asked["inherited"] = sorted(collector.inherited.union(found.content.inherited))
        content = edits.apply(found.content, asked, *added)
        edited = await caller.db.write_durably(edit, content, collector.data)
    edited = await _copied(caller, edited)
    if edited.state == "detached":
        raise closed(edited, "changed")
    answers_others = content.in_reply_to or content.adopted
    warnings = _dropped(found.content, content) if answers_others else []
    return await draft_page(caller, edited, warnings=warnings + events.warnings(content))


@needs(DRAFT)
async def get_draft(caller: Caller, draft: str, cursor: str | None = None) -> DraftPage:
    found = await find_draft(caller, draft)
    answers, warnings = await results.answers(caller, found)
    return await draft_page(caller, found, cursor, warnings, answers)


@needs(DRAFT)
async def list_drafts(
    caller: Caller, mailbox: str | None = None, state: drafts.State | None = None, cursor: str | None = None
) -> Drafts:
    cursors = caller.cursors("list_drafts", caller.mailbox(mailbox).id if mailbox else None, state)
    ids = caller.within(mailbox).mailbox_ids
    found = await caller.db.read(drafts.page, caller.grant.id, ids, state, cursors.read(cursor), PAGE + 1)
    shown = fitting([summary(caller, each) for each in found[:PAGE]], PAGE_BYTES)
    more = len(shown) < len(found)
    return Drafts(drafts=shown, next_cursor=cursors.write(found[len(shown) - 1].id) if more else None)


@needs(DRAFT)
async def discard_draft(caller: Caller, draft: str) -> DraftPage:
    return await draft_page(caller, await discard(caller, await find_draft(caller, draft)))


async def discard(caller: Caller, found: Draft) -> Draft:
    def cancel(tx: Tx) -> Draft:
        now = locked(tx, found)
        if now.state in ("sending", "sent", "unknown"):
            raise closed(now, "cancelled")
        return now if now.state == "cancelled" else states.move(tx, now, "cancel")

    return await _copied(caller, await caller.db.write_durably(cancel))


async def find_draft(caller: Caller, handle: str) -> Draft:
    draft = await caller.db.read(drafts.get, handle)
    if draft is None or draft.grant_id != caller.grant.id or draft.mailbox_id not in caller.view.mailbox_ids:
        raise missing()
    return draft


async def find_to_go_on(caller: Caller, handle: str) -> Draft:
    """Find a draft to edit or send. A detached one is reopened first, if its copy is back in Drafts."""
    draft = await find_draft(caller, handle)
    if draft.state != "detached" or not draft.lost_copy or draft.copy_due:
        return draft
    looking = await caller.db.write(lambda tx: states.look_for_lost_copy(tx, locked(tx, draft)))
    return await _copied(caller, looking)


async def wait_until(caller: Caller, draft: Draft, done: Callable[[Draft], bool], seconds: float) -> Draft:
    """The draft as it is when `done` holds, or when the time is up."""
    if caller.mailbox_by_id(draft.mailbox_id).state == "needs_sign_in":
        return draft
    began = time.monotonic()
    with caller.db.signals.watch("results") as wakeup:
        while not done(draft) and (waited := time.monotonic() - began) < seconds:
            # Every commit wakes every waiting call. Those that have waited long must not slow the worker.
            await asyncio.sleep(min(waited / (4 if waited > USUAL_SECONDS else 40), POLL_SECONDS))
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
    """Store a new draft, within the mailbox's limit. `copy` is the message that it adopts."""
    if mailboxes.get(tx, mailbox_id, lock=True) is None:
        raise NotFound("The mailbox was removed.", agent="Call list_mailboxes.")
    if copy and (same := adopting.take_over(tx, mailbox_id, grant, content, copy)):
        return same
    if drafts.count(tx, mailbox_id, drafts.OPEN) >= MAX_OPEN:
        raise Refused(
            f"The mailbox has {MAX_OPEN:,} unsent drafts.", agent="Call list_drafts, and discard some."
        )
    return states.create(tx, mailbox_id, grant, content, data, copy)


async def _copied(caller: Caller, draft: Draft) -> Draft:
    return await wait_until(caller, draft, lambda now: not now.copy_due, COPY_SECONDS)


def _style(own: Mailbox, sender: str | None, format: Format | None) -> Fields:
    """The sender, signature and format that a call gave."""
    return (_sender(own, sender) if sender and sender.strip() else {}) | (
        {"format": format} if format else {}
    )


def _sender(own: Mailbox, typed: str) -> Fields:
    named = parse_addresses(typed)
    for identity in own.config.identities:
        if [identity.address.lower()] == [person.address.lower() for person in named]:
            return signed_by(identity.model_copy(update={"name": named[0].name or identity.name}))
    addresses = ", ".join(identity.address for identity in own.config.identities)
    raise Invalid(f"`from` must be one of this mailbox's identities: {addresses}.")


def _dropped(old: DraftContent, new: DraftContent) -> list[Notice]:
    """A warning that names those whom a call has taken off the mail, if there are any."""
    gone = edits.without([*old.to, *old.cc, *old.bcc], [*new.to, *new.cc, *new.bcc])
    if not gone:
        return []
    named = fitting([person.address for person in gone], DROPPED_BYTES)
    more = f" and {len(gone) - len(named)} more" if len(named) < len(gone) else ""
    text = (
        f"Left out: {', '.join(named)}{more}. `to`, `cc` and `bcc` replace the whole list. "
        "To keep them, call update_draft with `add_to` or `add_cc`."
    )
    return [Notice("recipients_dropped", text)]
