"""Files that are XML in a ZIP archive (DOCX, PPTX, OpenDocument), as light Markdown."""

import io
import posixpath
import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers.expat import errors
from zipfile import ZipFile

from mailmcp.mime.documents.document import ENCRYPTED, HIDDEN, TOO_LARGE, Document
from mailmcp.mime.message.content import Notice

MAX_UNPACKED = 300_000_000  # of the XML; pictures and film in a file are never unpacked
MAX_LISTED = 1000

_ARCHIVE = Notice("archive", "This is a ZIP archive. Its files are listed, but cannot be read here.")
_WORD_EXTRAS = {
    "header": "Header",
    "footer": "Footer",
    "footnotes": "Footnotes",
    "endnotes": "Endnotes",
    "comments": "Comments",
}
# Deleted text, the second copy of a drawing, settings, and the pronunciation over Japanese text.
_SKIPPED = {"del", "moveFrom", "tracked-changes", "Fallback", "pPr", "rPr", "rt", "note-citation"}
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "line-break": "\n", "s": " ", "noBreakHyphen": "-"}


def read_zip(data: bytes, needed: int) -> Document:
    archive = ZipFile(io.BytesIO(data))
    entries, names = archive.infolist(), set(archive.namelist())
    if any(entry.flag_bits & 1 for entry in entries):
        return ENCRYPTED
    if not names & {"[Content_Types].xml", "META-INF/manifest.xml"}:
        return _listing(archive)
    # ZipFile stops at the declared size, so an entry cannot unpack to more by lying.
    unpacked = (e.file_size for e in entries if not re.search(r"/media/|/embeddings/|^Pictures/", e.filename))
    if sum(unpacked) > MAX_UNPACKED:
        return TOO_LARGE
    if "META-INF/manifest.xml" in names:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            return ENCRYPTED
        main = "sheets" if b"spreadsheet" in archive.read("mimetype") else "content.xml"
    else:
        main = next((path for kind, path in _relations(archive, "").values() if kind == "officeDocument"), "")

    if main.startswith(("sheets", "xl/")):
        from mailmcp.mime.documents.spreadsheets import read_sheets

        return read_sheets(data, needed)
    reader = _Reader(archive)
    if main.startswith("word/"):
        text = reader.word(main)
    elif main.startswith("ppt/"):
        text = reader.slides(main)
    elif main == "content.xml":
        text = reader.open_document()
    else:
        return _listing(archive)
    return Document(re.sub(r"\n{3,}", "\n\n", text), warnings=[HIDDEN] if reader.hid_text else [])


