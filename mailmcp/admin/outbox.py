"""What the owner sees of outgoing mail, and decides about it. The state changes are in outbox/."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from mailmcp.admin.owner import Owner
from mailmcp.errors import NO_PROBLEM, Conflict, Invalid, NotFound, Problem
from mailmcp.mime.calendar import wording
from mailmcp.mime.compose.body import text_and_html
from mailmcp.mime.compose.serialize import wire_address
from mailmcp.mime.documents.document import Picture
from mailmcp.mime.message.content import Address, Attachment, File
from mailmcp.mime.message.quoting import split_quoted
from mailmcp.mime.preview import message, pages
from mailmcp.mime.preview.message import Preview, Text
from mailmcp.outbox import answers, approval, composing, policy, states, submission
from mailmcp.parsers import runner
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db.sql import Tx, in_batches
from mailmcp.store.mirror import later_news, messages
from mailmcp.store.mirror.views import View
from mailmcp.store.outbox import draft_bytes, drafts, meetings
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.outbox.drafts import Draft, State
from mailmcp.store.search import contacts
from mailmcp.store.worker import leases

Kind = Literal["to", "cc", "bcc"]
KINDS: tuple[Kind, ...] = ("to", "cc", "bcc")
UNFINISHED: tuple[State, ...] = (*drafts.WAITING, "sending", "failed", "unknown")
# Mail that is due goes within seconds, unless something is wrong.
LATE_SECONDS = 60
ANSWERED_CHARS = 4000
SENT_COPY_AMONG = 100  # messages of its time
REMEMBERED_CHARS = 10_000_000  # 50 forwarded newsletters

# The previews of mail that awaits approval, the oldest first, with their sizes. A key has the draft's code,
# which is a hash of the frozen bytes, so none can go stale.
_previews: dict[tuple[str, int, str], tuple[Preview, int]] = {}


@dataclass(frozen=True)
class OutgoingMail:
    draft: str
    state: State
    mailbox: str  # its address
    agent: str
    agent_id: str
    to: list[str]  # every recipient, or the host of a one-click request
    subject: str
    problem: Problem  # why it is held, late or failed
    waits_for_room: bool  # under the limit of mails per hour
    code: str  # what `approve` needs
    unsubscribe_url: str  # if set, this is called and no mail goes
    asked_at: datetime | None
    send_at: datetime | None
    unless_replied_by: list[str]  # if any, it goes only if these have not answered
    unless_replied_since: datetime | None
    cancelled_by: str | None  # the handle of the answer that came
    expires: datetime | None  # of the chance to approve
    time_passed: bool  # it still awaits approval after `send_at`, so it would go at once
    bounces: list[dict[str, str]]  # each with `recipient` and `reason`


@dataclass(frozen=True)
class Recipient:
    kind: Kind
    name: str
    address: str  # as the server is told it: a look-alike domain shows as xn--
    first_time: bool  # no mail in Sent went to it
    bounced_before: bool


@dataclass(frozen=True)
class Answered:
    """The mail that a reply answers, from the mirror."""

    message: str
    sender: Address | None
    date: int
    text: str  # its start, without what it quotes


@dataclass(frozen=True)
class Shown(OutgoingMail):
    """An outgoing mail in full, as the owner sees it before deciding. `Preview` explains most fields."""

    sender: Address
    recipients: list[Recipient]
    reply_to: list[Address]
    own: Text
    quote: Text
    is_forward: bool
    styled: bool
    calendar: str
    event: wording.Rows  # if it is an invitation of ours, or its change or cancellation
    answers: dict[str, str]  # of that event's attendees, once it has gone
    files: list[Attachment]
    incomplete: bool
    frozen: bool  # its bytes are still stored, so its files can be opened
    size: int
    doubt: Problem  # why a mail that awaits approval may have gone already
    answered: Answered | None
    sent_copy: str  # the handle of the message in Sent, once that is mirrored

    @property
    def whole(self) -> Text:
        return self.own + self.quote

    @property
    def quote_title(self) -> str:
        """One line on whose words the quote holds, for where it is folded."""
        lines = [line for line in self.quote.text[:1000].splitlines() if line.strip()]
        named = [line for line in lines[:4] if line.startswith(("From: ", "Subject: "))]
        about = ", ".join(named) if self.is_forward else "".join(lines[:1])
        size = len(self.quote.rendered.split())
        return (
            f"{'Forwarded' if self.is_forward else 'Quoted'}, {size:,} word{'s' * (size != 1)}. {about[:200]}"
        )


async def waiting(owner: Owner) -> list[OutgoingMail]:
    """Mail that was asked to go and has not gone. What awaits approval comes first, oldest first."""
    found = await owner.db.read(lambda tx: drafts.in_states(tx, UNFINISHED, owner.view(tx).mailbox_ids))
    found.sort(key=lambda draft: (draft.state != "awaiting_approval", draft.submitted))
    return await entries(owner, found)


async def count_held(owner: Owner, agent_id: str) -> int:
    """How many of an agent's mails await approval."""
    return await owner.db.read(lambda tx: drafts.count_held(tx, agent_id, owner.view(tx).mailbox_ids))


