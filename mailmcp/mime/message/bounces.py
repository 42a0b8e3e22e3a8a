"""Reads bounces: RFC 3464 reports, and the prose of Exim, qmail, Exchange and their like."""

import re
from email.message import Message
from email.parser import HeaderParser

from mailmcp.mime.message.content import Bounce
from mailmcp.mime.safety.invisible_characters import clean, clean_line

# What a report has to say comes first; the rest is the mail that it returns.
MAX_READ = 200_000
MAX_RECIPIENTS = 500
MAX_REASON = 400

_STATUS = ("message/delivery-status", "message/global-delivery-status")
_RETURNED = ("message/rfc822", "message/global", "message/global-headers", "text/rfc822-headers")
DAEMON = re.compile(
    r"mailer-daemon|mail-daemon|postmaster@|mail delivery (sub)?system|microsoftexchange", re.I
)
_ADDRESS = re.compile(r"(?<![\w.+'=%-])\w[\w.+'=%-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_ID = re.compile(r"<[^<>\s]{1,900}>")
_ID_HEADER = re.compile(r"^[> \t]{0,8}Message-ID:\s{0,20}(<[^<>\s]{1,900}>)", re.I | re.M)
_FAILED = re.compile(
    r"undeliver|not (be )?delivered|n't (be )?delivered|(unable|n't able|not able) to deliver|failure notice"
    r"|delivery[^\n]{0,60}fail|returned mail|permanent (fatal )?error|did not reach|unzustellbar|non remis",
    re.I,
)
_DELAYED_SUBJECT = re.compile(r"delay|warning|deferred|still being retried", re.I)
_DELAYED = re.compile(
    r"warning (message )?only|only a (temporary|warning)|(has been|is) delayed|not yet been delivered"
    r"|will (be retried|retry|keep trying|continue)|not need to resend",
    re.I,
)
_COPY_STARTS = re.compile(
    r"^[-= \t|]{0,40}(this is a copy of|below this line|below is a copy|here is a copy|original message"
    r"|the header of the original|start of returned|returned message|message headers follow|unsent message"
    r"|received: |return-path: )",
    re.I | re.M,
)
# Servers name other addresses too: the sender's, and whom to ask for help.
_NOT_A_RECIPIENT = re.compile(r"\b(from|sender|message-id|contact|send mail to)\W{0,4}$", re.I)
_STATUS_WORDS = {
    "1.1": "no such address",
    "1.2": "no such domain",
    "1.10": "the address takes no mail",
    "2.1": "the mailbox is disabled",
    "2.2": "the mailbox is full",
    "2.3": "the mail is too large",
    "3.4": "the mail is too large",
    "4.4": "no route to the domain",
    "4.7": "the server gave up retrying",
    "7.1": "refused by the receiver's policy",
}


def read_bounces(message: Message) -> list[Bounce]:
    """One bounce for each recipient that a message reports as failed for good. Never raises.

    A delay is not a bounce, nor is a report that someone forwards, nor one that names no Message-ID.
    """
    from_daemon = "X-Failed-Recipients" in message or DAEMON.search(_header(message, "From"))
    if not from_daemon and message.get_content_type() != "multipart/report":
        return []
    parts = _own_parts(message)
    text = next((_text(part) for part in parts if part.get_content_type() == "text/plain"), "")
    copy = _COPY_STARTS.search(text)
    prose = text[: copy.start()] if copy else text
    reports = [
        block for part in parts if part.get_content_type() in _STATUS for block in _blocks(_text(part))
    ]

    original = _original_id(message, parts, text, reports)
    if not original:
        return []
    if any("Action" in block for block in reports):
        failed = _reported(reports, prose)
    else:
        failed = _told(message, prose) if from_daemon else {}
    return [
        Bounce(
            clean(original),
            clean(recipient),
            clean_line(reason)[:MAX_REASON] or "No reason given.",
        )
        for recipient, reason in list(failed.items())[:MAX_RECIPIENTS]
    ]


def _own_parts(message: Message) -> list[Message]:
    """The leaves, without entering attached mail: a returned message may itself be a report."""
    parts, waiting = [], [message]
    while waiting:
        part = waiting.pop()
        children = part.get_payload() if part.is_multipart() else None
        if part.get_content_maintype() == "multipart" and isinstance(children, list):
            waiting += [child for child in reversed(children) if isinstance(child, Message)]
        else:
            parts.append(part)
    return parts


def _header(message: Message, name: str) -> str:
    value = next((str(value) for key, value in message.raw_items() if key.lower() == name.lower()), "")
    return value[:MAX_READ].encode("utf-8", "surrogateescape").decode("utf-8", "replace").strip()


def _text(part: Message) -> str:
    """A part's text. The standard library's parser splits a message/* part, which is joined again."""
    if not part.is_multipart():
        data = part.get_payload(decode=True)
        return (
            data[:MAX_READ].decode("utf-8", "replace").replace("\r\n", "\n")
            if isinstance(data, bytes)
            else ""
        )
    pieces = []
    for child in part.get_payload():
        if isinstance(child, Message):
            pieces.append("\n".join(f"{name}: {value}" for name, value in child.raw_items()))
            pieces.append("" if child.is_multipart() else _text(child))
    text = "\n\n".join(piece for piece in pieces if piece)[:MAX_READ]
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace").replace("\r\n", "\n")


def _blocks(text: str) -> list[Message]:
    return [HeaderParser().parsestr(block.strip()) for block in text.split("\n\n") if block.strip()]


def _original_id(message: Message, parts: list[Message], text: str, reports: list[Message]) -> str:
    for part in parts:
        if part.get_content_type() in _RETURNED and (
            found := _ID_HEADER.search(_text(part).partition("\n\n")[0])
        ):
            return found[1]
    if found := _ID_HEADER.search(text):
        return found[1]
    named = [_header(block, "X-Original-Message-ID") for block in (*reports, message)]
    ids = _ID.findall(" ".join([_header(message, "References"), _header(message, "In-Reply-To"), *named]))
    return ids[-1] if ids else ""


def _reported(reports: list[Message], prose: str) -> dict[str, str]:
    failed = {}
    told = _reasons(prose)
    for block in reports:
        if not _header(block, "Action").lower().startswith("fail"):
            continue
        # The original recipient is the one we wrote to; the final one may be where they forward their mail.
        found = _ADDRESS.search(
            _header(block, "Original-Recipient") + " " + _header(block, "Final-Recipient")
        )
        if found:
            status = _header(block, "Status")
            meaning = _STATUS_WORDS.get(status[2:]) or told.get(found[0].lower()) or prose[: 2 * MAX_REASON]
            diagnostic = re.sub(r"^[\w-]{1,30};", "", _header(block, "Diagnostic-Code")).strip()
            failed[found[0]] = diagnostic or f"{status} {meaning}"
    return failed


def _told(message: Message, prose: str) -> dict[str, str]:
    # What follows a colon is the returned mail's own subject, which may be "Flight delayed".
    subject = _header(message, "Subject").partition(":")[0]
    named = _ADDRESS.findall(_header(message, "X-Failed-Recipients"))
    if not named and (
        _DELAYED_SUBJECT.search(subject)
        or _DELAYED.search(prose)
        or not _FAILED.search(f"{subject}\n{prose}")
    ):
        return {}
    reasons = _reasons(prose)
    ours = {
        address.lower()
        for address in _ADDRESS.findall(f"{_header(message, 'To')} {_header(message, 'From')}")
    }
    recipients = named or [address for address in reasons if address not in ours]
    return {recipient: reasons.get(recipient.lower()) or prose[: 2 * MAX_REASON] for recipient in recipients}


def _reasons(prose: str) -> dict[str, str]:
    """Each address in the prose, with what is said between it and the next one."""
    mentions: dict[str, re.Match[str]] = {}
    for found in _ADDRESS.finditer(prose):
        before = prose[max(0, found.start() - 20) : found.start()]
        if not _NOT_A_RECIPIENT.search(before) and not DAEMON.match(found[0]):
            mentions.setdefault(found[0].lower(), found)
    ends = [*(found.start() for found in mentions.values()), len(prose)][1:]
    reasons = {}
    for (address, found), end in zip(mentions.items(), ends, strict=True):
        line = prose.rfind("\n", 0, found.start()) + 1
        # "Unable to find user: <a@b>" has its reason before the address.
        in_a_sentence = found.start() - line < MAX_REASON and re.search(r"\w", prose[line : found.start()])
        reasons[address] = (
            prose[line if in_a_sentence else found.end() : end].lstrip(">:.,) \t\n").rstrip("< \t\n")
        )
    return reasons
