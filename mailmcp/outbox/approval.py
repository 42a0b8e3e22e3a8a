"""What the owner does with outgoing mail, from the terminal or the approval pages.

Nothing here takes a `Caller`, and no tool leads here: an agent cannot approve.
"""

import asyncio
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from mailmcp.errors import Conflict, NotFound
from mailmcp.mime.calendar import invitations
from mailmcp.mime.compose.serialize import wire_address
from mailmcp.mime.message import parts
from mailmcp.mime.message.content import Address, Attachment, File
from mailmcp.mime.message.reader import extract
from mailmcp.outbox import policy, states
from mailmcp.outbox.policy import Policy
from mailmcp.remote import smtp
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.db import key_values
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.installation import Installation
from mailmcp.store.outbox import draft_bytes, drafts
from mailmcp.store.outbox.drafts import Draft, State
from mailmcp.store.search import contacts

Kind = Literal["to", "cc", "bcc"]
UNFINISHED: tuple[State, ...] = (*drafts.WAITING, "sending", "failed", "unknown")


@dataclass(frozen=True)
class Entry:
    draft: str
    state: State
    mailbox: str  # its address
    agent: str
    to: list[str]  # every recipient, or the host of a one-click request
    subject: str
    problem: str  # why it is held, late or failed
    code: str  # what `approve` needs
    unsubscribe_url: str  # if set, this is called and no mail goes
    asked_at: datetime | None
    send_at: datetime | None
    expires: datetime | None  # of the chance to approve


@dataclass(frozen=True)
class Recipient:
    kind: Kind
    name: str
    address: str  # as the server is told it: a look-alike domain shows as xn--
    first_time: bool  # no mail in Sent went to it


@dataclass(frozen=True)
class Shown(Entry):
    sender: Address
    recipients: list[Recipient]
    text: str  # the whole text part. The HTML part is rendered from it, and holds nothing else
    calendar: str  # an answer to an invitation, in words
    files: list[Attachment]
    size: int
    doubt: str  # why a mail that awaits approval may have gone already


async def waiting(installation: Installation) -> list[Entry]:
    """Mail that was asked to go and has not gone. What awaits approval comes first, oldest first."""
    found = await installation.db.read(drafts.in_states, UNFINISHED)
    addresses = {mailbox.id: mailbox.address for mailbox in await installation.db.read(mailboxes.every)}
    found.sort(key=lambda draft: (draft.state != "awaiting_approval", draft.submitted))
    return [_entry(installation, draft, addresses.get(draft.mailbox_id, "")) for draft in found]


async def show(installation: Installation, handle: str) -> Shown:
    """Exactly what will go, read from the frozen bytes. Where there are none, what the draft says."""
    draft, raw = await _frozen(installation, handle)
    addresses = {mailbox.id: mailbox.address for mailbox in await installation.db.read(mailboxes.every)}
    entry = vars(_entry(installation, draft, addresses.get(draft.mailbox_id, "")))
    content = draft.content
    if raw:
        text, answer = await asyncio.to_thread(_texts, raw)
    else:
        text, answer = "\n\n".join(filter(None, (content.body, content.signature, content.quoted))), ""
    # Recipients and files are listed from what was frozen with the bytes. Reading them back would be
    # subject to the parser's limits, and an attached mail of many parts could hide the file after it.
    files = [Attachment(str(n), each.name, each.type, each.size) for n, each in enumerate(content.files, 2)]
    people: dict[Kind, list[Address]] = {"to": content.to, "cc": content.cc, "bcc": content.bcc}
    wired = [(kind, each.name, wire_address(each.address)) for kind in people for each in people[kind]]
    new = await installation.db.read(contacts.never_written_to, list(addresses), [each[2] for each in wired])
    return Shown(
        **entry,
        sender=content.sender,
        recipients=[Recipient(kind, name, address, address in new) for kind, name, address in wired],
        text=text,
        calendar=answer,
        files=files,
        size=draft.size,
        doubt=await installation.db.read(policy.doubt, draft) if draft.state == "awaiting_approval" else "",
    )


async def file(installation: Installation, handle: str, part: str) -> File:
    """One of `Shown.files`, from the frozen bytes."""
    _, raw = await _frozen(installation, handle)
    if not raw:
        raise NotFound("This mail is not waiting to go, so its files are not here. Look at the outbox again.")
    return await asyncio.to_thread(extract, raw, part)


