"""Parses a raw message into a Content, and extracts the files inside it."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from email.message import Message
from html import escape

from mailmcp.errors import NotFound
from mailmcp.mime.calendar.invitations import read_invite
from mailmcp.mime.html.to_markdown import MAX_URL
from mailmcp.mime.html.visible import visible_html
from mailmcp.mime.message import bulk, charsets, containers, incidental, parts
from mailmcp.mime.message.addresses import MAX_ADDRESSES, read_addresses
from mailmcp.mime.message.body import Body
from mailmcp.mime.message.bounces import DAEMON, read_bounces
from mailmcp.mime.message.content import Address, Bounce, Content, File, Notice
from mailmcp.mime.message.file_names import file_name, file_type
from mailmcp.mime.message.headers import Headers, decode_words, message_ids, references, timestamp
from mailmcp.mime.safety.invisible_characters import clean, clean_line
from mailmcp.mime.safety.warnings import find_warnings, likely_verdicts, read_verdicts, stamped_by

# Raise this when mail would be read differently: every mirror then reads its mail again.
VERSION = 5

MAX_SUBJECT = 2_000
MAX_THREAD_INDEX = 896  # whole groups of base64, and whole steps of five bytes after the first 22

# A bounce says what it has to say before the mail that it returns.
_MAX_REPORT = 200_000
_MAX_REPORT_PARTS = 10
_BOUNCE_FIELDS = (
    "from",
    "to",
    "subject",
    "references",
    "in-reply-to",
    "x-failed-recipients",
    "x-original-message-id",
)


log = logging.getLogger(__name__)


def read_message(raw: bytes, omitted: Mapping[str, int] = {}, authserv: str = "", usual: str = "") -> Content:
    """Parses a raw message. Never raises, since one message must not stop the sync of a mailbox.

    `omitted` gives the encoded size of each IMAP section whose body was left out of `raw`. `authserv` is the
    name under which the receiving server writes Authentication-Results, where the owner has set it. `usual`
    is the one that is known otherwise.
    """
    content = Content()
    try:
        tree = parts.parse(raw)
        headers = tree.root.headers
        headers.charset = next(filter(None, (part.headers.charset for part in tree.root.walk())), "")
        content = _from_headers(headers)
        verdicts = read_verdicts(headers, authserv) if authserv else likely_verdicts(headers, usual)
        if _offers_one_click(headers, content):
            claimed = verdicts if authserv or usual else read_verdicts(headers, "")
            proved, said = ("pass" in each.get("dkim", ()) for each in (verdicts, claimed))
            content = replace(content, one_click=proved, one_click_unproved=said and not proved)
        return _with_body(content, tree, omitted, verdicts.get("dmarc", set()))
    except Exception as error:
        log.error("A message could not be read (%s). This is a fault in mailmcp.", type(error).__name__)
        return replace(
            content, warnings=[Notice("unreadable", "The body of this message could not be read.")]
        )


def extract(raw: bytes, part: str) -> File:
    """The file that an Attachment's `part` names, out of the whole message. Its type carries any charset."""
    tree: parts.Tree | None = parts.parse(raw)
    sections = part.split("/")
    for depth, section in enumerate(sections, 1):
        # A forwarded message shares its section with its multipart body, and comes first.
        found = next((one for one in tree.root.walk() if one.section == section), None) if tree else None
        if found is None or not section:
            break
        data, name = found.decoded()[0], file_name(found)
        if depth == len(sections):
            charset = found.parameters.get("charset", "")
            labelled = f"; charset={charset}" if re.fullmatch(r"[\w.:-]{1,40}", charset, re.ASCII) else ""
            return File(name, file_type(found, name) + labelled, data)
        tree = containers.unpack(found, data) or containers.uuencoded(found, data)
    raise NotFound("The message has no such attachment.", agent="Call read_message to list its attachments.")


def body_html(raw: bytes) -> str:
    """The visible body as HTML that is not yet sanitised, or nothing if the message shows no HTML."""
    sources = Body(parts.parse(raw), {}).sources
    if not any(is_html for _, is_html in sources):
        return ""
    return "".join(
        visible_html(source) if is_html else f'<div style="white-space:pre-wrap">{escape(source)}</div>'
        for source, is_html in sources
        if source
    )


