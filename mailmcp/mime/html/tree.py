"""HTML to a tree, in time and memory that grow with its length and no faster.

A parser that follows the HTML standard is quadratic in the depth of nesting and in the attributes of one tag,
and it copies every unclosed <b> or <font> into each paragraph that follows. So a document that is large, or
has the makings of such a case, is first rewritten into well-nested tags with few attributes.
"""

import re
from dataclasses import dataclass

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

MAX_TAGS = 150_000
MAX_NESTING = 500
# Marks a formatting element that was renamed, so that the parser does not copy it.
RENAMED = "x-"
FORMATTING = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")

_FEW_TAGS = 4_000
_COPY_BUDGET = 100_000_000  # roughly, in bytes

_S = r"\t\n\f\r "
_VALUE = rf"""[{_S}]*+=[{_S}]*+(?:"[^"]*+"?|'[^']*+'?|[^{_S}>]*+)"""
_ATTRIBUTE = rf"[{_S}/]*+[^{_S}/>][^{_S}/>=]*+(?:{_VALUE})?+"
_CROWDED = re.compile(rf"<[a-zA-Z](?:[^{_S}/><]*+<|[^{_S}/>]*+(?:{_ATTRIBUTE}){{40}})")
_FORMATTING_TAG = re.compile(rf"<(?=({'|'.join(FORMATTING)})(?![^{_S}/>])((?:{_ATTRIBUTE})*+))", re.I)
_ROOT_TAG = re.compile("<(?:html|body)", re.I)
_TOKEN = re.compile(
    r"<!--(?:-?>|.*?(?:--!?>|\Z))"
    rf"|<(?P<raw>script|style|title|iframe|noembed|noframes)(?![^{_S}/>])(?P<its>(?:{_ATTRIBUTE})*+)[^>]*+>?"
    r"(?P<content>.*?)(?:</(?P=raw)[^>]*+>?|\Z)"
    rf"|<(?P<end>/?)(?P<name>[a-z][^{_S}/>]*+)(?P<attributes>(?:{_ATTRIBUTE})*+)[^>]*+>?"
    r"|<[!?/][^>]*+>?|(?P<text><|[^<]++)",
    re.I | re.S | re.A,
)
_PAIR = re.compile(rf"([^{_S}/>][^{_S}/>=]*+)({_VALUE})?+")
_WANTED = re.compile(
    "alt|background|bgcolor|class|color|colspan|dir|height|hidden|href|id|link|media|open|role|rowspan|size"
    "|src|start|style|text|type|width|v?align|border|cellpadding|cellspacing|face|reversed|value"
    "|rel|popover|display|visibility|opacity|font-size"
)
_NAME = re.compile("[a-z][a-z0-9-]*")
_OTHERS = 20
_UNTRACKED = {"html", "head", "form", "frameset", "frame", "meta", "base", "col", "wbr"}
VOID = {"area", "body", "br", "embed", "hr", "image", "img", "input", "link", "param", "source", "track"}
_SELF_ENDING = {"p", "li", "dt", "dd", "td", "th", "tr", "option", "x-a"}
_CONTAINERS = {"table", "ul", "ol", "dl", "blockquote"}


@dataclass(frozen=True)
class Markup:
    tree: LexborHTMLParser
    tags: int
    rewritten: bool
    cut: bool  # it went past a limit, and the rest is missing


def parse(html: str) -> Markup:
    tags, cut = html.count("<"), False
    rewritten = tags > _FEW_TAGS or _could_explode(html, tags)
    if rewritten:
        html, cut = _rewrite(html)
    tree = LexborHTMLParser(html.encode("utf-8", "replace"), options=LexborDocumentOptions.WO_EVENTS)
    return Markup(tree, min(tags, MAX_TAGS), rewritten, cut)


def _could_explode(html: str, tags: int) -> bool:
    """Whether parsing could take quadratic time or memory. Every "<" counts, inside comments too."""
    if _CROWDED.search(html) or len(_ROOT_TAG.findall(html)) > 20:
        return True
    # The parser keeps three equal formatting elements open, and one link.
    distinct = set(_FORMATTING_TAG.findall(html))
    link = max((len(attributes) for name, attributes in distinct if name in "aA"), default=0)
    copied = sum(3 * (300 + 10 * len(attributes)) for name, attributes in distinct if name not in "aA")
    return (copied + 10 * link) * tags > _COPY_BUDGET


def _rewrite(html: str) -> tuple[str, bool]:
    out: list[str] = []
    stack: list[str] = []

    def close(name: str, barriers: set[str]) -> None:
        if name in stack:
            at = len(stack) - 1 - stack[::-1].index(name)
            if barriers.isdisjoint(stack[at + 1 :]):
                out.extend(f"</{inner}>" for inner in reversed(stack[at:]))
                del stack[at:]

    tags = 0
    for token in _TOKEN.finditer(html):
        tags += token[0][0] == "<"
        if tags > MAX_TAGS or len(stack) > MAX_NESTING:
            return "".join(out), True
        if token["text"]:
            out.append("&lt;" if token["text"] == "<" else token["text"])
        elif token["raw"] and token["raw"].lower() == "style":
            # Inside <svg>, a "<" would start a tag. CSS treats "<!--" and "-->" alike.
            css = token["content"].replace("<!--", " -->").replace("<", "?")
            out.append(f"<style{_attributes(token['its'])}>{css}</style>")
        elif token["name"] and (name := token["name"].lower()[:40]) not in _UNTRACKED:
            name = RENAMED + name if name in FORMATTING else name
            if name in VOID:
                out.append("" if token["end"] else f"<{name}{_attributes(token['attributes'])} />")
            elif token["end"]:
                close(name, {"table"})
            else:
                if name in _SELF_ENDING:
                    close(name, {"table"} if name in ("td", "th", "tr") else _CONTAINERS)
                out.append(f"<{name}{_attributes(token['attributes'], _OTHERS)}>")
                stack.append(name)
    return "".join(out), False


def _attributes(source: str, others: int = 0) -> str:
    """The attributes that we read, and some `others` that a selector may ask for."""
    kept: dict[str, str] = {}
    for pair in _PAIR.finditer(source):
        if _WANTED.fullmatch(name := pair[1].lower()) or (len(kept) < others and _NAME.fullmatch(name)):
            value = (pair[2] or "").lstrip("\t\n\f\r ")[1:].lstrip("\t\n\f\r ")
            value = value[1:].removesuffix(value[0]) if value[:1] in ("'", '"') else value
            kept.setdefault(name, value.replace('"', "&quot;").replace("<", "&lt;"))
    return "".join(f' {name}="{value}"' for name, value in kept.items())
