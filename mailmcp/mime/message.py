"""A raw message as a Content, and the files inside it."""

from collections.abc import Mapping

from mailmcp.errors import NotFound
from mailmcp.mime import charsets, parts
from mailmcp.mime.addresses import read_addresses
from mailmcp.mime.clean import clean, clean_line
from mailmcp.mime.headers import decode_words, message_ids, parameters, references, timestamp
from mailmcp.mime.html import html_to_text
from mailmcp.mime.values import Attachment, Content, File

VERSION = 1


def read_message(raw: bytes, omitted: Mapping[str, int] = {}, authserv: str = "") -> Content:
    root = parts.parse(raw).root
    headers = root.headers
    texts, attachments = [], []
    for part in root.walk():
        if part.children:
            continue
        data = part.decoded()[0]
        if part.type in ("text/plain", "text/html") and not _name(part):
            text = charsets.decode(data, part.parameters.get("charset", ""))
            texts.append(html_to_text(text) if part.type == "text/html" else clean(text).strip())
        else:
            size = omitted.get(part.section, len(data))
            attachments.append(Attachment(part.section, _name(part), part.type, size))
    return Content(
        message_id=next(iter(message_ids(headers.get("message-id"))), ""),
        references=references(headers),
        date=timestamp(headers.get("date")),
        sender=next(iter(read_addresses(headers.get("from"))), None),
        to=read_addresses(headers.get("to")),
        cc=read_addresses(headers.get("cc")),
        bcc=read_addresses(headers.get("bcc")),
        reply_to=read_addresses(headers.get("reply-to")),
        subject=clean_line(decode_words(headers.get("subject"))),
        text="\n\n".join(texts),
        attachments=attachments,
    )


def extract(raw: bytes, part: str) -> File:
    for one in parts.parse(raw).root.walk():
        if one.section == part:
            return File(_name(one), one.type, one.decoded()[0])
    raise NotFound("The message has no such attachment. Call read_message to list its attachments.")


def _name(part: parts.Part) -> str:
    name = parameters(part.headers.get("content-disposition")).get("filename") or part.parameters.get(
        "name", ""
    )
    return clean_line(decode_words(name))