def _listing(archive: ZipFile) -> Document:
    lines = [f"{e.filename} ({e.file_size:,} bytes)" for e in archive.infolist() if not e.is_dir()]
    more = [f"and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else []
    return Document("\n".join(lines[:MAX_LISTED] + more), warnings=[_ARCHIVE])


def _relations(archive: ZipFile, path: str) -> dict[str, tuple[str, str]]:
    """What a part refers to, by id: the kind of thing, and its path or URL."""
    folder, name = posixpath.split(path)
    try:
        listed = fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    except KeyError:
        return {}
    relations = {}
    for each in listed:
        target = each.get("Target", "")
        if each.get("TargetMode") != "External":
            target = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
        relations[each.get("Id", "")] = (each.get("Type", "").rpartition("/")[2], target)
    return relations


def _local(name: str) -> str:
    """The name without its namespace, of which each format has several editions."""
    return name.rpartition("}")[2]


def _attribute(element: Element | None, name: str) -> str:
    values = element.attrib.items() if element is not None else ()
    return next((value for key, value in values if key.endswith(f"}}{name}")), "")


class _Reader:
    """Turns the XML of all three formats into text. They agree on paragraphs and tables."""

    def __init__(self, archive: ZipFile) -> None:
        self.hid_text = False
        self._archive = archive
        self._links: dict[str, tuple[str, str]] = {}
        self._hidden_styles: set[str] = set()
        self._headings: dict[str, int] = {}
        self._mixed = False  # OpenDocument has text between its elements, the others only inside <t>
        self._slide = 0

    def word(self, main: str) -> str:
        related = _relations(self._archive, main).values()
        for styles in (path for kind, path in related if kind == "styles"):
            for style in self._open(styles).iterfind("{*}style"):
                # A style's id is in the author's language; its name is in English.
                if level := re.fullmatch(
                    r"heading ([1-6])", _attribute(style.find("{*}name"), "val").lower()
                ):
                    self._headings[_attribute(style, "styleId")] = int(level[1])
                if self._vanishes(style):
                    self._hidden_styles.add(_attribute(style, "styleId"))
        pieces = [self._text(self._open(main))]
        for wanted, title in _WORD_EXTRAS.items():
            texts = [self._text(self._open(path)).strip() for kind, path in related if kind == wanted]
            pieces += [f"[{title}]\n{text}" for text in dict.fromkeys(texts) if text]
        return "\n\n".join(pieces)

    def slides(self, main: str) -> str:
        related = _relations(self._archive, main)
        pieces = []
        for number, listed in enumerate(self._open(main).iterfind("{*}sldIdLst/{*}sldId"), 1):
            slide = self._open(related[_attribute(listed, "id")][1])
            if slide.get("show") in ("0", "false"):
                self.hid_text = True
                continue
            pieces.append(f"[Slide {number}]\n{self._text(slide)}")
            for notes in [path for kind, path in self._links.values() if kind == "notesSlide"]:
                if text := self._text(self._open(notes)).strip():
                    pieces.append(f"Notes: {text}")
        return "\n\n".join(pieces)

    def open_document(self) -> str:
        content = self._open("content.xml")
        self._mixed = True
        for style in content.iterfind("{*}automatic-styles/{*}style"):
            if _attribute(style.find("{*}text-properties"), "display") == "none":
                self._hidden_styles.add(_attribute(style, "name"))
        return self._joined(content.iterfind("{*}body"))

    def _open(self, path: str) -> Element:
        self._links = _relations(self._archive, path)
        try:
            return fromstring(self._archive.read(path))
        except ParseError as error:
            if error.code == errors.codes[errors.XML_ERROR_NO_MEMORY]:
                raise MemoryError from None
            raise

    def _joined(self, elements: Iterable[Element]) -> str:
        return "".join(self._text(element) for element in elements)

    def _inside(self, element: Element) -> str:
        if self._mixed and _local(element.tag) in ("p", "h", "span", "a"):
            return (element.text or "") + "".join(self._text(child) + (child.tail or "") for child in element)
        return self._joined(element)

    def _text(self, element: Element) -> str:
        name = _local(element.tag)
        if name in _SKIPPED or (name == "fld" and element.get("type") == "slidenum"):
            return ""
        if name in ("r", "p", "h", "span", "section") and self._is_hidden(element):
            self.hid_text |= bool("".join(element.itertext()).strip())
            return ""
        match name:
            case "t":
                return element.text or ""
            case "p" | "h":
                text = self._inside(element).strip()
                return f"{self._marker(element)}{text}\n" if text else ""
            case "list-item":
                return f"- {self._inside(element)}"
            case "hyperlink" | "a":
                text = self._inside(element)
                url = _attribute(element, "href") or self._links.get(_attribute(element, "id"), ("", ""))[1]
                return f"[{text}]({url})" if url and url != text and not url.startswith("#") else text
            case "tbl" | "table":
                return f"\n{self._inside(element)}\n"
            case "tr" | "table-row":
                return f"|{self._inside(element)}\n"
            case "tc" | "table-cell" | "covered-table-cell":
                cell = " ".join(self._inside(element).split()).replace("|", "\\|")
                span = _attribute(element.find("{*}tcPr/{*}gridSpan"), "val") or "1"
                repeats = _attribute(element, "number-columns-repeated") or "1"
                return f" {cell} |" * min(int(repeats), 64) + " |" * min(int(span) - 1, 64)
            case "page":
                self._slide += 1
                return f"\n[Slide {self._slide}]\n{self._inside(element)}"
            case "note" | "annotation":
                return f" [{name}: {self._inside(element).strip()}]"
            case "txbxContent" | "text-box":
                return f"\n{self._inside(element)}"
            case "footnoteReference" | "endnoteReference":
                return f"[^{name[0]}{_attribute(element, 'id')}]"
            case "footnote" | "endnote":
                text = self._inside(element)
                return text and f"[^{name[0]}{_attribute(element, 'id')}]: {text}"
            case "comment":
                return f"{_attribute(element, 'author')}: {self._inside(element)}"
        return _CHARACTERS.get(name) or self._inside(element)

    def _marker(self, paragraph: Element) -> str:
        if _local(paragraph.tag) == "h":
            return "#" * min(int(_attribute(paragraph, "outline-level") or 1), 6) + " "
        if level := self._headings.get(_attribute(paragraph.find("{*}pPr/{*}pStyle"), "val")):
            return "#" * level + " "
        return "- " if paragraph.find("{*}pPr/{*}numPr") is not None else ""

    def _is_hidden(self, element: Element) -> bool:
        if self._mixed:
            return (
                _attribute(element, "style-name") in self._hidden_styles
                or _attribute(element, "display") == "none"
            )
        styles = (element.find("{*}rPr/{*}rStyle"), element.find("{*}pPr/{*}pStyle"))
        return self._vanishes(element) or any(
            _attribute(style, "val") in self._hidden_styles for style in styles
        )

    @staticmethod
    def _vanishes(element: Element) -> bool:
        vanish = element.find("{*}rPr/{*}vanish")
        return vanish is not None and _attribute(vanish, "val") not in ("0", "false", "off")
