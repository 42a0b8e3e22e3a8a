"""Makes another mail's HTML safe to put under our own words, in a reply or a forward.

Tables, links and pictures stay. Hidden text, scripts, style sheets and whatever could move or paint outside
the quote are dropped.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

import nh3
import tinycss2
from selectolax.lexbor import LexborHTMLParser
from tinycss2.ast import Declaration, FunctionBlock, Node

from mailmcp.mime.html.to_markdown import read_html
from mailmcp.mime.message import containers, parts
from mailmcp.mime.message.file_names import file_name, file_type
from mailmcp.mime.message.reader import body_html
from mailmcp.mime.outlook import tnef


@dataclass(frozen=True)
class Picture:
    part: str  # its section in the quoted mail
    content_id: str  # by which the cleaned HTML names it


@dataclass(frozen=True)
class Quote:
    html: str
    text: str  # the same words
    pictures: list[Picture]


LARGE_FILE_BYTES = 1_000_000
# The inline pictures of a reply, as encoded. Photos beyond that would only go back to their sender.
REPLY_PICTURE_BYTES = 2_000_000
MAX_PICTURES = 100

_TAGS = (nh3.ALLOWED_TAGS | {"font", "big", "tfoot", "address", "section", "main"}) - {
    "area",
    "map",
    "details",
}
_CELL = {"colspan", "rowspan", "nowrap"}
_ATTRIBUTES = {
    "*": {"style", "dir", "lang", "align", "valign", "width", "height", "bgcolor"},
    "a": {"href"},
    "img": {"src", "alt", "border"},
    "font": {"color", "face", "size"},
    "table": {"border", "cellpadding", "cellspacing"},
    "td": _CELL,
    "th": _CELL,
    "col": {"span"},
    "ol": {"start", "type", "reversed"},
    "li": {"value"},
    "blockquote": {"type"},
}
_PROPERTY = re.compile(
    r"(?:font|margin|padding|border|text-decoration)(?:-[a-z-]+)?|(?:m(?:in|ax)-)?(?:width|height)|color"
    r"|background(?:-color)?|text-(?:align|transform)|vertical-align|direction|display|white-space"
    r"|list-style-type|table-layout|word-break"
)
_COLOUR_FUNCTIONS = ("rgb", "rgba", "hsl", "hsla")
_LINK = re.compile(r"https?://|mailto:|tel:", re.IGNORECASE)
_REMOTE = re.compile(r"https?://", re.IGNORECASE)
_EMBEDDED = re.compile(r"data:image/(?:png|jpe?g|gif|webp);base64,", re.IGNORECASE)
_PICTURE_TYPE = re.compile(r"image/(?!svg)")


def without_large_files(raw: bytes) -> bytes:
    """The mail without the bodies of its large files, which no quote shows."""
    pieces, at = [], 0
    for part in parts.parse(raw).root.walk():
        if part.end - part.start > LARGE_FILE_BYTES and not _may_show(part):
            pieces.append(raw[at : part.start])
            at = part.end
    return b"".join([*pieces, raw[at:]])


def _may_show(part: parts.Part) -> bool:
    """Whether a part is text or an inline picture, or may hold some."""
    return (
        part.type.startswith(("text/", "multipart/", "message/"))
        or bool(part.headers.get("content-id"))
        or containers.is_smime(part)
        or part.decoded(at_most=64)[0].startswith(tnef.SIGNATURE)
    )


def quote(raw: bytes, forward: bool) -> Quote | None:
    """The HTML of a whole mail, cleaned, or None if it has none. Only a forward keeps remote pictures."""
    source = body_html(raw)
    if not source:
        return None
    # It is cleaned twice: first so that only pictures which stay are attached, then to check our own edits.
    page = LexborHTMLParser(CLEANER.clean(source))
    inline = _inline_pictures(raw, float("inf") if forward else REPLY_PICTURE_BYTES)
    used: dict[str, Picture] = {}
    for image in page.css("img"):
        address = image.attributes.get("src") or ""
        if address.lower().startswith("cid:") and (picture := inline.get(unquote(address[4:]).strip("<>"))):
            image.attrs["src"] = f"cid:{picture.content_id}"
            used[picture.content_id] = picture
        elif not (_EMBEDDED.match(address) or (forward and _REMOTE.match(address))):
            image.replace_with(image.attributes.get("alt") or "")
    html = CLEANER.clean(page.html or "")
    text = read_html(html, plain=True).text
    # Without `overflow`, a padded inline element could paint over the words above it.
    return Quote(f'<div style="overflow:auto">{html}</div>\n', text, list(used.values()))


def _inline_pictures(raw: bytes, room: float) -> dict[str, Picture]:
    """The mail's pictures by Content-ID, each with a new one that is safe in a header."""
    found: dict[str, Picture] = {}
    for part in parts.parse(raw).root.walk():
        name, size = part.headers.get("content-id").strip("<> "), part.end - part.start
        is_picture = _PICTURE_TYPE.match(file_type(part, file_name(part)))
        if name and name not in found and is_picture and size <= room and len(found) < MAX_PICTURES:
            room -= size
            key = hashlib.sha256(memoryview(part.raw)[part.start : part.end]).hexdigest()[:24]
            found[name] = Picture(part.section, f"{key}@inline.invalid")
    return found


def _attribute(tag: str, name: str, value: str) -> str | None:
    if name == "style":
        return (_short_style if len(value) <= 1000 else _style)(value)
    if name == "href" and not _LINK.match(value.strip()):
        return None
    return value.strip() if name in ("href", "src") else value


def _style(value: str) -> str | None:
    declarations = tinycss2.parse_blocks_contents(value, skip_comments=True, skip_whitespace=True)
    return ";".join(each.serialize() for each in declarations if _is_harmless(each)) or None


# A newsletter repeats a few styles hundreds of times.
_short_style = lru_cache(maxsize=512)(_style)


def _is_harmless(declaration: Node) -> bool:
    """Whether a declaration styles only its own element, and loads nothing."""
    if not isinstance(declaration, Declaration) or not _PROPERTY.fullmatch(declaration.lower_name):
        return False
    return all(map(_is_plain_value, declaration.value))


def _is_plain_value(token: Node) -> bool:
    if isinstance(token, FunctionBlock):
        plain = (not isinstance(each, FunctionBlock) and _is_plain_value(each) for each in token.arguments)
        return token.lower_name in _COLOUR_FUNCTIONS and all(plain)
    if token.type in ("number", "dimension", "percentage"):
        return bool(token.value >= 0)  # A negative margin pulls the quote over our words.
    return token.type in ("ident", "hash", "string", "whitespace", "literal")


CLEANER = nh3.Cleaner(
    tags=_TAGS,
    clean_content_tags={"script", "style", "title", "svg", "math", "iframe", "template", "select"},
    attributes=_ATTRIBUTES,
    attribute_filter=_attribute,
    url_schemes={"http", "https", "mailto", "tel", "cid", "data"},
    url_relative="deny",
)
