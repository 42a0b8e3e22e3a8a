"""Tells lists, newsletters, notifications and automatic replies from mail that a person wrote."""

import re

from mailmcp.mime.message.bounces import DAEMON
from mailmcp.mime.message.content import Content
from mailmcp.mime.message.headers import Headers
from mailmcp.mime.safety.lookalikes import registrable_domain

_LIST_HEADERS = ("list-unsubscribe", "list-post", "mailing-list")
# X-Autoreply, X-Autorespond and their kin. X-Auto-Response-Suppress is on people's mail too.
_AUTO_REPLY_HEADER = re.compile(r"x-(?:[\w-]*-)?auto-?(?:reply|respond|response$|generated)")
_AUTO_REPLY_SUBJECT = re.compile(r"(?:auto(?:matic)?[ -]?(?:reply|response)?|out of office autoreply):", re.I)
_NO_REPLY = re.compile(r"(?:^|[._+-])(?:no|do[._-]?not)[._-]?reply", re.I)
_NOTIFIER = re.compile(
    r"(?:[^@]*[._+-])?(?:notifications?|notify|notices?|alerts?|reminders?|newsletters?|news|updates|offers"
    r"|promo(?:tions)?|receipts|automated|mailer|bounces?)(?:[._+-][^@]*)?@",
    re.I,
)
_LEAVE_SUBJECT = re.compile(r"(?:unsubscribe|signoff)\b\S*(?: [^\s\d@-]*[\d@-]\S*)?", re.I)
_LEAVE_ADDRESS = re.compile(r"(?:^|[@._+-])(?:unsub|opt-?out|signoff)|^leave[+-]\S*\d|[+-]leave@", re.I)
_DEPARTMENT = re.compile(r"(?:info|hello|contact|support|help|service|team|office|billing|sales)@", re.I)
_PREFIXED = re.compile(r"[^\W\d]{1,4} ?[:：]")  # Re:, Fwd: and their translations
_FOOTER = re.compile(
    r"\[unsubscribe|\bto unsubscribe\b|\bunsubscribe(?: here| from|:| at)|\byou(?:'re| are) receiving this"
    r"|\bdo not reply to this|\bthis is an automat(?:ed|ic)"
    r"|\b(?:automatically generated|generated automatically)",
    re.I,
)
_FOOTER_CHARS = 1_500


def by_headers(headers: Headers, content: Content) -> bool:
    """Whether the headers mark mail as made by a machine or sent to many (RFC 3834, and older habits)."""
    bulk = (headers.get("precedence") or headers.get("x-precedence")).lower() in ("bulk", "list", "junk")
    return bulk or _is_listed(headers, content) or _by_machine(headers, content)


def is_bulk(content: Content) -> bool:
    """Whether triage can skip it: it is automatic, but neither a bounce nor news of one's own meeting."""
    meeting = content.invite and content.invite.method in ("REQUEST", "CANCEL")
    listed = content.list_id or content.unsubscribe
    return content.automatic and not (content.bounces or (meeting and not listed))


def is_list_reply(headers: Headers, content: Content) -> bool:
    """Whether a person wrote it as a reply, and a list or a help desk passed it on."""
    is_report = headers.get("content-type").lower().startswith("multipart/report")
    listed = bool(content.references) and _is_listed(headers, content)
    return listed and not is_report and not _by_machine(headers, content)


def _is_listed(headers: Headers, content: Content) -> bool:
    return bool(content.list_id) or any(name in headers for name in _LIST_HEADERS)


def _by_machine(headers: Headers, content: Content) -> bool:
    sender = content.sender.address if content.sender else ""
    submitted = headers.get("auto-submitted").lower()
    if (
        any(_AUTO_REPLY_HEADER.match(name) for name in headers.names() if "auto" in name)
        or _AUTO_REPLY_SUBJECT.match(content.subject)
        or submitted.startswith("auto-replied")
        or (headers.get("precedence") or headers.get("x-precedence")).lower() == "auto_reply"
        or headers.get("return-path") == "<>"
        or _leaves_a_list(content)
        or DAEMON.match(sender)
    ):
        return True
    by_machine = submitted[:2] not in ("", "no") or _NO_REPLY.search(sender)
    return bool(by_machine) and not _relays_a_person(content)


def _leaves_a_list(content: Content) -> bool:
    """Whether it is a request to a list's robot, by its subject or by its one recipient."""
    if content.references or len(content.to) != 1:
        return content.subject.lower() == "unsubscribe"
    return bool(_LEAVE_SUBJECT.fullmatch(content.subject) or _LEAVE_ADDRESS.search(content.to[0].address))


def by_habits(content: Content, text: str) -> bool:
    """Whether mail without bulk headers looks like a notification, by its sender's address or its footer."""
    if content.references or _PREFIXED.match(content.subject) or _relays_a_person(content):
        return False
    notifier = content.sender and _NOTIFIER.match(content.sender.address)
    return bool(notifier or _FOOTER.search(text[-_FOOTER_CHARS:]))


def _relays_a_person(content: Content) -> bool:
    """Whether a machine passes on what someone elsewhere wrote, as a site's contact form does."""
    if not content.sender or not content.reply_to:
        return False
    person, site = content.reply_to[0].address, _domain(content.sender.address)
    if "@" not in person or _domain(person) == site or _NO_REPLY.search(person) or _NOTIFIER.match(person):
        return False
    # A booking service also writes for others, and then names its client's front office.
    return any(_domain(one.address) == site for one in content.to) or not _DEPARTMENT.match(person)


def _domain(address: str) -> str:
    return registrable_domain(address.rpartition("@")[2].lower())
