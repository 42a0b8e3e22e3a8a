"""Bytes to text, under the label that the sender gave them."""

import codecs
import re
from functools import lru_cache

import webencodings

# Senders name a subset of the charset that they used. The WHATWG table widens most labels; these go further.
_SUPERSETS = {"gbk": "gb18030", "euc_jp": "euc_jis_2004", "iso2022_jp": "iso2022_jp_ext"}
_MARKED = ("utf-8", "utf-8-sig", "utf-16", "utf-32")  # these show in the bytes, whatever the label says
_IN_MARKUP = re.compile(
    rb"(?:<\?xml[^<>]{0,100}?encoding|<meta[^<>]{0,200}?charset)\s*+=[\s\"']*+([\w-]+)", re.I
)
_IN_CARD = re.compile(rb";charset=\"?([\w-]+)", re.I)


def decode(data: bytes, label: str = "") -> str:
    """The bytes as text. chardet chooses between the label and Unicode, or freely if there is no label."""
    declared = codec(label)
    if declared == "utf-8" or (
        data.isascii()
        and b"\x1b" not in data
        and not declared.startswith(("utf-7", "utf-16", "utf-32", "hz"))
    ):
        # Most mail, and nothing to choose. chardet would halve the speed of parsing, and take 30 MB.
        text: str = webencodings.decode(data, webencodings.UTF8)[0]
        return text
    import chardet

    # 8-bit text is Unicode or else as declared. Weighing the label too would load 23 MB of language models.
    choices = (declared, *_MARKED) if data.isascii() else _MARKED
    found = chardet.detect(
        data,
        max_bytes=len(data) or 1,
        encoding_era=chardet.EncodingEra.ALL if declared else chardet.EncodingEra.MODERN_WEB,
        include_encodings=choices if declared else None,
        no_match_encoding=None if declared else "cp1252",
        prefer_superset=True,
        compat_names=False,
    )
    return data.decode(found["encoding"] or declared or "utf-8", "mailmcp")


def _unknown_bytes(error: UnicodeError) -> tuple[str, int]:
    """U+FFFD, but for the row of ISO-2022-JP that browsers have and Python's table lacks, such as ①."""
    assert isinstance(error, UnicodeDecodeError)
    pair = error.object[error.start : error.end]
    if error.encoding.startswith("iso2022_jp") and pair.startswith(b"-"):
        return bytes(byte | 0x80 for byte in pair).decode("euc_jis_2004", "replace"), error.end
    return "\ufffd", error.end


codecs.register_error("mailmcp", _unknown_bytes)


@lru_cache(maxsize=256)
def codec(label: str) -> str:
    """Python's name for the charset of a label, or nothing if the label names none."""
    label = label.strip("\"' \t").lower().removeprefix("unicode-1-1-")
    if label in ("", "us-ascii", "ascii"):  # MIME's default, which programs write without looking
        return ""
    known = webencodings.lookup(label) if label.isascii() else None
    if known and known.name not in ("replacement", "x-user-defined"):
        name = codecs.lookup(known.codec_info.name).name
        return _SUPERSETS.get(name, name)
    import chardet

    try:
        name = codecs.lookup(label).name
        name = _SUPERSETS.get(name, name)
        chardet.detect(b"", include_encodings=(name, *_MARKED))  # refuses codecs such as base64 and idna
    except (LookupError, ValueError):
        return ""
    return name


def declared_in(data: bytes) -> str:
    """The label that an HTML, XML, vCard or calendar file gives itself, or nothing."""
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
    return marked or codec(label).startswith(("utf-16", "utf-32"))
