"""Bytes to text, under the label that the sender gave them."""

import codecs
import re
from functools import lru_cache

import webencodings

# Senders name a subset of the charset that they used. The WHATWG table widens most labels; these go further.
_SUPERSETS = {
    "gbk": "gb18030",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "big5": "big5hkscs",
    "euc_kr": "cp949",
    "euc_jp": "euc_jis_2004",
    "iso2022_jp": "iso2022_jp_ext",
    "iso2022_jp_2": "iso2022_jp_ext",  # Python's own decoder raises on some escapes
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
}
_TWO_BYTE = {"gb18030", "cp932", "big5hkscs", "cp949", "euc_jis_2004"}
# Python knows these as codecs, but they are not charsets, and some take quadratic time.
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "charmap"}
_IN_MARKUP = re.compile(
    rb"(?:<\?xml[^<>]{0,100}?encoding|<meta[^<>]{0,200}?charset)\s*+=[\s\"']*+([\w-]+)", re.I
)
_IN_CARD = re.compile(rb";charset=\"?([\w-]+)", re.I)  # vCard 2.1 and vCalendar name it on each line


def declared_in(data: bytes) -> str:
    """The charset that an HTML, XML, vCard or calendar file names in its own text, or nothing."""
    is_card = data[:20].lstrip().upper().startswith(b"BEGIN:V")
    found = _IN_CARD.search(data) if is_card else _IN_MARKUP.search(data, 0, 4096)
    # A name that could be read as ASCII is not in UTF-16, whatever it says.
    return found[1].decode() if found and not found[1].lower().startswith((b"utf-16", b"unicode")) else ""


def declared_by(content_type: str) -> str:
    """The charset parameter of a type such as "text/plain; charset=koi8-r", or nothing."""
    found = re.search(r'charset="?([\w.:-]+)', content_type, re.IGNORECASE)
    return found[1].lower() if found else ""


def is_wide(data: bytes, label: str) -> bool:
    """Whether it is in UTF-16 or UTF-32, where even a line break is not one byte."""
    marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return marked or _codec(label).startswith(("utf-16", "utf-32"))


def decode(data: bytes, label: str = "") -> str:
    """The text under a charset label. Never raises: a byte that fits no reading becomes U+FFFD."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and _codec(label) != "utf-32":
        return data.decode("utf-16", "replace")
    codec = _codec(label)
    if data.startswith(codecs.BOM_UTF8):
        return data.decode("utf-8-sig", "replace")
    if b"\x1b$B" in data and codec in ("utf-8", "cp1252", "iso2022_jp_ext") and data.isascii():
        return _iso_2022_jp(data)
    if data.isascii() or codec.startswith(("utf-16", "utf-32")):
        return data.decode(codec, "replace")
    # UTF-8 under a legacy label is common. Only a few two-byte characters are ever valid UTF-8 by chance.
    if codec not in _TWO_BYTE or len(data) > 32:
        try:
            return data.decode("utf-8")
        except UnicodeDecodeError:
            pass
    if codec == "utf-8" and data.decode("utf-8", "ignore").isascii():
        codec = "cp1252"  # not one UTF-8 sequence in it
    return data.decode(codec, "replace")


def _iso_2022_jp(data: bytes) -> str:
    if b"\x1b(I" in data:  # half-width katakana
        return data.decode("iso2022_jp_ext", "replace")
    # Windows adds characters such as ① to the set, at the places where JIS X 0213 has them.
    return data.replace(b"\x1b$B", b"\x1b$(Q").decode("iso2022_jp_2004", "replace")


@lru_cache(maxsize=256)
def _codec(label: str) -> str:
    label = label.strip("\"' \t").lower()
    if not (label.isascii() and label.isprintable() and len(label) < 40):
        return "utf-8"
    known = webencodings.lookup(label)
    if known and known.name not in ("replacement", "x-user-defined"):
        label = known.codec_info.name
    try:
        name = codecs.lookup(label.replace("unicode-1-1-", "").removeprefix("x-")).name
        if name in _NOT_CHARSETS:
            return "utf-8"
        b"a".decode(name, "replace")  # refuses base64, zlib and their like
    except LookupError:
        return "utf-8"
    return _SUPERSETS.get(name, name)
