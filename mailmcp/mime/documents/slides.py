"""PPTX as text, slide by slide, with the speaker's notes and comments."""

from dataclasses import replace
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from mailmcp.mime.documents import looks, package
from mailmcp.mime.documents.document import Document
from mailmcp.mime.documents.looks import Look
from mailmcp.mime.documents.numbering import Counters, Level
from mailmcp.mime.documents.package import integer, local

_NUMBERS = {
    "alphaLc": "lower-letter",
    "alphaUc": "upper-letter",
    "romanLc": "lower-roman",
    "romanUc": "upper-roman",
}
_PAINTED = (".//{*}blipFill", ".//{*}gradFill", ".//{*}spPr/{*}solidFill", ".//{*}fillRef")
_FILLS = ("{*}blipFill", "{*}spPr/{*}solidFill", "{*}spPr/{*}gradFill", "{*}style/{*}fillRef")
_MOST_SHAPES = 500


def read_slides(archive: ZipFile, main: str) -> Document:
    reader = Drawings(archive)
    listed = [reader.target(each) for each in reader.open(main).iterfind("{*}sldIdLst/{*}sldId")]
    return reader.document("\n\n".join(reader.slide(path, number) for number, path in enumerate(listed, 1)))


def _covers_text(slide: Element) -> bool:
    """Whether a filled shape or a picture lies on the middle of an earlier text box."""
    middles: list[tuple[int, int]] = []
    for shape in slide.findall("{*}cSld/{*}spTree/*")[:_MOST_SHAPES]:
        corner, size = (shape.find(f"{{*}}spPr/{{*}}xfrm/{{*}}{tag}") for tag in ("off", "ext"))
        if corner is None or size is None:
            continue
        left, top = integer(corner.get("x")), integer(corner.get("y"))
        right, bottom = left + integer(size.get("cx")), top + integer(size.get("cy"))
        is_filled = shape.find("{*}spPr/{*}noFill") is None and any(
            shape.find(each) is not None for each in _FILLS
        )
        if is_filled and any(left < x < right and top < y < bottom for x, y in middles):
            return True
        if shape.findtext(".//{*}t"):
            middles.append(((left + right) // 2, (top + bottom) // 2))
    return False


class Drawings(package.Walk):
    """Reads DrawingML: the shapes on a slide, or over a sheet."""

    def __init__(self, archive: ZipFile) -> None:
        super().__init__(archive)
        self._theme: dict[str, looks.Colour | None] = {}
        self._counters = Counters()
        self._shared: dict[str, Element] = {}

    def slide(self, path: str, number: int) -> str:
        slide = self.open(path)
        if slide.get("show") in ("0", "false"):
            self.hid_text = True
            return ""
        self.doubted |= _covers_text(slide)
        pieces = [f"[Slide {number}]\n{self.text(slide, Look(background=self._background(slide)))}"]
        for kind, other in list(self.links.values()):
            if kind == "notesSlide" and (text := self.text(self.open(other), Look(background=None)).strip()):
                pieces.append(f"Notes: {text}")
            elif kind == "comments":
                pieces += [looks.mark("comment", " ".join(each.itertext())) for each in self.open(other)]
        return "\n\n".join(pieces)

    def text(self, element: Element, look: Look) -> str:
        name = local(element.tag)
        if name == "Fallback" or (name == "fld" and element.get("type") == "slidenum"):
            return ""
        if (about := element.find("*/{*}cNvPr")) is not None and about.get("hidden") in ("1", "true"):
            look = replace(look, hidden=True)
        match name:
            case "r" | "fld":
                return self._run(element, look)
            case "br":
                return "\n"
            case "p":
                text = self.inside(element, look).strip()
                return f"{self._label(element)}{text}\n" if text else ""
            case "sp" if (fill := element.find("{*}spPr/{*}solidFill")) is not None:
                look = replace(look, background=self._colour(fill))
            case "txBody":
                self._counters = Counters()
            case "tbl":
                return f"\n{self.inside(element, replace(look, background=None))}\n"
            case "tr":
                return f"|{self.inside(element, look)}\n"
            case "tc":
                return package.table_cell(self.inside(element, look))
            case "pic":
                return "" if look.hidden else f"{looks.mark('picture')}\n"
            case "graphicData" if mark := self.graphic(element):
                return f"{self.shown(mark, look)}\n"
        return self.inside(element, look)

    def _run(self, run: Element, look: Look) -> str:
        text, font = run.findtext("{*}t") or "", run.find("{*}rPr")
        if font is None:
            return self.shown(text, look)
        look = replace(
            look,
            colour=self._colour(font.find("{*}solidFill")),
            background=look.background if font.find("{*}highlight") is None else None,
            points=integer(font.get("sz"), 1800) / 100,
            struck=font.get("strike", "noStrike") != "noStrike",
            raised=integer(font.get("baseline")) > 0,
        )
        return package.link(self.shown(text, look), self.target(font.find("{*}hlinkClick")))

    def _label(self, paragraph: Element) -> str:
        properties, numbered = paragraph.find("{*}pPr"), paragraph.find("{*}pPr/{*}buAutoNum")
        depth = min(integer(None if properties is None else properties.get("lvl")), 8)
        if numbered is None:
            self._counters = self._counters if depth else Counters()
            return ""
        kind = numbered.get("type", "")
        form = "(%{})" if kind.endswith("Both") else "%{})" if kind.endswith("ParenR") else "%{}."
        level = Level(
            form.format(depth + 1), _NUMBERS.get(kind[:7], "decimal"), integer(numbered.get("startAt"), 1)
        )
        return f"{self._counters.next({depth: level}, depth)} "

    def _background(self, slide: Element) -> looks.Colour | None:
        """The slide's one colour, or None if it, its layout or its master has more behind the text."""
        layout = package.related(self.links, "slideLayout")
        master = package.related(package.relations(self.archive, layout), "slideMaster")
        theme = package.related(package.relations(self.archive, master), "theme")
        for path in {layout, master, theme} - self._shared.keys():
            self._shared[path] = package.part(self.archive, path)
        layers = [slide, self._shared[layout], self._shared[master]]
        self._theme = {
            local(each.tag): looks.rgb(colour.get("lastClr") or colour.get("val"))
            for each in self._shared[theme].iterfind(".//{*}clrScheme/*")
            for colour in each
        }
        for names in layers[2].iterfind("{*}clrMap"):
            self._theme |= {name: self._theme.get(stands_for) for name, stands_for in names.attrib.items()}
        if any(layer.find(painted) is not None for layer in layers for painted in _PAINTED):
            return None
        fill = next((fill for layer in layers for fill in layer.iterfind("{*}cSld/{*}bg/*")), None)
        if fill is None:
            return self._theme.get("bg1", looks.WHITE)
        return self._colour(fill if fill.get("idx") == "1001" else fill.find("{*}solidFill"))

    def _colour(self, fill: Element | None) -> looks.Colour | None:
        if fill is None or len(fill) != 1 or len(fill[0]):  # A colour's children would shade it.
            return None
        return self._theme.get(value := fill[0].get("val", "")) or looks.rgb(value)