async def approve(installation: Installation, handle: str, code: str) -> State:
    """`code` is that of the `Shown` which the owner saw. Approving the same thing twice does no harm."""

    def step(tx: Tx, draft: Draft) -> Draft:
        fits = bool(draft.code) and re.sub(r"[\s-]", "", code.lower()) == draft.code
        if fits and draft.cleared and draft.state in ("scheduled", "queued", "sending", "sent"):
            return draft
        if draft.state != "awaiting_approval":
            raise _not_now(draft, "approve")
        if not fits:
            raise Conflict(
                f"That is not the code of {draft.handle} now: it may have been edited. Look at it again."
            )
        if draft.due is not None and draft.due < drafts.now(tx):
            raise Conflict(f"The time to approve {draft.handle} has passed. Ask the agent to send it again.")
        rules = Policy.of(tx, draft)
        rules.check(draft)
        policy.check_grant(grants.live(tx, draft.grant_id), draft)
        policy.record(tx, audit.OWNER, "approve", draft)
        return rules.release(tx, draft, cleared="approved", doubt="")

    return await _decide(installation, handle, step)


async def reject(installation: Installation, handle: str) -> State:
    """Stop a mail that has not gone, or close one whose outcome is unknown without sending it again."""

    def step(tx: Tx, draft: Draft) -> Draft:
        if draft.state not in (*drafts.WAITING, "failed", "unknown"):
            raise _not_now(draft, "reject")
        policy.record(tx, audit.OWNER, "reject", draft)
        if draft.state == "unknown":
            return states.move(tx, draft, "give_up", "It may have been delivered. The owner closed it.")
        return policy.send_back(tx, draft, "The owner rejected it. Ask them before sending it again.")

    return await _decide(installation, handle, step)


async def retry(installation: Installation, handle: str) -> State:
    """Send the same bytes again, on the owner's authority."""

    def step(tx: Tx, draft: Draft) -> Draft:
        if draft.state not in ("failed", "unknown"):
            raise _not_now(draft, "retry")
        now = drafts.now(tx)
        # Until then, the server may still be taking the first one.
        if draft.state == "unknown" and (left := (draft.started or 0) + smtp.DATA_SECONDS - now) > 0:
            raise Conflict(
                f"The first try of {draft.handle} may still arrive. "
                f"Check that it has not, and retry in {math.ceil(left / 60)} min."
            )
        Policy.of(tx, draft).check(draft)
        policy.record(tx, audit.OWNER, "retry", draft)
        return states.move(tx, draft, "retry", cleared="retried", doubt="", due=now)

    return await _decide(installation, handle, step)


async def webhook(installation: Installation) -> str:
    sealed = await installation.db.read(key_values.get, policy.WEBHOOK)
    return installation.vault.unseal(sealed) if sealed else ""


async def set_webhook(installation: Installation, url: str) -> None:
    if url:
        await installation.db.write(key_values.put, policy.WEBHOOK, installation.vault.seal(url))
    else:
        await installation.db.write(key_values.remove, policy.WEBHOOK)


async def _decide(installation: Installation, handle: str, step: Callable[[Tx, Draft], Draft]) -> State:
    return (await installation.db.write_durably(lambda tx: step(tx, _found(drafts.lock(tx, handle))))).state


async def _frozen(installation: Installation, handle: str) -> tuple[Draft, bytes | None]:
    """A draft and the bytes that its code stands for. The second look rules out an edit in between."""
    draft = _found(await installation.db.read(drafts.get, handle))
    while True:
        raw = await installation.db.read(draft_bytes.frozen, draft.id)
        before, draft = draft, _found(await installation.db.read(drafts.get, handle))
        if draft.code == before.code:
            return draft, raw


def _texts(raw: bytes) -> tuple[str, str]:
    """The text and the calendar answer, by their places in what `compose` writes."""
    root = parts.parse(raw).root
    body = root.children[0] if root.type == "multipart/mixed" else root
    text, _, *answer = (part.decoded()[0] for part in body.children)
    return text.decode().replace("\r\n", "\n").rstrip(), "".join(map(invitations.describe, answer))


def _entry(installation: Installation, draft: Draft, mailbox: str) -> Entry:
    def moment(seconds: float | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(int(seconds), installation.settings.zone)

    content = draft.content
    return Entry(
        draft=draft.handle,
        state=draft.state,
        mailbox=mailbox,
        agent=draft.agent,
        to=[each.removeprefix("*@") if content.one_click else each for each in content.recipients],
        subject=content.subject,
        problem=draft.problem,
        code=draft.code,
        unsubscribe_url=content.one_click,
        asked_at=moment(draft.submitted),
        send_at=moment(draft.due if draft.state == "scheduled" else draft.send_at),
        expires=moment(draft.due if draft.state == "awaiting_approval" else None),
    )


def _found(draft: Draft | None) -> Draft:
    if draft is None:
        raise NotFound("There is no such draft. `mailmcp outbox list` shows the mail that is waiting.")
    return draft


def _not_now(draft: Draft, verb: str) -> Conflict:
    state = draft.state.replace("_", " ")
    return Conflict(f"There is nothing to {verb}: the state of {draft.handle} is {state}. Look at it again.")
