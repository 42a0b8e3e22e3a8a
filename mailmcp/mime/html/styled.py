"""Walks a document's elements and texts in order, each with its appearance."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from selectolax.lexbor import LexborNode

from mailmcp.mime.html import layout, tree
from mailmcp.mime.html.css import MAX_CSS, read_sheets
from mailmcp.mime.html.declarations import WINDOW, Declaration, Values, pixels, read_style
from mailmcp.mime.html.visibility import COUNTED, STYLED_BY_NAME, Appearance, Styled, appearance_of, counted

_NOT_TEXT = frozenset(
    {"head", "title", "style", "script", "template", "iframe", "noembed", "noframes", "select", "datalist"}
    | {"desc", "defs", "metadata", "audio", "video", "canvas", "rp", "map", "xml", "annotation"}
    | {"progress", "meter", "mphantom"}
)
_STYLING = COUNTED | {"style"}
_HOLDS_CELLS = frozenset({"table", "tbody", "tr"})
_PREVIEW_CLASS = re.compile("pre-?header|preview|sr-only|visually-?hidden", re.I)

PREVIEW, VARIANT = "preview", "variant"  # the excuses for hidden text

OnLeave = Callable[[], object] | None


@dataclass(slots=True)
class Element:
    node: LexborNode
    tag: str
    attributes: Mapping[str, str | None]
    styles: Values  # its own, from the style sheets and its `style` attribute
    appearance: Appearance
    space: float = 0  # its margins and padding, above and below
    is_set_apart: bool = False  # from the text before it, although no space stands between them

    def is_tiny(self) -> bool:
        """Whether it is too small to show anything, as a tracking pixel is."""
        for side in ("width", "height"):
            size = pixels(self.styles.get(side) or self.attributes.get(side), WINDOW)
            if size is not None and size < 8:
                return True
        return False


class StyledDocument:
    def __init__(self, html: str) -> None:
        markup = tree.parse(html)
        self.tree = markup.tree
        self.cut = markup.cut  # it went past a limit, and the rest is missing
        self._sheets = read_sheets(markup)
        self.styles_unread = not self._sheets.complete
        self.covered = self._sheets.covers  # something that was walked over may lie on top of text
        self.remote_sheet = self._sheets.remote
        self._inline: dict[str, Sequence[Declaration]] = {}
        self._alike: dict[object, tuple[Styled | None, Appearance]] = {}
        self._room = MAX_CSS

    def walk(
        self, on_enter: Callable[[Element], OnLeave], on_text: Callable[[str, Appearance], None]
    ) -> None:
        """Calls back for each element and text, hidden or not. `on_enter` says what to call at its end."""
        # No recursion: old mail leaves hundreds of <font> tags open.
        stack: list[tuple[LexborNode, Appearance, Values, bool, OnLeave]] = []
        node, appearance, between_cells = self.tree.root, Appearance(), False
        around: Values = {}
        applied = self._sheets.applied
        while node is not None or stack:
            if node is None:
                node, appearance, around, between_cells, on_leave = stack.pop()
                if on_leave:
                    on_leave()
            elif self._room < 0:
                self.cut = True  # what follows may be hidden by a style that was not read
            elif (text := node.text_content) is not None:
                if not (between_cells and text.isspace()):
                    on_text(text, appearance)
            elif (tag := node.tag or "-")[0] != "-" and tag not in _NOT_TEXT:
                tag = tag.removeprefix(tree.RENAMED) if tag[0] == "x" else tag
                attributes, rules = node.attributes, applied.get(node.mem_id, ()) if applied else ()
                if rules or tag in STYLED_BY_NAME or not _STYLING.isdisjoint(attributes):
                    element = self._element(node, tag, attributes, rules, appearance)
                else:
                    element = Element(node, tag, attributes, {}, appearance)
                if ("display" in element.styles or "display" in around) and stack:
                    element.is_set_apart = layout.is_set_apart(element.styles, around)
                stack.append((node, appearance, around, between_cells, on_enter(element)))
                node, appearance, around = node.first_child, element.appearance, element.styles
                between_cells = tag in _HOLDS_CELLS
                continue
            node = node.next

    def _element(
        self,
        node: LexborNode,
        tag: str,
        attributes: Mapping[str, str | None],
        rules: Sequence[Sequence[Declaration]],
        parent: Appearance,
    ) -> Element:
        # Comparing by identity is quicker. The entry keeps its parent, so that no other gets that id.
        own, style = counted(attributes), attributes.get("style") or ""
        key = (tag, own, style, id(parent), *map(id, rules))
        if (found := self._alike.get(key)) is None:
            if style not in self._inline:
                self._room -= len(style)
                self._inline[style] = read_style(style) if self._room >= 0 else ()
            declared = (*chain(*rules), *self._inline[style])
            found = self._alike[key] = appearance_of(tag, own, declared, parent), parent
        if (styled := found[0]) is None:
            return Element(node, tag, attributes, {}, parent)
        appearance, styles, covers, space = styled
        if covers:
            self.covered = True
        if appearance.hidden and not appearance.excuse:
            names = f"{attributes.get('class')} {attributes.get('id')}"
            if _PREVIEW_CLASS.search(names):
                appearance = appearance._replace(excuse=PREVIEW)
            elif node.mem_id in self._sheets.responsive:
                appearance = appearance._replace(excuse=VARIANT)
        return Element(node, tag, attributes, styles, appearance, space)
