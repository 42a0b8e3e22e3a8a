"""Which rules of a document's style sheets apply to which element, in a desktop window."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from selectolax.lexbor import LexborNode, SelectolaxError

from mailmcp.mime.html.tree import FORMATTING, RENAMED, Markup

WINDOW = 900  # pixels
# Simple selectors times tags. A heavy newsletter has 500 of the one and 3,000 of the other.
MAX_WORK = 5_000_000

Declarations = dict[str, str]  # "!name" holds an important one

_RELEVANT = re.compile(
    r"display|visibility|opacity|color|background(-color|-image)?|font(-size)?|(max-)?(width|height)|position"
    r"|overflow(-[xy])?|left|top|right|margin(-left|-top)?|text-indent|clip(-path)?|transform|scale|filter"
    r"|white-space|content-visibility|(-webkit-)?(text-fill-color|background-clip)|--[\w-]+"
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.S)
_ESCAPE = re.compile(r"\\(?:([0-9a-f]{1,5})\s?|(.))")
_DECLARATION = re.compile(r"(?:[^;(]++|\([^()]*+\)?)++")
_BRACES = re.compile(r"([^{}]*+)([{}]|\Z)")
_STEP = re.compile(r"\s*+([>+~]?)\s*+((?:[^\s>+~(\[]++|\([^()]*+\)|\[[^\]]*+\])++)")
_SELECTOR = re.compile(r"(?:[^,(\[]++|\([^)]*+\)?|\[[^\]]*+\]?)++")
# Matching these takes more than one look at an element, or they style something other than its text.
_UNSUPPORTED = re.compile(
    r":has|::|:(?:hover|active|focus|visited|before|after)|\((?![\w.#=\"\[\]+-]*\))", re.I
)
_FORMATTING_NAME = re.compile(rf"^(?=(?:{'|'.join(FORMATTING)})(?![\w-]))", re.I)


@dataclass
class Sheets:
    """Elements are named by their `mem_id`."""

    applied: dict[int, Declarations] = field(default_factory=dict)
    responsive: set[int] = field(default_factory=set)  # shown on another screen, such as a phone's
    complete: bool = True


def declarations(style: str) -> Declarations:
    """The declarations that bear on whether text can be seen."""
    style = _COMMENT.sub("", style.lower())
    if "\\" in style:
        style = _ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 16)), style)
    found = {}
    for declaration in _DECLARATION.findall(style):
        name, _, value = declaration.partition(":")
        value, important, _ = value.partition("!")
        if _RELEVANT.fullmatch(name := name.strip()) and (value := value.strip()):
            found[important + name] = value[:200]
    return found


def read_sheets(markup: Markup) -> Sheets:
    sheets, matcher = Sheets(), _Matcher(markup)
    matched: list[tuple[tuple[int, int, int], list[int], Declarations]] = []
    for style in markup.tree.css("style"):
        for selectors, body, applies in _rules(style.text(), _applies(style.attributes.get("media") or "")):
            declared = declarations(body)
            reveals = declared.get("!display", declared.get("display", "none")) != "none"
            if not (declared if applies else reveals):
                continue
            for selector in _SELECTOR.findall(selectors):
                elements = matcher.select(selector.strip())
                matcher.work += len(elements) * len(declared)
                if matcher.work > MAX_WORK:
                    sheets.complete = False
                    break
                if applies:
                    matched.append((_specificity(selector), elements, declared))
                else:
                    sheets.responsive.update(elements)
    for _, elements, declared in sorted(matched, key=lambda rule: rule[0]):
        for element in elements:
            sheets.applied.setdefault(element, {}).update(declared)
    return sheets


def _rules(css: str, applies: bool) -> Iterator[tuple[str, str, bool]]:
    """Each rule's selectors and body, and whether the @media around it holds."""
    blocks = [("@", applies)]
    for text, brace in _BRACES.findall(_COMMENT.sub("", css).replace("!--", " ").replace("-->", " ")):
        prelude, applies = blocks[-1]
        if brace == "{":
            prelude = text.rpartition(";")[2].strip("< \t\r\n")
            if prelude[:6].lower() == "@media":
                applies = applies and _applies(prelude[6:])
            elif prelude.startswith("@"):
                applies = applies and prelude.lower().startswith(("@supports", "@layer"))
            blocks.append((prelude, applies))
        elif len(blocks) > 1:
            blocks.pop()
            if not prelude.startswith("@"):
                yield prelude, text, applies


def _applies(media: str) -> bool:
    def holds(query: str) -> bool:
        if re.search("print|speech|dark|portrait|ratio|resolution", query):
            return "not" in query
        widths = re.findall(r"(min|max)-(?:device-)?width\s*+:\s*+(\d{1,9})", query)
        return all(int(px) <= WINDOW if kind == "min" else int(px) >= WINDOW for kind, px in widths)

    return any(holds(query) for query in media.lower().split(","))


def _specificity(selector: str) -> tuple[int, int, int]:
    tags = re.findall(r"(?:^|[\s>+~])\w", selector)
    return selector.count("#"), sum(map(selector.count, ".[:")), len(tags)


class _Matcher:
    """The parser finds each simple selector; joining them here needs none of its backtracking."""

    def __init__(self, markup: Markup) -> None:
        self._markup = markup
        self._found: dict[str, list[LexborNode]] = {}
        self.work = 0

    def select(self, selector: str) -> list[int]:
        self.work += 50
        if self.work > MAX_WORK or len(selector) > 500 or _UNSUPPORTED.search(selector):
            return []
        reached: set[int] | None = None
        for combinator, simple in _STEP.findall(selector):
            nodes = self._simple(simple)
            self.work += 10 * len(nodes)
            if reached is not None:
                known = dict.fromkeys(reached, True)
                nodes = [node for node in nodes if self._follows(node, combinator, known)]
            reached = {node.mem_id for node in nodes}
            if not reached or self.work > MAX_WORK:
                return []
        return list(reached or ())

    def _simple(self, simple: str) -> list[LexborNode]:
        if simple not in self._found:
            tags = self._markup.tags
            counts_siblings = len(re.findall("nth-|of-type", simple, re.I))
            self.work += 200 + tags * (1 + len(simple) // 30) + counts_siblings * tags * tags // 50
            query = _FORMATTING_NAME.sub(RENAMED, simple) if self._markup.rewritten else simple
            try:
                self._found[simple] = self._markup.tree.css(query) if self.work <= MAX_WORK else []
            except SelectolaxError:
                self._found[simple] = []  # a browser skips a selector that it does not know
        return self._found[simple]

    def _follows(self, node: LexborNode, combinator: str, known: dict[int, bool]) -> bool:
        """Whether a parent, ancestor or earlier sibling is among the known. Remembers the way there."""
        passed, answer = [], False
        while other := node.prev if combinator in ("+", "~") else node.parent:
            node = other
            self.work += 10
            if not node.is_element_node:
                continue
            if node.mem_id in known or combinator in (">", "+"):
                answer = known.get(node.mem_id, False)
                break
            passed.append(node.mem_id)
        known.update(dict.fromkeys(passed, answer))
        return answer