async def entries(owner: Owner, found: list[Draft]) -> list[OutgoingMail]:
    def read(tx: Tx) -> list[OutgoingMail]:
        every = {mailbox.id: mailbox for mailbox in owner.mailboxes(tx)}
        return [_entry(tx, owner, each, every[each.mailbox_id]) for each in found if each.mailbox_id in every]

    return await owner.db.read(read)


async def show(owner: Owner, handle: str) -> Shown:
    """Return a mail as its recipients will get it, from its frozen bytes, or else from the draft."""
    if not (shown := await show_all(owner, [handle])):
        raise states.missing()
    return shown[0]


async def show_all(owner: Owner, handles: Sequence[str]) -> list[Shown]:
    """`show` for each of these mails that the owner still has."""
    previewed: list[tuple[Draft, Preview, bool]] = []
    for draft in await owner.db.read(_owned, owner, handles):
        if draft.state == "awaiting_approval" and _key(draft) in _previews:
            previewed.append((draft, _previews[_key(draft)][0], True))
            continue
        with suppress(NotFound):
            draft, raw = await _frozen(owner, draft)
            previewed.append((draft, await _preview(draft, raw), bool(raw)))
    return await owner.db.read(_shown, owner, previewed) if previewed else []


def _shown(tx: Tx, owner: Owner, previewed: list[tuple[Draft, Preview, bool]]) -> list[Shown]:
    """Add what the mirror knows to each draft, given its preview and whether that is of frozen bytes."""
    view = owner.view(tx)
    every = {mailbox.id: mailbox for mailbox in view.mailboxes}
    named = {draft.id: _recipients(draft.content, seen) for draft, seen, _ in previewed}
    new: set[str] = set()
    dead: dict[str, int] = {}
    for addresses in in_batches({address for own in named.values() for _, _, address in own}):
        new |= contacts.never_written_to(tx, view.mailbox_ids, addresses)
        dead |= later_news.dead_addresses(tx, view.mailbox_ids, addresses)
    return [
        Shown(
            **vars(replace(_entry(tx, owner, draft, every[draft.mailbox_id]), subject=seen.subject)),
            **{name: value for name, value in vars(seen).items() if name not in ("subject", "people")},
            sender=next(iter(seen.people["from"]), draft.content.sender),
            recipients=[
                Recipient(kind, name, to, to in new, to in dead) for kind, name, to in named[draft.id]
            ],
            reply_to=seen.people.get("reply-to", []),
            is_forward=not (draft.content.in_reply_to or draft.content.answers),
            frozen=frozen,
            size=draft.size,
            doubt=policy.doubt(tx, draft) if draft.state == "awaiting_approval" else NO_PROBLEM,
            answered=_answered(tx, view, draft.content),
            answers=_answers(tx, draft),
            sent_copy=_sent_copy(tx, view, draft),
        )
        for draft, seen, frozen in previewed
        if draft.mailbox_id in every
    ]


async def file(owner: Owner, handle: str, part: str) -> File:
    """One of `Shown.files`, or a picture in the body, from the frozen bytes."""
    _, raw = await _with_bytes(owner, handle)
    return await runner.messages.run(message.file, raw, part)


async def count_pages(attached: File) -> int:
    """How many pages `draw_page` can give of a PDF or a picture."""
    return await runner.files.run(pages.count_pages, attached, pdf=True)


async def draw_page(attached: File, number: int) -> Picture:
    return await runner.files.run(pages.draw_page, attached, number, pdf=True)


async def styled_html(owner: Owner, handle: str) -> str:
    """The HTML part in its own colours and fonts, for a sandboxed frame."""
    draft, raw = await _with_bytes(owner, handle)
    return await runner.messages.run(message.styled_html, raw, _picture_url(draft))


