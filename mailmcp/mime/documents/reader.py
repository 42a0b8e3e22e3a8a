"""Picks the reader for a file. Its first bytes count for more than its label, which is often wrong."""

import re
from dataclasses import replace
from datetime import UTC, datetime

from mailmcp.mime.documents.document import (
    DAMAGED,
    ENCRYPTED,
    HIDDEN,
    MAX_FILE_BYTES,
    MAX_TEXT,
    TOO_LARGE,
    TRACKED,
    Document,
    is_pdf,
    unreadable,
)
from mailmcp.mime.message import charsets, containers
from mailmcp.mime.message.content import File, Notice, listed
from mailmcp.mime.outlook import rtf
from mailmcp.mime.safety.invisible_characters import clean, smuggles

MAX_MAIL_DEPTH = 3
MAX_INNER_FILES = 20

_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0"
    rb"|....ftyp(?:avi[fs]|hei[cxms]|hev[cxms]|m[is]f1)",
    re.DOTALL,
)
_OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_PASSED_ON = (
    "hidden_text",
    "maybe_hidden",
    "tracked_changes",
    "approximate",
)  # from a file to the mail around it
_LONGEST_LINE = 10_000
_SIGNED = Notice("signed", "The file is inside a digital signature, which was not checked.")
_TRUNCATED = Notice("truncated", "Part of the text is left out, because it is too long to give here.")
_UNKNOWN = unreadable(
    "unknown_type",
    "Files of this kind cannot be read here. PDF, DOCX, DOC, XLSX, XLS, PPTX, OpenDocument, RTF, text, "
    "HTML, calendar files, mail and common images can.",
)


def read_document(file: File, first_scan: int | None = 0, portion: int = 0, depth: int = 0) -> Document:
    """Return one portion of a file's text, and pictures of its scanned pages from `first_scan` on.

    A failure is a warning.
    """
    if len(file.data) > MAX_FILE_BYTES:
        return TOO_LARGE
    try:
        document = _read(file, first_scan, portion, depth)
    except MemoryError:
        return TOO_LARGE
    except Exception:  # each library has its own ways to fail on a broken file
        return DAMAGED
    text, warnings, continues = document.text, list(document.warnings), document.continues
    if smuggles(text):
        warnings.append(HIDDEN)
    text = clean(text) if portion else clean(text).lstrip("\n")
    text = text if continues else text.rstrip()
    if not (portion or text or document.scans or document.pictures or warnings):
        warnings.append(Notice("empty", "The file holds no text."))
    return replace(document, text=text, warnings=list(dict.fromkeys(warnings)), continues=continues)


def _boundary(text: str, portion: int) -> int:
    """Where a portion starts: at the start of a line, if one is near."""
    at = portion * MAX_TEXT
    return at if at >= len(text) else text.rfind("\n", max(0, at - _LONGEST_LINE), at) + 1 or at


def _read(file: File, first_scan: int | None, portion: int, depth: int) -> Document:
    """One portion of the file: some pages of a PDF, and some characters of anything else."""
    # The readers are large, so each is imported only when it is needed.
    data, kind, name = file.data, file.type.partition(";")[0].strip().lower(), file.name.lower()
    if depth < MAX_MAIL_DEPTH and (signed := containers.signed_content(data)):
        inner = _read(File(name.removesuffix(".p7m"), "", signed), first_scan, portion, depth + 1)
        return replace(inner, warnings=[*inner.warnings, _SIGNED])
    if is_pdf(file):
        from mailmcp.mime.documents.pdf import read_pdf

        pages = read_pdf(data, first_scan, portion)
        cut = [_TRUNCATED] if len(pages.text) > MAX_TEXT else []
        return replace(pages, text=pages.text[:MAX_TEXT], warnings=pages.warnings + cut)
    document = _read_start(file, kind, name, first_scan, (portion + 1) * MAX_TEXT, depth)
    start, end = (_boundary(document.text, number) for number in (portion, portion + 1))
    return replace(document, text=document.text[start:end], continues=end < len(document.text))


