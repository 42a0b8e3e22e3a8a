"""Walks the parts of a message, and decides which are its text and which are attachments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mailmcp.mime.calendar import ical
from mailmcp.mime.calendar.invitations import within_limits
from mailmcp.mime.html import doubts
from mailmcp.mime.html.to_markdown import Page, read_html
from mailmcp.mime.message import charsets, containers, plain_text
from mailmcp.mime.message.addresses import read_addresses
from mailmcp.mime.message.content import Attachment, listed
from mailmcp.mime.message.file_names import declared_name, file_name, file_type
from mailmcp.mime.message.headers import Headers, decode_words
from mailmcp.mime.message.parts import MAX_PARTS, MESSAGE_TYPES, Part, Tree
from mailmcp.mime.outlook import rtf
from mailmcp.mime.safety.invisible_characters import clean, clean_line, smuggles

MAX_TEXT = 1_000_000  # characters of text that are kept
MAX_SOURCE = 8 * 1024 * 1024  # encoded bytes of text parts that are read
MAX_CALENDARS = 10

_TAG_COST = 40  # a tag takes as long to read as so many bytes of text
_REPORTS = ("message/delivery-status", "message/disposition-notification", "message/feedback-report")
_NOT_PROSE = re.compile(r"calendar|vcard|directory|csv|css|xml|rtf|script|headers|-html")


@dataclass(frozen=True)
class _Context:
    """What a part inherits from the parts around it."""

    prefix: str = ""  # the sections of the parts that it is packed in
    shown: bool = True  # false in an alternative that was not chosen
    forwarded: bool = False
    returned: bool = False  # inside a bounce


class Body:
    """The text, attachments and faults that a walk over a message's parts finds."""

    def __init__(self, tree: Tree, omitted: Mapping[str, int]) -> None:
        self.texts: list[str] = []
        self.pages: list[Page] = []
        self.sources: list[tuple[str, bool]] = []  # each shown part, and whether it is HTML
        self.attachments: list[Attachment] = []
        self.calendars: list[tuple[str, bytes]] = []  # each one's section, and its lines in UTF-8
        self.damaged: list[str] = []
        self.exceeded = set(tree.exceeded)
        self.encrypted = False
        self.smuggled = False
        self.doubtful = False  # a person may not see some of its plain text
        self._omitted = omitted
        self._budget = MAX_SOURCE
        self._parts = 0
        self._calendars_seen: set[bytes] = set()
        self._read(tree.root, _Context())
        self.text = "\n\n".join(self.texts)
        if len(self.text) > MAX_TEXT:
            self.text = self.text[:MAX_TEXT]
            self.exceeded.add(f"more than {MAX_TEXT:,} characters of text")

    def _read(self, part: Part, context: _Context) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            self.exceeded.add(f"more than {MAX_PARTS:,} parts")
        elif part.type.startswith("multipart/"):
            self._multipart(part, context)
        elif _is_prose(part) and context.prefix + part.section not in self._omitted:
            named = bool(declared_name(part))
            if named:
                self._attach(part, context)
            if context.shown and not (named and self.texts):
                self._show(part, context)
        elif part.type not in ("application/pgp-encrypted", "application/applefile") or declared_name(part):
            self._attach(part, context)

    def _multipart(self, part: Part, context: _Context) -> None:
        self.encrypted |= part.type == "multipart/encrypted"
        if part.type == "multipart/alternative":
            self._alternatives(part, context)
        elif part.type == "multipart/related" and part.children:
            start = part.parameters.get("start")
            root = next(
                (one for one in part.children if one.headers.get("content-id") == start), part.children[0]
            )
            for child in part.children:
                if child is not root and _is_prose(child) and "content-id" in child.headers:
                    self._attach(child, context)
                else:
                    self._read(child, context)
        else:
            for child in part.children:
                self._read(
                    child, replace(context, returned=True) if part.type == "multipart/report" else context
                )

    def _alternatives(self, part: Part, context: _Context) -> None:
        """Shows one alternative, HTML first: the plain one may be a placeholder, or say something else."""
        before, first_page = len(self.texts), len(self.pages)
        last_first = part.children[::-1]  # senders put the best last (RFC 2046 5.1.4)
        for child in sorted(last_first, key=_preference):
            if child.type in ("text/x-amp-html", "text/watch-html"):
                continue
            chosen, sources = len(self.texts) > before, len(self.sources)
            if child.type == "text/plain" and (pages := self.pages[first_page:]):
                # Of a mail that is all pictures, only the plain part tells what they say.
                chosen = chosen and any(page.worded for page in pages)
            self._read(child, replace(context, shown=False) if chosen else context)
            if len(self.pages) > first_page and child.type == "text/plain":
                del self.sources[sources:]  # a person sees the pictures

    def _show(self, part: Part, context: _Context) -> None:
        size = part.end - part.start
        data, whole = part.decoded(at_most=max(self._budget, 0))
        if size > self._budget:
            self.exceeded.add(f"more than {MAX_SOURCE >> 20} MB of text parts")
        elif not whole:
            self.damaged.append(context.prefix + part.section)
        if not context.prefix and size <= self._budget and (inside := containers.uuencoded(part, data)):
            self._read(inside.root, replace(context, prefix=f"{part.section}/"))
            return
        self._budget -= size
        charset = part.parameters.get("charset", "")
        if part.type == containers.RICH_TEXT:
            self._budget -= MAX_SOURCE // 4  # a few bytes can unpack to the most that is read
            try:
                text = self._html(rtf.to_html(rtf.decompress(data)))
            except ValueError:
                self.damaged.append(context.prefix + part.section)
                return
        elif part.type == "text/html":
            self._budget -= _TAG_COST * data.count(b"<")
            text = self._html(charsets.decode(data, charset or charsets.declared_in(data)))
        else:
            text = self._plain(part, charsets.decode(data, charset))
        if text:
            self.texts.append(text)

    def _html(self, source: str) -> str:
        page = read_html(source)
        self.pages.append(page)
        self.sources.append((source, True))
        self.smuggled |= page.smuggled
        if page.cut:
            self.exceeded.add("HTML with too many tags or styles, or nested too deep")
        if page.styles_unread:
            self.exceeded.add("style sheets too large to check for hidden text")
        return page.text

    def _plain(self, part: Part, source: str) -> str:
        self.smuggled |= smuggles(source)
        text = clean(source)
        if part.parameters.get("format", "").lower() == "flowed":
            text = plain_text.unflowed(text, part.parameters.get("delsp", "").lower() == "yes")
        elif part.type in ("text/enriched", "text/richtext"):
            text = plain_text.unenriched(text)
        spaced, text = text, plain_text.compact(text)
        self.doubtful |= doubts.has_long_gap(spaced, text)
        self.encrypted |= "\n-----BEGIN PGP MESSAGE-----\n" in f"\n{text}"
        self.sources.append((text, False))
        return text

    def _attach(self, part: Part, context: _Context) -> None:
        section, name = context.prefix + part.section, file_name(part)
        kind = file_type(part, name)
        self.smuggled |= smuggles(declared_name(part))
        self.encrypted |= name.lower().endswith(".rpmsg")
        if part.children:
            size = self._omitted.get(section, part.end - part.start)
            self.attachments.append(Attachment(section, name, kind, size))
            self._forwarded(part.children[0], context)
            return
        if section in self._omitted:
            size = self._omitted[section]
            # 57 bytes make a line of 76 characters and its line break.
            size = size * 57 // 78 if part.encoding == "base64" else size
            self.attachments.append(Attachment(section, name, kind, size))
            self.encrypted |= "enveloped" in part.parameters.get("smime-type", "").lower()
            if _is_prose(part) and context.shown and not declared_name(part):
                self.exceeded.add("a text part too large to mirror, which is listed as an attachment")
            return
        data, whole = part.decoded()
        if not whole:
            self.damaged.append(section)
        inside = containers.unpack(part, data) if context.prefix.count("/") < containers.MAX_PACKING else None
        if kind in ("text/calendar", "application/ics") and not context.forwarded:
            lines = data.replace(b"\r", b"").strip()
            if lines in self._calendars_seen:
                return  # Google sends an invitation twice
            self._calendars_seen.add(lines)
            if len(self.calendars) < MAX_CALENDARS:
                self.calendars.append((section, ical.as_utf8(data, part.parameters.get("charset", ""))))
            if len(within_limits(self.calendars)) < len(self._calendars_seen):
                self.exceeded.add("calendars too many or too large to read, which are listed as attachments")
        if inside is None or inside.damaged or part.type in MESSAGE_TYPES:
            self.attachments.append(Attachment(section, name, kind, len(data)))
        if inside is None:
            declared = part.parameters.get("smime-type", "enveloped").lower()
            self.encrypted |= (
                containers.is_smime(part) and "enveloped" in declared and not containers.is_signed(data)
            )
        else:
            self._unpacked(part, inside, replace(context, prefix=f"{section}/"))

    def _unpacked(self, part: Part, inside: Tree, context: _Context) -> None:
        self.exceeded |= inside.exceeded
        if inside.damaged:
            self.damaged.append(context.prefix.rstrip("/"))
        if part.type in MESSAGE_TYPES:
            self._forwarded(inside.root, context)
        else:
            # The text in a winmail.dat repeats the text beside it.
            repeats = bool(self.texts) and not containers.is_smime(part)
            self._read(inside.root, replace(context, shown=context.shown and not repeats))
            for rich in inside.root.walk() if context.shown and not self.pages else ():
                if rich.section == "0" and rich.type in ("text/html", containers.RICH_TEXT):
                    self._compare(rich, context)

    def _compare(self, rich: Part, context: _Context) -> None:
        """Notes whether a winmail.dat's styled body, which Outlook shows, hides some of the plain text."""
        texts, sources, damaged = len(self.texts), len(self.sources), len(self.damaged)
        self._show(rich, context)
        self.doubtful |= any(page.hidden or page.preview or page.doubtful for page in self.pages)
        del self.texts[texts:], self.sources[sources:], self.damaged[damaged:], self.pages[:]

    def _forwarded(self, message: Part, context: _Context) -> None:
        if context.returned:
            return
        # Of a large message the mirror may have kept nothing.
        if context.shown and (message.end > message.start or "from" in message.headers):
            self.texts.append(_introduction(message.headers))
            self.sources.append((self.texts[-1], False))
        self._read(message, replace(context, forwarded=True))


def _is_prose(part: Part) -> bool:
    if part.headers.get("content-disposition").lower().startswith("attachment"):
        return False
    return part.type in _REPORTS or (part.type.startswith("text/") and not _NOT_PROSE.search(part.type))


def _preference(alternative: Part) -> int:
    types = {part.type for part in alternative.walk()}
    return 0 if "text/html" in types else 1 if "text/plain" in types else 2


def _introduction(headers: Headers) -> str:
    lines = ["---------- Forwarded message ----------"]
    for name in ("From", "Date", "Subject", "To", "Cc"):
        value = headers.get(name.lower())[:2_000]
        if name in ("From", "To", "Cc"):
            people = read_addresses(value)
            value = listed(people)
        else:
            value = clean_line(decode_words(value))
        if value:
            lines.append(f"{name}: {value}")
    return "\n".join(lines)