async def approve(owner: Owner, handle: str, code: str, *, for_later: bool = False) -> State:
    """Approve the mail that was shown with `code`. With `for_later`, only if its time is still to come."""
    draft = await find(owner, handle)
    if for_later and draft.code == code and _time_passed(draft):
        raise Conflict("Its time has passed, so it was not approved. Approve it again to send it now.")
    await owner.prove("approve mail", by_session=True)
    return await approval.approve(owner.installation, draft.handle, code)


async def reject(
    owner: Owner, handle: str, reason: str = "", code: str | None = None, *, unknown: bool = False
) -> State:
    """Stop a mail, or close one whose outcome is unknown. See `approval.reject` for the arguments."""
    draft = await find(owner, handle)
    return await approval.reject(owner.installation, draft.handle, reason, code, unknown=unknown)


async def arrived(owner: Owner, handle: str, code: str | None = None) -> State:
    """Record that a mail whose outcome is unknown was delivered."""
    draft = await find(owner, handle)
    # It needs proof, since identical mails are held for as long as this one's outcome is unknown.
    await owner.prove("say that a mail arrived", by_session=True)
    return await approval.arrived(owner.installation, draft.handle, code)


async def retry(owner: Owner, handle: str) -> State:
    """Send the same bytes again, after a failure or an unknown outcome."""
    draft = await find(owner, handle)
    await owner.prove("send mail again", by_session=True)
    return await approval.retry(owner.installation, draft.handle)


async def find(owner: Owner, handle: str) -> Draft:
    """The draft, if it is in one of the owner's mailboxes."""
    if not (found := await owner.db.read(_owned, owner, [handle])):
        raise states.missing()
    return found[0]


def _owned(tx: Tx, owner: Owner, handles: Sequence[str]) -> list[Draft]:
    """Those of the drafts that are the owner's. Every handle from outside comes through here."""
    own = owner.view(tx).mailbox_ids
    return [draft for handle in handles if (draft := drafts.get(tx, handle)) and draft.mailbox_id in own]


async def _frozen(owner: Owner, draft: Draft) -> tuple[Draft, bytes | None]:
    """Return a draft with its bytes. The draft is read again, to rule out an edit in between."""
    while True:
        if draft.state == "draft":  # as after a rejection, which drops the frozen bytes
            composed = await submission.freeze(owner.installation, draft, None)
            raw = composed.raw if composed else None
        else:
            raw = await owner.db.read(draft_bytes.frozen, draft.id)
        before, draft = draft, await find(owner, draft.handle)
        if draft.code == before.code:
            return draft, raw


async def _with_bytes(owner: Owner, handle: str) -> tuple[Draft, bytes]:
    draft, raw = await _frozen(owner, await find(owner, handle))
    if not raw:
        raise NotFound("This mail is not waiting to go, so its files are not here.")
    return draft, raw


def _picture_url(draft: Draft) -> str:
    return f"/approvals/{draft.handle}/files/{{}}/pages/1"


async def _preview(draft: Draft, raw: bytes | None) -> Preview:
    if raw:
        quoted = "" if draft.content.original else draft.content.quoted
        with suppress(runner.Stopped):
            seen = await runner.messages.run(message.preview, raw, _picture_url(draft), quoted)
            # Any other calendar part may hold more than these facts, and is shown whole.
            seen = seen if draft.content.event else replace(seen, event=[])
            if draft.state == "awaiting_approval":
                _remember(draft, seen)
            return seen
    seen = await asyncio.to_thread(_unfrozen, draft.content)
    return replace(seen, incomplete=bool(raw))


def _key(draft: Draft) -> tuple[str, int, str]:
    return draft.handle, draft.revision, draft.code


def _remember(draft: Draft, seen: Preview) -> None:
    _previews[_key(draft)] = seen, len(repr(seen))
    total = sum(size for _, size in _previews.values())
    while total > REMEMBERED_CHARS:
        total -= _previews.pop(next(iter(_previews)))[1]


def _unfrozen(content: DraftContent) -> Preview:
    """Make a preview from the draft's fields, for a mail that has no frozen bytes."""
    in_text = {name: "gone" for name, file in composing.pictures_in_text(content).items() if file}
    text, html = text_and_html(
        content.body, content.format, content.signature, content.quoted, "", "", in_text
    )
    return replace(
        message.of_body(text, html or "", content.quoted, {})[0],
        subject=content.subject,
        people={"from": [content.sender], "to": content.to, "cc": content.cc, "bcc": content.bcc},
        event=wording.of_event(content.event) if content.event else [],
        files=[Attachment("", each.name, each.type, each.size) for each in content.files],
    )