def _from_headers(headers: Headers) -> Content:
    def people(*names: str) -> list[Address]:
        values = [value for name in names for value in headers.all(name)]
        return [one for value in values for one in read_addresses(value)][:MAX_ADDRESSES]

    sender = next(iter(read_addresses(headers.get("from")) or people("sender")), None)
    delivered = people("delivered-to", "x-original-to", "envelope-to", "x-delivered-to")
    list_id = clean_line(decode_words(headers.get("list-id")))
    list_id = list_id.rpartition("<")[2].partition(">")[0].strip().lower()[:255]
    content = Content(
        message_id=next(iter(message_ids(headers.get("message-id"))), ""),
        replaced_id=next(iter(message_ids(headers.get("x-microsoft-original-message-id"))), ""),
        stamped_by=stamped_by(headers),
        references=references(headers),
        thread_index=clean("".join(headers.get("thread-index").split()))[:MAX_THREAD_INDEX],
        date=timestamp(headers.get("date")),
        sender=sender,
        to=people("to"),
        cc=people("cc"),
        bcc=people("bcc"),
        reply_to=people("reply-to"),
        followup_to=people("mail-followup-to"),
        delivered_to=list(dict.fromkeys(one.address.lower() for one in delivered if "@" in one.address)),
        subject=clean_line(decode_words(headers.get("subject")))[:MAX_SUBJECT],
        list_id=list_id,
        unsubscribe=_unsubscribe(headers),
    )
    return replace(
        content, automatic=bulk.by_headers(headers, content), list_reply=bulk.is_list_reply(headers, content)
    )


def _with_body(content: Content, tree: parts.Tree, omitted: Mapping[str, int], dmarc: set[str]) -> Content:
    headers, sender = tree.root.headers, content.sender
    body = Body(tree, omitted)
    invite = read_invite(body.calendars)
    # Mail programs show an invitation as a card above the text, so senders leave its title out of the text.
    titles = [invite.title, *(event.title for event in invite.other_events)] if invite else []
    missing = "\n".join(title for title in dict.fromkeys(titles) if title not in body.text)
    text = f"{missing}\n\n{body.text}".strip() if missing else body.text
    return replace(
        content,
        text=text,
        plain_only=not any(is_html for _, is_html in body.sources),
        attachments=incidental.marked(body.attachments, tree.root),
        warnings=find_warnings(headers, sender, body, content.automatic, dmarc),
        automatic=content.automatic
        or bulk.by_habits(content, text)
        or tree.root.type == "multipart/report"
        or bool(invite and invite.method in ("REPLY", "CANCEL")),
        invite=invite,
        bounces=_bounces(tree.root),
    )


def _offers_one_click(headers: Headers, content: Content) -> bool:
    has_link = any(url.startswith("https:") for url in content.unsubscribe)
    return has_link and "list-unsubscribe=one-click" in headers.get("list-unsubscribe-post").lower()


def _unsubscribe(headers: Headers) -> list[str]:
    value = clean(decode_words(headers.get("list-unsubscribe")))
    urls = []
    for written in re.findall("<([^<>]*)>", value) or value.split(","):
        scheme, _, rest = "".join(written.split()).partition(":")
        if scheme.lower() in ("https", "mailto") and 0 < len(rest) <= MAX_URL:
            urls.append(f"{scheme.lower()}:{rest}")
    return urls[:10]


def _bounces(root: parts.Part) -> list[Bounce]:
    reports = root.type == "multipart/report" or "x-failed-recipients" in root.headers
    return read_bounces(_as_message(root)) if reports or DAEMON.search(root.headers.get("from")) else []


def _as_message(part: parts.Part) -> Message:
    """The part as the standard library's Message, without its parser, which has no limits."""
    message = Message()
    message["Content-Type"] = part.type
    for name in _BOUNCE_FIELDS:
        if name in part.headers:
            message[name] = clean(decode_words(part.headers.get(name)))
    if part.type.startswith("multipart/"):
        message.set_payload([_as_message(child) for child in part.children[:_MAX_REPORT_PARTS]])
    else:
        text = charsets.decode(part.decoded(at_most=_MAX_REPORT)[0], part.parameters.get("charset", ""))
        message.set_payload(text.encode("utf-8", "replace").decode("ascii", "surrogateescape"))
    return message
