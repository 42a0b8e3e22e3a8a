"""XLSX as CSV, with its comments, links and charts in their places. Rows are read only as far as needed."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from mailmcp.mime.documents import looks, package
from mailmcp.mime.documents.document import Document
from mailmcp.mime.documents.looks import Look
from mailmcp.mime.documents.package import integer, local
from mailmcp.mime.documents.sheets import FORMATS, MAX_COLUMNS, NO_VALUE, Sheets, formatted
from mailmcp.mime.documents.slides import Drawings

_TRUE = ("1", "true")
# The colours that every theme and palette has in these places.
_FIXED = {("theme", "0"): looks.WHITE, ("theme", "1"): (0, 0, 0), ("indexed", "9"): looks.WHITE}
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_NUMBER = re.compile(r"\s*[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\s*")
_ROWS_START = re.compile(rb"<(?:\w+:)?sheetData[^>/]*>")
_TICK_BOX = re.compile(rb'ObjectType="(?:Checkbox|Radio|Drop|List)"')

Runs = str | list[tuple[str, Element | None]]  # a text, or its pieces with their own fonts


def read_xlsx(archive: ZipFile, main: str, needed: int) -> Document:
    with package.parsing():
        return _Reader(archive, main, needed).read()


def _colour(element: Element | None) -> looks.Colour | None:
    if element is None or float(element.get("tint") or 0):
        return None
    return looks.rgb(element.get("rgb")) or next(
        (_FIXED[each] for each in element.items() if each in _FIXED), None
    )


def _with_font(look: Look, font: Element | None) -> Look:
    if font is None:
        return look
    values = {local(each.tag): each.get("val", "1") for each in font}
    return replace(
        look,
        colour=_colour(font.find("{*}color")),
        points=float(values.get("sz", 11)),
        struck=values.get("strike") in _TRUE,
        raised=values.get("vertAlign") == "superscript",
    )


def _runs(string: Element) -> Runs:
    if len(string) == 1 and not len(string[0]):
        return string[0].text or ""
    runs = [(run.findtext("{*}t") or "", run.find("{*}rPr")) for run in string.iterfind("{*}r")]
    return [(string.findtext("{*}t") or "", None), *runs]


@lru_cache(maxsize=MAX_COLUMNS)
def _column(letters: str) -> int:
    """The number of a column such as "AB". The first is 0."""
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters.upper()[:3]))) - 1


def _place(reference: str) -> tuple[int, int]:
    """The row and column of a cell such as "B7", or of a range's first. Rows count from 1."""
    found = re.match(r"\$?([A-Z]{1,3})\$?(\d{1,7})", reference)
    return (int(found[2]), _column(found[1])) if found else (1, 0)


def _each(data: bytes, name: str) -> Iterator[Element]:
    """The elements of one name, each parsed only when it is asked for."""
    for _, element in iterparse(io.BytesIO(data)):
        if element.tag.endswith(name):
            yield element
            element.clear()


