"""Finds the files that come with a mail although nobody attached them: logos and digital signatures."""

import re
from dataclasses import replace
from urllib.parse import unquote

from mailmcp.mime.message.content import Attachment
from mailmcp.mime.message.parts import Part

# A larger picture in the text is more likely a photo or a screenshot.
MAX_LOGO_BYTES = 100_000

_MAX_HTML = 2 * 2**20
_CID = re.compile(rb"cid:([^\s\"'<>)]+)", re.I)
_SIGNATURE = re.compile(r"application/(?:x-)?(?:pkcs7|pgp)-signature")


def marked(attachments: list[Attachment], root: Part) -> list[Attachment]:
    """The attachments, with `incidental` set."""
    small = [one for one in attachments if one.type.startswith("image/") and one.size <= MAX_LOGO_BYTES]
    logos = {one.part for one in small} & _shown_in_text(root) if small else set()
    return [
        replace(one, incidental=True) if one.part in logos or _SIGNATURE.match(one.type) else one
        for one in attachments
    ]


def _shown_in_text(root: Part) -> set[str]:
    """The sections of the parts that the HTML refers to (RFC 2392)."""
    named = {
        unquote(name.decode(errors="replace"))
        for part in root.walk()
        if part.type == "text/html"
        for name in _CID.findall(part.decoded(at_most=_MAX_HTML)[0])
    }
    return {part.section for part in root.walk() if part.headers.get("content-id").strip("<> ") in named}
