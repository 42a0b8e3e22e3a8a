"""Unpacks parts that IMAP sees as one: winmail.dat, opaque S/MIME, encoded mail and uuencoded files."""

import re

from mailmcp.mime.message import charsets, parts
from mailmcp.mime.message.file_names import declared_name
from mailmcp.mime.message.headers import Headers
from mailmcp.mime.message.parts import Part, Tree
from mailmcp.mime.outlook import tnef

MAX_PACKING = 3
RICH_TEXT = "text/x-outlook-body"  # compressed RTF, which is unpacked only if it is shown

_SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
_DATA = bytes.fromhex("06092a864886f70d010701")
_UUENCODED = re.compile(rb"^begin [0-7]{3,4} ([^\r\n]{1,255})\r?\n(?:[ -`]*+\r?\n)++end\r?$", re.MULTILINE)


def is_smime(part: Part) -> bool:
    return part.type.endswith("pkcs7-mime") or part.parameters.get("name", "").lower() == "smime.p7m"


def unpack(part: Part, data: bytes) -> Tree | None:
    """The tree of parts inside a container, given its decoded `data`."""
    if data.startswith(tnef.SIGNATURE):
        return _winmail(data)
    if part.type in parts.MESSAGE_TYPES and not part.children and part.is_encoded:
        return parts.parse(data)
    if is_smime(part) and (content := signed_content(data)):
        # "lease.pdf.p7m" is a signed file. It stays whole, since its signature is what makes it a lease.
        name, inside = declared_name(part).lower(), parts.parse(content)
        if "content-type" in inside.root.headers:
            return inside if name.count(".") < 2 else None
        is_text = b"\0" not in content and not content.startswith(b"%PDF-")
        return inside if is_text and name in ("", "smime.p7m") else None
    return None


def is_signed(der: bytes) -> bool:
    return der.startswith(b"\x30") and _SIGNED_DATA in der[:32]


def uuencoded(part: Part, data: bytes) -> Tree | None:
    """A plain text and the files pasted into it, as scripts that pipe to mail(1) still send them."""
    if part.type != "text/plain" or b"begin " not in data:
        return None
    text, *rest = _UUENCODED.split(data, parts.MAX_PARTS)
    if not rest:
        return None
    text = b"".join([text, *rest[1::2]])
    root = Part(b"", "", Headers(), "multipart/mixed", {}, 0)
    root.children.append(Part(text, "0", Headers(), part.type, part.parameters | {"name": ""}, 0, len(text)))
    for number, found in zip(range(1, parts.MAX_PARTS + 1), _UUENCODED.finditer(data), strict=False):
        root.children.append(_file(number, charsets.decode(found[1]), parts.uudecode(found[0])[0]))
    return Tree(root, set())


def _file(number: int, name: str, data: bytes) -> Part:
    return Part(data, str(number), Headers(), "application/octet-stream", {"name": name}, 0, len(data))


def _winmail(data: bytes) -> Tree | None:
    winmail = tnef.read_winmail(data)
    root = Part(b"", "", Headers(), "multipart/mixed", {}, 0)
    bodies = Part(b"", "", Headers(), "multipart/alternative", {}, 0)
    if body := (winmail.html or winmail.plain).encode("utf-8", "replace"):
        kind = "text/html" if winmail.html else "text/plain"
        bodies.children.append(Part(body, "0", Headers(), kind, {"charset": "utf-8"}, 0, len(body)))
    if winmail.rtf and not winmail.html:
        bodies.children.append(Part(winmail.rtf, "0", Headers(), RICH_TEXT, {}, 0, len(winmail.rtf)))
    root.children += [bodies] if bodies.children else []
    for number, file in enumerate(winmail.files, 1):
        if file.data:
            root.children.append(_file(number, file.name, file.data))
    return Tree(root, set(), damaged=not winmail.whole) if root.children or not winmail.whole else None


def signed_content(der: bytes) -> bytes:
    """What is inside a CMS SignedData (RFC 5652 5.2). The signature is not checked."""
    at = der.find(_DATA, 0, 1_000)
    if not is_signed(der) or at < 0:
        return b""
    at += len(_DATA)
    content = bytearray()
    # An explicit [0], then one OCTET STRING or a constructed run of them.
    while at + 2 <= len(der) and der[at] in (0xA0, 0x24, 0x04) and not (content and der[at] != 0x04):
        tag, length, at = der[at], der[at + 1], at + 2
        if length >= 0x80:
            length, at = int.from_bytes(der[at : at + length - 0x80]), at + length - 0x80
        if tag == 0x04:
            content += der[at : at + length]
            at += length
    return bytes(content)
