"""The name and type under which a part is listed."""

import mimetypes
import re
import unicodedata
from urllib.parse import unquote

from mailmcp.mime.message.headers import decode_words, parameters
from mailmcp.mime.message.parts import MESSAGE_TYPES, Part
from mailmcp.mime.safety.invisible_characters import clean_line

MAX_FILE_NAME = 255

# Python's own table and not the system's, so that every replica gives the same answer.
_TYPES = mimetypes.MimeTypes()
for _extension, _type in {
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".ods": "application/vnd.oasis.opendocument.spreadsheet",
    ".odp": "application/vnd.oasis.opendocument.presentation",
    ".ics": "text/calendar",
    ".webp": "image/webp",
}.items():
    _TYPES.add_type(_type, _extension)

_USUAL_NAMES = {
    "text/calendar": "invite.ics",
    "text/rfc822-headers": "headers.txt",
    "application/pgp-signature": "signature.asc",
    "application/ms-tnef": "winmail.dat",
}


def declared_name(part: Part) -> str:
    """The name as the sender wrote it, or nothing."""
    disposition = part.headers.get("content-disposition")
    named = parameters(disposition) if "=" in disposition else {}
    return decode_words(named.get("filename") or part.parameters.get("name") or named.get("name") or "")


def file_name(part: Part) -> str:
    """The name under which a part is listed. It is never empty, and never a path."""
    location = unquote(part.headers.get("content-location").partition("?")[0])
    name = declared_name(part) or (location if re.search(r"\.\w{2,4}$", location) else "")
    name = clean_line(re.split(r"[/\\]", name)[-1])
    if not name.strip(".") and part.type in MESSAGE_TYPES:
        subject = part.children[0].headers.get("subject") if part.children else ""
        name = re.sub(r"[/\\]", "-", clean_line(decode_words(subject))[:100] or "message") + ".eml"
    elif not name.strip("."):
        name = _USUAL_NAMES.get(part.type) or f"part-{part.section}{_TYPES.guess_extension(part.type) or ''}"
    if len(name) > MAX_FILE_NAME:
        name = name[: MAX_FILE_NAME - 21] + "…" + name[-20:]  # the end says what kind of file it is
    return unicodedata.normalize("NFC", name)


def given_name(typed: str) -> str:
    """The name under which a file that an agent names is attached."""
    name = re.sub(r"[/\\]", "_", clean_line(typed))
    return name if len(name) <= MAX_FILE_NAME else name[: MAX_FILE_NAME - 15] + name[-15:]


def file_type(part: Part, name: str) -> str:
    if part.type != "application/octet-stream":
        return part.type
    return type_by_name(name) or part.type


def type_by_name(name: str) -> str | None:
    return _TYPES.types_map[True].get("." + name.rpartition(".")[2].lower())