def _read_start(
    file: File, kind: str, name: str, first_scan: int | None, needed: int, depth: int
) -> Document:
    """Calls the reader for the file's kind, which may stop once it has more than `needed` characters."""
    data = file.data
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        from mailmcp.mime.documents.office import read_zip

        return read_zip(data, needed)
    if _IMAGE.match(data):
        from mailmcp.mime.documents.images import read_image

        return read_image(data, first_scan)
    if data.startswith(_OLE):
        return _read_compound_file(data, needed, depth)
    if (
        data.startswith(b"-----BEGIN PGP MESSAGE")
        or name.endswith((".gpg", ".pgp"))
        or (name.endswith(".p7m") and data.startswith(b"\x30") and not containers.is_signed(data))
        or "pgp-encrypted" in kind
    ):
        return ENCRYPTED
    if kind in ("message/rfc822", "message/global") or name.endswith(".eml"):
        return _read_mail(data, depth)
    return _read_text(file, kind, name)


def _read_compound_file(data: bytes, needed: int, depth: int) -> Document:
    from mailmcp.mime.documents import old_office

    match old_office.kind_of(data):
        case "encrypted":
            return ENCRYPTED
        case "doc":
            from mailmcp.mime.documents.old_word import read_doc

            return read_doc(data)
        case "xls":
            return old_office.read_xls(data, needed)
        case "msg":
            from mailmcp.mime.documents.outlook_item import as_mime

            return _read_mail(as_mime(data), depth)
    return _UNKNOWN


def _read_text(file: File, kind: str, name: str) -> Document:
    charset, head = charsets.declared_by(file.type) or charsets.declared_in(file.data), file.data[:4096]
    if head.startswith(rtf.SIGNATURE):
        document = _read_html(rtf.to_html(file.data))
        return replace(document, warnings=document.warnings + [TRACKED] * rtf.has_changes(file.data))
    if not charsets.is_wide(head, charset) and len(re.findall(rb"[\0-\x08\x0e-\x19]", head)) > len(head) / 50:
        return _UNKNOWN
    text = charsets.decode(file.data, charset)
    start = text[:200].lstrip().lower()
    if start.startswith("begin:vcalendar"):
        from mailmcp.mime.calendar.ical import as_utf8
        from mailmcp.mime.calendar.invitations import describe

        return Document(describe(as_utf8(file.data, charset)))
    if (
        kind == "text/html"
        or name.endswith((".html", ".htm"))
        or start.startswith(("<!doctype html", "<html"))
    ):
        return _read_html(text)
    return Document(text)


def _read_html(html: str) -> Document:
    """Reads HTML as the body of a mail, so that hidden text is dropped and reported in the same way."""
    from mailmcp.mime.message.reader import read_message

    page = html.encode("utf-8", "replace")
    content = read_message(b"Content-Type: text/html; charset=utf-8\r\n\r\n" + page)
    return Document(content.text, warnings=content.warnings)


def _read_mail(raw: bytes, depth: int) -> Document:
    from mailmcp.mime.message.reader import extract, read_message

    content = read_message(raw)
    headers = {
        "From": listed([content.sender] if content.sender else []),
        "To": listed(content.to),
        "Cc": listed(content.cc),
        "Date": datetime.fromtimestamp(content.date, UTC).isoformat() if content.date else "",
        "Subject": content.subject,
    }
    pieces = ["\n".join(f"{name}: {value}" for name, value in headers.items() if value), content.text]
    warnings = list(content.warnings)
    for number, attachment in enumerate(content.attachments):
        pieces.append(f"## Attached: {attachment.name} ({attachment.type}, {attachment.size:,} bytes)")
        if depth < MAX_MAIL_DEPTH and number < MAX_INNER_FILES and not attachment.type.startswith("image/"):
            inner = read_document(extract(raw, attachment.part), None, 0, depth + 1)
            pieces.append(inner.text or " ".join(warning.text for warning in inner.warnings))
            warnings += [_TRUNCATED] if inner.continues else []
            warnings += [each for each in inner.warnings if each.code in _PASSED_ON]
    return Document("\n\n".join(piece for piece in pieces if piece), warnings=warnings)
