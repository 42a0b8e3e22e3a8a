"""Leaving a list. The request is a draft like any other, under the same policy and in the same queue."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import Field

from mailmcp.errors import Invalid, Refused
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.drafts import editing, replies, sending
from mailmcp.mail.drafts.results import DraftPage, draft_page
from mailmcp.mail.reading import find_message
from mailmcp.mime.compose.serialize import wire_address
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.content import Content
from mailmcp.mime.safety.invisible_characters import clean, clean_line
from mailmcp.mime.safety.warnings import is_named
from mailmcp.outbox.edits import Fields
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import SEND
from mailmcp.store.db.sql import Tx
from mailmcp.store.outbox import drafts
from mailmcp.store.outbox.draft_content import DraftContent
from mailmcp.store.outbox.drafts import Draft
from mailmcp.worker.sync import authserv

# The same call within this time is a repeat. Later, the list may have been joined again.
REPEAT_SECONDS = 86400
MAX_TEXT = 1_000
# What list servers ask for: a command and its arguments, or a code. A lone word may be "approved".
_COMMAND = re.compile(
    r"(?:please )?(?:unsub\w*|signoff|leave|remove|stop|opt.?out)\b\S*(?: \S+){0,3}"
    r"|(?=\S*unsub|(?!\S*://)(?:\S*\d|\S{24}))[!-~]{6,}",
    re.I,
)
UNUSUAL = (
    "The list asks for a mail that does not read like a request to unsubscribe, so it was not sent. "
    "Read it, then call send_draft or discard_draft."
)
UNPROVED = (
    "mailmcp cannot tell yet whether this mail passed DKIM, so its link was not called. "
    "If the owner knows the list, call send_draft, and otherwise discard_draft."
)


class Unsubscribed(DraftPage):
    method: str = Field(description="one_click or mail")


@needs(SEND)
async def unsubscribe(caller: Caller, message: str) -> Unsubscribed:
    found = await find_message(caller, message)
    own = caller.mailbox_by_id(found.mailbox_id)
    check_writable(own)
    sender = replies.signed_by(replies.written_to(own.config.identities, found.content))["sender"]
    signed = await _passed_dkim(caller, own, found.content)
    content = DraftContent(sender=sender, unsubscribes=True, **_request(found.content, signed))

    def find_or_add(tx: Tx) -> tuple[Draft, bool]:
        mailboxes.get(tx, own.id, lock=True)
        for old in drafts.with_fingerprint(
            tx, content.fingerprint, ("draft", *drafts.WAITING, "sending", "sent")
        ):
            recent = old.state != "sent" or old.updated > drafts.now(tx) - REPEAT_SECONDS
            if recent and old.content == content and old.grant_id == caller.grant.id:
                return old, False
        return editing.add(tx, own.id, caller.grant, content, {}), True

    draft, is_new = await caller.db.write(find_or_add)
    # The sender of the message chose these words, and they would go out in the owner's name.
    plain = signed if content.one_click else is_command(content.subject) and is_command(content.body)
    if plain:
        try:
            draft = await sending.submit(caller, draft.handle, draft.revision)
        except Refused as error:
            if is_new:
                await editing.discard(caller, draft)
            raise Refused(error.problem, agent="The owner can unsubscribe by hand, or change that.") from None
    result = Unsubscribed(
        **dict(await draft_page(caller, draft)), method="one_click" if content.one_click else "mail"
    )
    if not plain and draft.state == "draft":
        result.problem = UNPROVED if content.one_click else UNUSUAL
    return result


def is_command(text: str) -> bool:
    return bool(_COMMAND.fullmatch(text))


async def _passed_dkim(caller: Caller, own: Mailbox, content: Content) -> bool | None:
    """Whether the provider vouches for the one-click link. None while the provider's name is not known."""
    if not content.one_click_unproved:
        return content.one_click
    name = own.config.authserv.lower() or (await authserv.learn(caller.db, own))[0]
    return is_named(content.stamped_by, name) if name else None


def _request(content: Content, signed: bool | None) -> Fields:
    by_mail = any(link.startswith("mailto:") for link in content.unsubscribe)
    for link in content.unsubscribe if signed or (signed is None and not by_mail) else []:
        with suppress(ValueError):
            if (parts := urlsplit(link)).scheme == "https" and parts.hostname:
                name = content.list_id or (content.sender.address if content.sender else parts.hostname)
                return {"one_click": link, "subject": f"Unsubscribe from {name[:200]}"}
    for link in content.unsubscribe:
        with suppress(ValueError, Invalid):
            if link.lower().startswith("mailto:"):
                return _mail(link)
    if content.unsubscribe:
        raise Invalid(
            "This list has only a web page for leaving, or its one-click link is not backed by a DKIM "
            "signature. The owner must use the link in the mail."
        )
    raise Invalid(
        "This message names no way to unsubscribe.", agent="Call move_messages to put it in junk instead."
    )


def _mail(link: str) -> Fields:
    """The recipient, subject and body that a mailto link gives. Any other header in it is left out."""
    address, _, query = link[len("mailto:") :].partition("?")
    (to,) = parse_addresses(unquote(address))
    wire_address(to.address)
    # In a mailto link "+" is not a space (RFC 6068 5).
    given = {name.lower(): text[:MAX_TEXT] for name, text in parse_qsl(query.replace("+", "%2B"))}
    return {
        "to": [to],
        "subject": clean_line(given.get("subject", "")) or "unsubscribe",
        "body": clean(given.get("body", "")).strip() or "unsubscribe",
    }
