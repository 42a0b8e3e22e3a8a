"""Which rules of a document's style sheets apply to which element, in a desktop window."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, cached_property, lru_cache
from typing import Any

import tinycss2
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from mailmcp.mime.html import doubts, plain_css
from mailmcp.mime.html.declarations import (
    UNJUDGED,
    WINDOW,
    Declaration,
    declarations,
    pixels,
    read_style,
    tokens_of,
)
from mailmcp.mime.html.tree import FORMATTING, RENAMED, Markup
from mailmcp.mime.html.visibility import Appearance, appearance_of

MAX_CSS = 1_000_000  # characters of style sheets, and as many of different `style` attributes
# Simple selectors times tags. A heavy newsletter has 500 of the one and 3,000 of the other.
MAX_WORK = 5_000_000

_MAX_NESTING = 20  # of rules inside rules
_MAX_SELECTOR = 500
_SHORT_SHEET = 30_000
_STEP = re.compile(
    r"\s*+([>+~]?)\s*+((?:\\[0-9a-fA-F]{1,6} ?|\\.|[^\s>+~(\[\\]++|\([^()]*+\)|\[[^\]]*+\])++)"
)
# Matching these takes more than one look at an element, or they style only a part of it.
_UNSUPPORTED = re.compile(
    r":has|::|:(?:before|after|first-l)|\((?!(?:[\w.#=\"\[\]:-]|, ?)*\)|[\dn +-]*\))", re.I
)
_BRACKETS = re.compile(r"""\\.|\[(?:"[^"]*+"|[^\]"])*+\]|\([^()\[\]]*+\)""")
_PSEUDO = re.compile(r"(?<!\\)::?[\w-]+")
# These style what a person does, or parts that hold none of the mail's text.
_NOT_OF_TEXT = re.compile(
    r":(?:hover|active|focus|visited|-moz-|-ms-)|::(?:selection|marker|placeholder|-webkit-)", re.I
)
_ADDED_BOX = re.compile(":(?:before|after)", re.I)
# Sheets that only bring fonts are the usual ones.
_IMPORT = re.compile(r"""@import\s*+(?:url\()?[\s"']*+([^\s"');]*+)""", re.I)
_FONTS = re.compile(r"(?:https?:)?//(?:fonts\.googleapis\.com|fonts\.bunny\.net|use\.typekit\.net)/")
_FORMATTING_NAME = re.compile(rf"^(?=(?:{'|'.join(FORMATTING)})(?![\w-]))", re.I)
_SIMPLE_SELECTORS = re.compile(r"(?:[.#]?[a-zA-Z_][\w-]*+|[ \n\t,>*])++", re.ASCII)
_ONE_CLASS = re.compile(r"\.[a-zA-Z_][\w-]*", re.ASCII)
_CLASS_NAME = re.compile(r"[^ \t\n\f\r]+")
_WIDTH = re.compile(r"\(\s*+(min|max)-(?:device-)?width\s*+:\s*+([\d.]{1,9})(px|r?em|)\s*+\)")
_ANY_SCREEN = re.compile(r"\s*+(?:(?:only\s++)?(?:screen|all)|\(\))?(?:\s++and\s++\(\))*+\s*+")

_Declared = tuple[Declaration, ...]
_Rule = tuple[str, _Declared, bool]  # a selector, its declarations, and whether its @media holds

_DOUBT = (Declaration(UNJUDGED, "rule"),)


class _Applies(IntEnum):
    NO = 0
    ELSEWHERE = 1  # on some desktop screens
    PERHAPS = 2  # in some mail programs
    YES = 3


@dataclass
class Sheets:
    """What the style sheets say about each element, by its `mem_id`."""

    matcher: "_Matcher"
    applied: dict[int, list[_Declared]] = field(default_factory=dict)  # each rule's, weakest first
    unhiding: list[str] = field(default_factory=list)  # the selectors of rules that show text elsewhere
    complete: bool = True
    covers: bool = False  # any text may be hidden, as under a ::before or ::after
    remote: bool = False  # another sheet would be loaded

    @cached_property
    def responsive(self) -> set[int]:
        """The elements that are shown on another screen, such as a phone's."""
        return {element for each in self.unhiding for element in self.matcher.select(each) or ()}


def read_sheets(markup: Markup) -> Sheets:
    matcher = _Matcher(markup)
    sheets, room = Sheets(matcher), MAX_CSS
    matched: list[tuple[tuple[int, int, int], list[int], _Declared]] = []
    for style in markup.tree.css("style, link[rel*=stylesheet i]"):
        css = style.text()
        addresses = [style.attrs.get("href") or ""] if style.tag == "link" else _IMPORT.findall(css)
        sheets.remote |= any(each and not _FONTS.match(each) for each in addresses)
        sheets.covers |= "@property" in css.lower()  # It gives variables values that we do not know.
        applies = _media_applies(style.attributes.get("media") or "")
        if (style.attributes.get("type") or "text/css").lower() != "text/css":
            applies = min(applies, _Applies.PERHAPS)
        rules, whole = (_short_sheet if len(css) < _SHORT_SHEET else _sheet)(css[:room], applies)
        sheets.complete &= whole and len(css) <= room
        room = max(0, room - len(css))
        for selector, declared, holds in rules:
            if not holds:
                sheets.unhiding.append(selector)
                continue
            if (elements := matcher.select(selector)) is None:
                elements, declared = _unjudged(selector, declared, sheets)
            matcher.work += len(elements) * len(declared)
            if matcher.work > MAX_WORK:
                sheets.complete = False
                break
            if elements:
                matched.append((_specificity(selector), elements, declared))
    for _, elements, declared in sorted(matched, key=lambda rule: rule[0]):
        for element in elements:
            sheets.applied.setdefault(element, []).append(declared)
    return sheets


def _unjudged(selector: str, declared: _Declared, sheets: Sheets) -> tuple[list[int], _Declared]:
    """For a selector that we cannot match, every element that it might mean, if its rule could hide them."""
    bare = _without_brackets(selector)
    styled = appearance_of("div", (), declared, Appearance())
    if styled is None or _NOT_OF_TEXT.search(bare):
        return [], ()
    wider = _PSEUDO.sub("", re.sub(r"(?<![^\s>+~])(?=:|\0)", "*", bare)).replace("\0", "")
    elements = sheets.matcher.select("*" if len(selector) > _MAX_SELECTOR or "(" in wider else wider)
    if _ADDED_BOX.search(bare):
        space = styled.space + (pixels(styled.values.get("height")) or 0)
        sheets.covers |= bool(elements) and (styled.covers or space > doubts.LONG_GAP)
    elif _could_hide(declared):
        return elements or [], _DOUBT
    return [], ()


def _without_brackets(selector: str) -> str:
    """The selector with a NUL in the place of each pair of brackets and their content."""
    selector = selector[:_MAX_SELECTOR]
    for _ in range(4):
        selector = _BRACKETS.sub(lambda found: found[0] if found[0][0] == "\\" else "\0", selector)
    return selector


def _could_hide(declared: _Declared) -> bool:
    """Whether the declarations hide text, or could on some background."""
    if any(re.match("--|background|.*color", each.name) for each in declared):
        return True
    styled = appearance_of("div", (), declared, Appearance())
    return styled is not None and (styled.appearance.hidden or styled.appearance.doubtful or styled.covers)


def _sheet(css: str, applies: _Applies) -> tuple[list[_Rule], bool]:
    """Return the rules that apply on a desktop or unhide text elsewhere, and whether all were read."""
    found: list[_Rule] = []
    room = 10 * len(css)  # nested rules multiply their selectors
    try:
        for selectors, declared, holds in _all_rules(css, applies):
            if (room := room - sum(map(len, selectors))) < 0:
                return found, False
            if holds == _Applies.ELSEWHERE:
                found += [(selector, _DOUBT, True) for selector in selectors if _could_hide(declared)]
                holds = _Applies.NO
            if not (holds or any(each.name == "display" and each.value != "none" for each in declared)):
                continue
            if holds == _Applies.PERHAPS or (holds and len(selectors) > 1 and not _all_valid(selectors)):
                declared = tuple(each._replace(doubtful=True) for each in declared)
            found += [(selector, declared, bool(holds)) for selector in selectors]
    except (OverflowError, RecursionError):
        return found, False
    return found, True


# A sender's mails repeat the same sheet, and parsing it takes as long as all the rest.
_short_sheet = lru_cache(maxsize=128)(_sheet)


def _all_rules(css: str, applies: _Applies) -> Iterator[tuple[list[str], _Declared, _Applies]]:
    plain, rest = plain_css.split_rules(css)
    around = {"": applies}
    for head, selectors, style in plain:
        if head not in around:
            around[head] = min(applies, _at_rule_applies(tinycss2.parse_one_rule(tokens_of(head))))
        if declared := read_style(style):
            yield _own_selectors(selectors), declared, around[head]
    yield from _rules(tinycss2.parse_stylesheet(tokens_of(rest)), [], applies, 0)


def _rules(
    nodes: list[Any], selectors: list[str], applies: _Applies, depth: int
) -> Iterator[tuple[list[str], _Declared, _Applies]]:
    """The selectors and declarations of each rule in a block, and whether the @media around it holds."""
    if depth > _MAX_NESTING:
        raise OverflowError
    if selectors and (declared := tuple(declarations(nodes))):
        yield selectors, declared, applies
    for node in nodes:
        if node.type == "qualified-rule":
            inner, holds = _selectors(node.prelude, selectors), applies
        elif node.type == "at-rule" and node.content:
            inner, holds = selectors, min(applies, _at_rule_applies(node))
        else:
            continue
        yield from _rules(tinycss2.parse_blocks_contents(node.content), inner, holds, depth + 1)


def _own_selectors(written: str) -> list[str]:
    if _SIMPLE_SELECTORS.fullmatch(written):
        return [each.strip() for each in written.split(",")]
    return _selectors(tokens_of(written), [])


def _selectors(prelude: Iterable[Any], parents: list[str]) -> list[str]:
    """A rule's list of selectors. Those of a nested rule are joined to its parents'."""
    groups: list[list[Any]] = [[]]
    for token in prelude:
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(token)
    # tinycss2 writes a comment between tokens that touch, as in ":nth-child(n+2)".
    own = [tinycss2.serialize(group).replace("/**/", "").strip() for group in groups]
    own = [each.encode("utf-8", "replace").decode() for each in own]  # an escape can make a surrogate
    if not parents:
        return own
    if len(own) * len(parents) > 100 or max(map(len, own + parents)) > _MAX_SELECTOR:
        raise OverflowError
    return [(each if "&" in each else f"& {each}").replace("&", outer) for outer in parents for each in own]


def _all_valid(selectors: list[str]) -> bool:
    """Whether a browser would keep the rule. One selector that it does not know voids them all."""
    try:
        _empty_document().css(",".join(selector[:_MAX_SELECTOR] for selector in selectors))
    except SelectolaxError:
        _empty_document.cache_clear()  # It keeps the memory of a query that failed.
        return False
    return True


@cache
def _empty_document() -> LexborHTMLParser:
    return LexborHTMLParser("")


def _at_rule_applies(rule: Any) -> _Applies:
    if rule.lower_at_keyword == "media":
        return _media_applies(tinycss2.serialize(rule.prelude))
    conditional = rule.lower_at_keyword in ("supports", "layer", "container", "scope")
    return _Applies.PERHAPS if conditional else _Applies.NO


def _media_applies(media: str) -> _Applies:
    def applies(query: str) -> _Applies:
        if re.search("print|speech|dark|portrait", query):
            return _Applies.PERHAPS if "not" in query else _Applies.NO
        for kind, number, unit in _WIDTH.findall(query):
            width = int(number.partition(".")[0] or 0) * (16 if "em" in unit else 1)
            if width > WINDOW if kind == "min" else width < WINDOW:
                otherwise = _Applies.ELSEWHERE if kind == "min" else _Applies.NO
                return _Applies.PERHAPS if "not" in query else otherwise
        if re.search("ratio|resolution", query):
            return _Applies.ELSEWHERE
        return _Applies.YES if _ANY_SCREEN.fullmatch(_WIDTH.sub("()", query)) else _Applies.PERHAPS

    return max(applies(query) for query in media.lower().split(","))


@lru_cache(maxsize=1024)
def _steps(selector: str) -> list[tuple[str, str]] | None:
    """Each simple selector with the combinator before it, or None if one is not supported."""
    if ":" in selector and _NOT_OF_TEXT.search(_without_brackets(selector)):
        return []
    return None if _UNSUPPORTED.search(selector) else _STEP.findall(selector)


@lru_cache(maxsize=1024)
def _specificity(selector: str) -> tuple[int, int, int]:
    tags = re.findall(r"(?:^|[\s>+~])\w", selector)
    return selector.count("#"), sum(map(selector.count, ".[:")), len(tags)


class _Matcher:
    """Finds the elements of a selector. The parser matches only its simple parts, so nothing backtracks.

    An element is known here by its place in the order of the document, and lists of places ascend.
    """

    def __init__(self, markup: Markup) -> None:
        self._markup = markup
        self._found: dict[str, list[int]] = {}
        self._by_parent: dict[str, dict[int, list[int]]] = {}
        self._unknown: set[str] = set()
        self.work = 0

    def select(self, selector: str) -> list[int] | None:
        """The `mem_id` of each element that matches, or None if we cannot tell."""
        self.work += 50
        if self.work > MAX_WORK:
            return []
        if len(selector) > _MAX_SELECTOR or (steps := _steps(selector)) is None:
            return None
        reached: list[int] = []
        for combinator, simple in steps:
            places = self._simple(simple)
            if simple in self._unknown:
                return None
            self.work += 10 * len(places)
            if not reached:
                reached = places
            elif combinator == ">":
                reached = self._children(reached, simple)
            elif combinator:
                known = dict.fromkeys(reached, True)
                reached = [place for place in places if self._follows(place, combinator, known)]
            else:
                reached = self._inside(reached, places)
            if not reached or self.work > MAX_WORK:
                return []
        return [self._elements[place].mem_id for place in reached]

    @cached_property
    def _elements(self) -> list[LexborNode]:
        return self._markup.tree.css("*")

    @cached_property
    def _places(self) -> dict[int, int]:
        return {node.mem_id: place for place, node in enumerate(self._elements)}

    @cached_property
    def _classes(self) -> dict[str, dict[str, list[int]]]:
        """The elements of each class, by its name in lower case and then as it is written."""
        found: dict[str, dict[str, list[int]]] = {}
        for node in self._markup.tree.css("[class]"):
            for name in set(_CLASS_NAME.findall(node.attrs.get("class") or "")):
                found.setdefault(name.lower(), {}).setdefault(name, []).append(self._places[node.mem_id])
        return found

    def _simple(self, simple: str) -> list[int]:
        if simple not in self._found:
            tags = self._markup.tags
            lower = simple.lower()
            counts_siblings = lower.count("nth-") + lower.count("of-type")
            self.work += 200 + tags * (1 + len(simple) // 30) + counts_siblings * tags * tags // 50
            self._found[simple] = self._search(simple) if self.work <= MAX_WORK else []
        return self._found[simple]

    def _search(self, simple: str) -> list[int]:
        if _ONE_CLASS.fullmatch(simple):
            spellings = self._classes.get(simple[1:].lower(), {})
            if spellings.keys() <= {simple[1:]}:  # Whether case counts is the parser's to say.
                return spellings.get(simple[1:], [])
        query = _FORMATTING_NAME.sub(RENAMED, simple) if self._markup.rewritten else simple
        try:
            return sorted({self._places[node.mem_id] for node in self._markup.tree.css(query)})
        except SelectolaxError:
            self._unknown.add(simple)  # A browser may know it.
            return []

    def _children(self, parents: Sequence[int], simple: str) -> list[int]:
        if (by_parent := self._by_parent.get(simple)) is None:
            by_parent = self._by_parent[simple] = {}
            for place in self._found[simple]:
                if parent := self._elements[place].parent:
                    by_parent.setdefault(self._places.get(parent.mem_id, -1), []).append(place)
        return sorted(place for parent in parents for place in by_parent.get(parent, ()))

    def _inside(self, ancestors: Sequence[int], places: list[int]) -> list[int]:
        found, end = [], 0
        for start in ancestors:
            if start >= end and self.work <= MAX_WORK:
                end = self._end(start)
                found += places[bisect_left(places, start + 1) : bisect_left(places, end)]
        return found

    def _end(self, place: int) -> int:
        """The place of the first element after this one and all that is in it."""
        node: LexborNode | None = self._elements[place]
        while node is not None:
            self.work += 10
            if (after := node.next) is not None and after.is_element_node:
                return self._places[after.mem_id]
            node = node.parent if after is None else after
        return len(self._elements)

    def _follows(self, place: int, combinator: str, known: dict[int, bool]) -> bool:
        """Whether the sibling before it, or with "~" any earlier one, is among the matches so far."""
        node, passed, answer = self._elements[place], [], False
        while other := node.prev:
            node = other
            self.work += 10
            if not node.is_element_node:
                continue
            place = self._places[node.mem_id]
            if place in known or combinator == "+":
                answer = known.get(place, False)
                break
            passed.append(place)
        known.update(dict.fromkeys(passed, answer))
        return answer
