"""OpenDocument: text and slides as light Markdown, and sheets as CSV."""

import re
from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from mailmcp.mime.documents import looks, package
from mailmcp.mime.documents.document import Document
from mailmcp.mime.documents.looks import Look
from mailmcp.mime.documents.numbering import Counters, Level
from mailmcp.mime.documents.package import attribute, integer, local
from mailmcp.mime.documents.sheets import MAX_COLUMNS, NO_VALUE, Sheets
from mailmcp.mime.html.declarations import pixels

_SKIPPED = {
    "tracked-changes",
    "note-citation",
    "forms",
    "number",
    "ruby-text",
    "title",
    "desc",
    "change-info",
}
_CHARACTERS = {"tab": "\t", "line-break": "\n", "s": " "}
_NUMBERS = {"a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_FRAMED = {"table": "", "text-box": "", "object": "chart or object", "object-ole": "embedded document"}
_FRAMED |= {"image": "picture", "plugin": "film or sound"}
_GROUPS = {"table-header-rows", "table-rows", "table-row-group"}
_GROUPS |= {name.replace("row", "column") for name in _GROUPS}


def read_open_document(archive: ZipFile, needed: int) -> Document:
    return _Reader(archive).read(needed)


def _children(table: Element, name: str) -> Iterator[Element]:
    """A table's rows or columns, out of their groups."""
    for child in table:
        if local(child.tag) == name:
            yield child
        elif local(child.tag) in _GROUPS:
            yield from _children(child, name)


class _Reader(package.Walk):
    def __init__(self, archive: ZipFile) -> None:
        super().__init__(archive)
        self._content, self._shared = (
            package.part(archive, "content.xml"),
            package.part(archive, "styles.xml"),
        )
        self._styles = self._styles_of(self._shared) | self._styles_of(self._content)
        self._styled: dict[tuple[Look, str], Look] = {}
        self._changes = {
            attribute(each, "id"): each for each in self._content.iterfind(".//{*}changed-region")
        }
        self._controls = {attribute(each, "id"): each for each in self._content.iterfind(".//{*}form/*")}
        self._inserting = 0
        self._lists: dict[str, Counters] = {}  # by id, and the latest of each style by its name
        self._list: tuple[Counters, str, int] = Counters(), "", -1  # the open one, with its style and depth
        self._label = ""  # for the next paragraph
        self._outline = Counters()
        self._slide = 0

    @staticmethod
    def _styles_of(root: Element) -> dict[str, Element]:
        groups = [*root.iterfind("{*}styles/*"), *root.iterfind("{*}automatic-styles/*")]
        return {"outline" if local(s.tag) == "outline-style" else attribute(s, "name"): s for s in groups} | {
            "": Element("none")
        }

    def read(self, needed: int) -> Document:
        body = self._content.findall("{*}body/*")[0]
        if local(body.tag) == "spreadsheet":
            return self._workbook(body, needed)
        pages = self._shared.iterfind(".//{*}page-layout-properties")
        painted = any(
            looks.rgb(attribute(each, "background-color")) not in (None, looks.WHITE) for each in pages
        )
        behind = [
            attribute(each, "run-through") == "background"
            for each in self._content.iterfind(".//{*}graphic-properties")
            if attribute(each, "wrap") == "run-through"
        ]
        self.doubted = not all(behind)
        look = Look(background=None if painted or any(behind) else looks.WHITE)
        pieces = [self.inside(body, look)]
        self._styles |= self._styles_of(self._shared)  # Its automatic styles have the names of the content's.
        self._styled.clear()
        for kind in ("header", "footer") if local(body.tag) == "text" else ():
            parts = (
                each
                for each in self._shared.iterfind(".//{*}master-page/*")
                if local(each.tag).startswith(kind)
            )
            texts = (
                self.inside(each, look).strip() for each in parts if attribute(each, "display") != "false"
            )
            pieces += package.titled(kind, texts)
        return self.document("\n\n".join(pieces))

    def text(self, element: Element, look: Look) -> str:
        name = local(element.tag)
        if name in _SKIPPED:
            return ""
        look = self._with_style(look, attribute(element, "style-name"))
        if name.startswith("hidden-") or attribute(element, "display") == "none":
            look = replace(look, hidden=True)
        match name:
            case "p" | "h":
                label, self._label = self._label, ""
                if attribute(element.find("{*}hidden-paragraph"), "is-hidden") == "true":
                    look = replace(look, hidden=True)
                if name == "h":
                    depth = min(max(integer(attribute(element, "outline-level"), 1), 1), 10)
                    if (
                        not label
                        and "outline" in self._styles
                        and attribute(element, "is-list-header") != "true"
                    ):
                        label = self._outline.next(self._levels("outline"), depth - 1).strip()
                    label = f"{'#' * min(depth, 6)} {label}".strip()
                text = self._mixed(element, look).strip()
                return f"{label} {text}\n".lstrip(" ") if text else ""
            case "a":
                return package.link(self._mixed(element, look), attribute(element, "href"))
            case "list":
                return self._items(element, look)
            case "table":
                return f"\n{self.inside(element, look)}\n"
            case "table-row":
                return f"|{self.inside(element, look)}\n"
            case "table-cell" | "covered-table-cell":
                repeats = min(integer(attribute(element, "number-columns-repeated"), 1), package.MAX_SPAN)
                return package.table_cell(self.inside(element, look)) * repeats
            case "page":
                return self._page(element, look)
            case "note":
                return f" {looks.mark('note', self.inside(element, look))}"
            case "annotation":
                author, text = element.findtext("{*}creator"), self.inside(element.iterfind("{*}p"), Look())
                comment = looks.mark("comment", f"{author}: {text}" if author else text)
                return self.unless_hidden(f" {comment}", look)
            case "frame":
                # Its children are one thing in several forms, the best first.
                first = next((child for child in element if local(child.tag) in _FRAMED), element)
                if kind := _FRAMED.get(local(first.tag)):
                    return self.unless_hidden(f"{looks.mark(kind)}\n", look)
                look = look if self._slide and local(first.tag) != "table" else replace(look, background=None)
                return "" if first is element else f"\n{self.text(first, look)}"
            case "control":
                control = self._controls.get(attribute(element, "control"), element)
                is_ticked = (
                    attribute(control, "current-state") == "checked"
                    or attribute(control, "current-selected") == "true"
                )
                tick = (looks.TICKED if is_ticked else looks.UNTICKED) * (
                    local(control.tag) in ("checkbox", "radio")
                )
                words = attribute(control, "label") or attribute(control, "current-value")
                return self.unless_hidden(f"{tick} {words}".strip(), look)
            case "change" | "change-start" | "change-end":
                return self._change(name, self._changes.pop(attribute(element, "change-id"), element), look)
            case "custom-shape" | "rect" | "ellipse" if not self._slide:
                look = replace(look, background=None)
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        return self._mixed(element, look) if ":text:" in element.tag else self.inside(element, look)

    def _mixed(self, element: Element, look: Look) -> str:
        """The text of an element that has text between its children."""
        is_block = local(element.tag) not in ("p", "h", "span", "a")

        def run(text: str | None) -> str:
            if not text or (is_block and text.isspace()):
                return ""
            text = self.shown(text, look)
            return self.changed(looks.INSERTED, text) if self._inserting else text

        return run(element.text) + "".join(self.text(child, look) + run(child.tail) for child in element)

    def _change(self, name: str, region: Element, look: Look) -> str:
        if name == "change":
            return self.changed(
                looks.DELETED, self.inside(region.iterfind("{*}deletion/*"), look).rstrip("\n")
            )
        if name == "change-start":
            self._inserting += region.find("{*}insertion") is not None
        else:
            self._inserting = max(self._inserting - 1, 0)
        return ""

    def _properties(self, name: str) -> dict[str, str]:
        """A style's properties, with those of its parents."""
        found: dict[str, str] = {}
        for _ in range(20):
            if not name or (style := self._styles.get(name)) is None:
                break
            found = {local(key): value for each in style for key, value in each.attrib.items()} | found
            name = attribute(style, "parent-style-name")
        return found

    def _with_style(self, look: Look, name: str) -> Look:
        if not name:
            return look
        if (look, name) not in self._styled:
            get = self._properties(name).get
            size = pixels(get("font-size"), look.points * 4 / 3)
            self._styled[look, name] = Look(
                None if get("use-window-font-color") == "true" else looks.rgb(get("color")) or look.colour,
                looks.rgb(get("background-color")) or look.background,
                size * 3 / 4 if size else look.points,
                look.hidden or get("display") == "none",
                get("text-line-through-style", "solid" if look.struck else "none") != "none",
                bool(re.match("super|[1-9]", get("text-position", "super" * look.raised))),
            )
        return self._styled[look, name]

    def _levels(self, style: str) -> dict[int, Level]:
        levels = {}
        for each in self._styles.get(style, ()):
            depth, form = min(integer(attribute(each, "level"), 1), 10), attribute(each, "num-format")
            first = max(depth - integer(attribute(each, "display-levels"), 1) + 1, 1)
            numbers = ".".join(f"%{at}" for at in range(first, depth + 1)) if form else ""
            pattern = attribute(each, "num-prefix") + numbers + attribute(each, "num-suffix")
            pattern = (
                re.sub("(%[1-9])%", r"\1", attribute(each, "num-list-format"))
                if form and attribute(each, "num-list-format")
                else pattern
            )
            is_bullet = local(each.tag).endswith(("bullet", "image"))
            start = integer(attribute(each, "start-value"), 1)
            levels[depth - 1] = Level("-" if is_bullet else pattern, _NUMBERS.get(form, "decimal"), start)
        return levels

    def _items(self, listed: Element, look: Look) -> str:
        counters, style, depth = outer = self._list
        style = attribute(listed, "style-name") or style
        if depth < 0:
            earlier = (
                style
                if attribute(listed, "continue-numbering") == "true"
                else attribute(listed, "continue-list")
            )
            counters = self._lists.get(earlier or "none") or Counters()
            self._lists[style] = self._lists[attribute(listed, "id")] = counters
        self._list, levels, pieces = (counters, style, depth + 1), self._levels(style), []
        for item in listed:
            if start := attribute(item, "start-value"):
                counters.restart(depth + 1, integer(start))
            if local(item.tag) == "list-item" and len(item) and local(item[0].tag) != "list":
                self._label = counters.next(levels, depth + 1)
            pieces.append(self.inside(item, look))
        self._list = outer
        return "".join(pieces)

    def _page(self, page: Element, look: Look) -> str:
        self._slide += 1
        if self._properties(attribute(page, "style-name")).get("visibility") == "hidden":
            self.hid_text = True
            return ""
        masters = self._shared.iterfind(".//{*}master-page")
        layers = [page, *(m for m in masters if attribute(m, "name") == attribute(page, "master-page-name"))]
        for shape in (each for layer in layers for each in (layer, *layer) if local(each.tag) != "notes"):
            get = self._properties(attribute(shape, "style-name")).get
            is_white = get("fill") == "solid" and looks.rgb(get("fill-color")) == looks.WHITE
            is_picture = len(shape) and local(shape[0].tag) == "image"
            if is_picture or local(shape.tag) == "g" or not (is_white or get("fill", "none") == "none"):
                look = replace(look, background=None)
        return f"\n[Slide {self._slide}]\n{self.inside(page, look)}"

    def _workbook(self, body: Element, needed: int) -> Document:
        out = Sheets(needed)
        for table in body.iterfind("{*}table"):
            if self._properties(attribute(table, "style-name")).get("display") == "false":
                self.hid_text = True
            elif not out.is_full:
                self._rows(table, out)
                out.row({0: self.inside(table.iterfind("{*}shapes"), Look()).strip()})
        return out.document(self.hid_text, self.doubted)

    def _rows(self, table: Element, out: Sheets) -> None:
        columns: list[Element] = []
        for column in _children(table, "table-column"):
            columns += [column] * min(
                integer(attribute(column, "number-columns-repeated"), 1), MAX_COLUMNS - len(columns)
            )
        hidden = {
            at for at, each in enumerate(columns) if attribute(each, "visibility") not in ("", "visible")
        }
        out.start(attribute(table, "name"), hidden)
        look = Look(background=looks.WHITE if table.find("{*}conditional-formats") is None else None)
        for row in _children(table, "table-row"):
            cells: dict[int, str] = {}
            at = 0
            for cell in row:
                repeats = min(integer(attribute(cell, "number-columns-repeated"), 1), MAX_COLUMNS - at)
                if len(cell) or attribute(cell, "formula"):
                    usual = attribute(columns[at], "default-cell-style-name") if at < len(columns) else ""
                    cells |= dict.fromkeys(range(at, at + repeats), self._cell(cell, look, usual))
                at += repeats
            is_hidden = attribute(row, "visibility") not in ("", "visible")
            for _ in range(integer(attribute(row, "number-rows-repeated"), 1)):
                if not out.row(cells, is_hidden) or out.is_full:
                    break
            if out.is_full:
                return

    def _cell(self, cell: Element, look: Look, column_style: str) -> str:
        """A sheet's cell as it was last shown, then the comment or drawings that it carries."""
        own = self._with_style(look, attribute(cell, "style-name") or column_style)
        if local(cell.tag) == "covered-table-cell":
            own = replace(own, hidden=True)
        text = self.inside(cell.iterfind("{*}p"), own).strip()
        if attribute(cell, "formula") and cell.find("{*}p") is None and not attribute(cell, "value-type"):
            text = NO_VALUE
        return (text + self.inside((each for each in cell if local(each.tag) != "p"), look)).strip()