class _Reader(Drawings):
    def __init__(self, archive: ZipFile, main: str, needed: int) -> None:
        super().__init__(archive)
        self._out = Sheets(needed)
        self._book = self.open(main)
        self._from_1904 = any(each.get("date1904") in _TRUE for each in self._book.iterfind("{*}workbookPr"))
        strings = archive.NameToInfo.get(package.related(self.links, "sharedStrings"))
        self._unread = _each(archive.read(strings), "}si") if strings else iter(())
        self._strings: list[Runs] = []
        styles = package.part(archive, package.related(self.links, "styles"))
        own = {
            integer(each.get("numFmtId")): each.get("formatCode", "")
            for each in styles.iterfind("{*}numFmts/*")
        }
        formats, fonts = FORMATS | own, dict(enumerate(styles.iterfind("{*}fonts/*")))
        fills = dict(enumerate(styles.findall("{*}fills/*")[1:], 1))  # The first is none, whatever it says.
        self._formats: dict[str | None, tuple[str, Look]] = {}
        for at, style in enumerate(styles.iterfind("{*}cellXfs/*")):
            look = Look(background=self._fill(fills.get(integer(style.get("fillId")))))
            look = _with_font(look, fonts.get(integer(style.get("fontId"))))
            self._formats[str(at)] = formats.get(integer(style.get("numFmtId")), ""), look

    @staticmethod
    def _fill(fill: Element | None) -> looks.Colour | None:
        pattern = (
            "none"
            if fill is None or not len(fill)
            else fill[0].get("patternType", "none" * (not len(fill[0])))
        )
        if fill is not None and pattern == "solid":
            return _colour(fill[0].find("{*}fgColor"))
        return looks.WHITE if pattern == "none" else None

    def read(self) -> Document:
        for sheet, path in [(each, self.target(each)) for each in self._book.iterfind("{*}sheets/{*}sheet")]:
            if sheet.get("state", "visible") != "visible":
                self.hid_text = True
            elif path and not self._out.is_full:
                self._sheet(sheet.get("name", ""), path)
        return self._out.document(self.hid_text, self.doubted)

    def _sheet(self, name: str, path: str) -> None:
        data, self.links = self.archive.read(path), package.relations(self.archive, path)
        # Links and conditional formats come after the rows, so the sheet is first parsed without its rows.
        start, end = _ROWS_START.search(data), data.rfind(b"</", 0, max(data.rfind(b"sheetData>"), 0))
        frame = fromstring(data[: start.end()] + data[end:] if start else data)
        hidden = [
            each
            for each in frame.iterfind("{*}cols/*")
            if each.get("hidden") in _TRUE or each.get("width") == "0"
        ]
        spans = {
            (integer(each.get("min")) - 1, min(integer(each.get("max")), MAX_COLUMNS)) for each in hidden
        }
        self._out.start(name, {column for span in spans for column in range(*span)})
        # A rule or a table's style may paint any cell.
        painted = any(
            frame.find(f".//{{*}}{tag}") is not None for tag in ("conditionalFormatting", "tablePart")
        )
        addresses = {
            _place(each.get("ref", "")): self.target(each) for each in frame.iterfind("{*}hyperlinks/*")
        }
        marks = self._marks()
        waiting = sorted(marks, reverse=True)
        for number, cells, is_hidden in self._rows(data, painted):
            while waiting and waiting[-1] < number:
                self._out.row(marks.pop(waiting.pop(), {}))
            for column, text in cells.items() if addresses else ():
                cells[column] = package.link(text, addresses.get((number, column), ""))
            for column, mark in marks.pop(number, {}).items():
                cells[column] = f"{cells.get(column, '')} {mark}".strip()
            self._out.row(cells, is_hidden)
            if self._out.is_full:
                return
        for number in sorted(marks):
            self._out.row(marks[number])

    def _rows(self, data: bytes, painted: bool) -> Iterator[tuple[int, dict[int, str], bool]]:
        """Each row's number, its cells by column, and whether it is hidden. A row may come in pieces."""
        number, is_hidden = 0, False
        cells: dict[int, str] = {}
        for row in _each(data, "}row"):
            if (following := integer(row.get("r"), number + 1)) != number:
                yield number, cells, is_hidden
                number, cells, is_hidden = following, {}, row.get("hidden") in _TRUE or row.get("ht") == "0"
            column = -1
            for cell in row:
                column = _column(place.rstrip("0123456789")) if (place := cell.get("r")) else column + 1
                if len(cell):
                    cells[column] = self._cell(cell, painted)
        yield number, cells, is_hidden

    def _marks(self) -> dict[int, dict[int, str]]:
        """The sheet's comments, charts, pictures and text boxes, by row and column."""
        marks: dict[int, dict[int, str]] = defaultdict(dict)

        def add(row: int, column: int, text: str) -> None:
            marks[row][column] = " ".join(f"{marks[row].get(column, '')} {text}".split())

        for kind, path in list(self.links.values()):
            if kind == "comments":
                for each in self.open(path).iterfind("{*}commentList/*"):
                    text = "".join(t.text or "" for t in each.iterfind(".//{*}t"))
                    add(*_place(each.get("ref", "")), looks.mark("comment", text))
            elif kind == "drawing":
                for anchor in self.open(path):
                    row, column = (
                        integer(anchor.findtext(f".//{{*}}from/{{*}}{tag}")) for tag in ("row", "col")
                    )
                    add(row + 1, column, self.text(anchor, Look(background=None)))
            elif (
                kind == "vmlDrawing"
                and path in self.archive.NameToInfo
                and _TICK_BOX.search(self.archive.read(path))
            ):
                add(0, 0, looks.mark("tick boxes or lists, which cannot be read"))
        return marks

    def _cell(self, cell: Element, painted: bool) -> str:
        form, look = self._formats.get(cell.get("s", "0")) or ("", Look())
        if painted and look.colour:
            look = replace(look, background=None)
        kind, parts = cell.get("t", "n"), {local(each.tag): each for each in cell}
        value = parts["v"].text or "" if "v" in parts else ""
        runs: Runs = value
        if "is" in parts:
            runs = _runs(parts["is"])
        elif not value:
            return NO_VALUE if "f" in parts and kind != "str" else ""
        elif kind == "s":
            while len(self._strings) <= int(value) and (string := next(self._unread, None)) is not None:
                self._strings.append(_runs(string))
            runs = self._strings[int(value)]
        elif kind == "b":
            runs = "TRUE" if value in _TRUE else "FALSE"
        elif kind == "e" and cell.get("vm"):
            return looks.mark("picture or linked data")
        elif kind == "n" and _NUMBER.fullmatch(value):
            runs = formatted(float(value), form, self._from_1904)
        if form == ";;;":  # the format that shows nothing
            runs, look = runs or value, replace(look, hidden=True)
        if isinstance(runs, str):
            text = self._out.shown(runs, look)
        else:
            text = "".join(self._out.shown(piece, _with_font(look, font)) for piece, font in runs)
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text
