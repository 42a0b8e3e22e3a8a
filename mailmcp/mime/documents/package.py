"""What the zipped XML formats share: their parts, and a walk that writes light Markdown."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers.expat import errors
from zipfile import ZipFile

from mailmcp.mime.documents import looks
from mailmcp.mime.documents.document import DOUBTFUL, HIDDEN, TRACKED, Document
from mailmcp.mime.documents.looks import Look
from mailmcp.mime.message.plain_text import compact

MAX_SPAN = 64  # columns of one cell of a table
Relations = dict[str, tuple[str, str]]


@contextmanager
def parsing() -> Iterator[None]:
    """Raises MemoryError where the XML parser would call its lack of memory a syntax error."""
    try:
        yield
    except ParseError as error:
        if error.code == errors.codes[errors.XML_ERROR_NO_MEMORY]:
            raise MemoryError from None
        raise


def part(archive: ZipFile, path: str) -> Element:
    """The root of a part. It is empty if the archive lacks that part."""
    if path not in archive.NameToInfo:
        return Element("missing")
    with parsing():
        return fromstring(archive.read(path))


def relations(archive: ZipFile, path: str) -> Relations:
    """What a part refers to, by id: the kind of thing, and its path or URL."""
    folder, name = posixpath.split(path)
    found = {}
    for each in part(archive, posixpath.join(folder, "_rels", f"{name}.rels")):
        target = each.get("Target", "")
        if each.get("TargetMode") != "External":
            target = posixpath.normpath(posixpath.join(folder, target.replace("\\", "/"))).lstrip("/")
        found[each.get("Id", "")] = (each.get("Type", "").rpartition("/")[2], target)
    return found


def related(listed: Relations, wanted: str) -> str:
    """The path of the first related part of a kind, or nothing."""
    return next((path for kind, path in listed.values() if kind == wanted), "")


def local(name: str) -> str:
    """The name without its namespace, of which each format has several editions."""
    return name.rpartition("}")[2]


def attribute(element: Element | None, name: str) -> str:
    """The value of an attribute in any namespace, or nothing."""
    values = element.attrib.items() if element is not None else ()
    return next((value for key, value in values if key.endswith(f"}}{name}")), "")


def integer(value: str | None, otherwise: int = 0) -> int:
    return int(value) if value and value.removeprefix("-").isdecimal() and len(value) < 10 else otherwise


def link(text: str, url: str) -> str:
    return f"[{text}]({url})" if text.strip() and url and url != text and not url.startswith("#") else text


def titled(title: str, texts: Iterable[str]) -> list[str]:
    """Each distinct text under a line such as "[Header]"."""
    return [f"[{title.title()}]\n{text}" for text in dict.fromkeys(texts) if text]


def table_cell(text: str, span: int = 1) -> str:
    cell = " ".join(text.split()).replace("|", "\\|")
    return f" {cell} |" + " |" * min(span - 1, MAX_SPAN)


class Walk:
    """Writes a tree as text. A format's reader says what each of its elements gives."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.links: Relations = {}  # of the part that is being read
        self.hid_text = False
        self.doubted = False
        self.tracked = False

    def text(self, element: Element, look: Look) -> str:
        raise NotImplementedError

    def inside(self, elements: Iterable[Element], look: Look) -> str:
        return "".join(self.text(element, look) for element in elements)

    def shown(self, text: str, look: Look) -> str:
        """A run of text, marked if it is crossed out or raised, and dropped if it is unseen."""
        if text.strip() and look.unseen:
            self.hid_text = True
            return "" if look.hidden else " "
        self.doubted |= look.doubtful and bool(text.strip())
        return look.marked(text)

    def unless_hidden(self, text: str, look: Look) -> str:
        """The words of a drawing, control or comment, which has its own font but is hidden with its place."""
        return self.shown(text, look) if look.hidden else text

    def changed(self, form: str, text: str) -> str:
        """Text as a tracked insertion or deletion."""
        self.tracked |= bool(text.strip())
        return form.format(text) if text.strip() else text

    def open(self, path: str) -> Element:
        self.links = relations(self.archive, path)
        return part(self.archive, path)

    def target(self, element: Element | None, name: str = "id") -> str:
        """The path or URL that an element refers to."""
        return self.links.get(attribute(element, name), ("", ""))[1]

    def graphic(self, data: Element) -> str:
        """The mark for a chart or a diagram, with its words, or nothing for another kind of graphic."""
        for kind, tag, name in (("chart", "{*}chart", "id"), ("diagram", "{*}relIds", "dm")):
            if (reference := data.find(tag)) is not None:
                paragraphs = part(self.archive, self.target(reference, name)).iterfind(".//{*}p")
                words = ("".join(t.text or "" for t in each.iterfind(".//{*}t")) for each in paragraphs)
                return looks.mark(kind, "; ".join(filter(None, words)))
        return ""

    def document(self, text: str) -> Document:
        warnings = [HIDDEN] * self.hid_text + [DOUBTFUL] * self.doubted + [TRACKED] * self.tracked
        return Document(compact(looks.joined(text)), warnings=warnings)