def _recipients(content: DraftContent, seen: Preview) -> list[tuple[Kind, str, str]]:
    """The name and address of everyone in the headers, and as Bcc of anyone else in the envelope."""
    named = [(kind, each.name, _on_the_wire(each.address)) for kind in KINDS for each in seen.people[kind]]
    listed = {address.lower() for _, _, address in named}
    if not content.one_click:
        named += [("bcc", "", address) for address in content.recipients if address.lower() not in listed]
    return named


def _on_the_wire(address: str) -> str:
    with suppress(Invalid):
        return wire_address(address)
    return address


def _answered(tx: Tx, view: View, content: DraftContent) -> Answered | None:
    for found in messages.by_ids(tx, view, [content.answers] if content.answers else []):
        text = found.content.text[:ANSWERED_CHARS]
        return Answered(found.handle, found.content.sender, found.date, split_quoted(text)[0] or text)
    return None


def _sent_copy(tx: Tx, view: View, draft: Draft) -> str:
    if draft.state != "sent" or not draft.message_id or not draft.started:
        return ""
    # Its date is from just before it was handed over. A provider that sets its own is a little later.
    ids = messages.ids_until(tx, draft.mailbox_id, int(draft.started) + 10, SENT_COPY_AMONG)
    for found in messages.by_ids(tx, view, ids):
        if draft.message_id in (found.content.message_id, found.content.replaced_id):
            return found.handle
    return ""


def _answers(tx: Tx, draft: Draft) -> dict[str, str]:
    """Each attendee's answer, if the draft is the event's latest invitation."""
    event = draft.content.event
    meeting = meetings.get(tx, draft.mailbox_id, event.uid) if event and draft.state == "sent" else None
    if meeting is None or meeting.cancelled or meeting.event != event:
        return {}
    return {
        each: meeting.answers[each].status if each in meeting.answers else "no answer"
        for each in meeting.attendees
    }


def _time_passed(draft: Draft) -> bool:
    return draft.state == "awaiting_approval" and draft.send_at is not None and draft.send_at < time.time()


def _delay(tx: Tx, draft: Draft, mailbox: Mailbox) -> Problem:
    """Why a mail that is due has not been tried, if something holds it up."""
    if draft.state not in ("queued", "scheduled") or (overdue := time.time() - (draft.due or 0)) < 0:
        return NO_PROBLEM
    if draft.copy_due and (mailbox.problem or overdue > LATE_SECONDS):
        reason = "It goes once its copy is out of the Drafts folder, so that it cannot be sent twice."
        return Problem.of(reason, mailbox.problem or "The mail server has not done that yet.")
    if overdue <= LATE_SECONDS:
        return NO_PROBLEM
    if mailbox.send_problem:
        return mailbox.send_problem
    if mailbox.id in leases.holders(tx):
        return Problem("The mail server is slow to take this mail, or an earlier mail.")
    return Problem("No server has taken it up.", shell="Run `mailmcp doctor` on the server.")


def _entry(tx: Tx, owner: Owner, draft: Draft, mailbox: Mailbox) -> OutgoingMail:
    def moment(seconds: float | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(int(seconds), owner.zone)

    content = draft.content
    awaited = [] if draft.unless_replied_since is None else answers.awaited(content)
    return OutgoingMail(
        draft=draft.handle,
        state=draft.state,
        mailbox=mailbox.address,
        agent=draft.agent,
        agent_id=draft.grant_id,
        to=[each.removeprefix("*@") if content.one_click else each for each in content.recipients],
        subject=content.subject,
        problem=draft.problem or _delay(tx, draft, mailbox),
        waits_for_room=policy.waits_for_room(draft),
        code=draft.code,
        unsubscribe_url=content.one_click,
        asked_at=moment(draft.submitted),
        send_at=moment(draft.due if draft.state == "scheduled" else draft.send_at),
        unless_replied_by=[_on_the_wire(each.address) for each in awaited],
        unless_replied_since=moment(draft.unless_replied_since),
        cancelled_by=draft.cancelled_by,
        expires=moment(draft.due if draft.state == "awaiting_approval" else None),
        time_passed=_time_passed(draft),
        bounces=draft.bounces,
    )
