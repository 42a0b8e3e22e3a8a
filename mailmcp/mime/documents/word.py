"""DOCX as light Markdown, with its numbering, tracked changes, ticks, notes and comments."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from mailmcp.mime.documents import looks, package
from mailmcp.mime.documents.document import Document
from mailmcp.mime.documents.looks import Look
from mailmcp.mime.documents.numbering import Counters, Level
from mailmcp.mime.documents.package import attribute, integer, local

_EXTRAS = ("header", "footer", "footnotes", "endnotes", "comments")
# The second copy of a drawing, settings, and the pronunciation over Japanese text.
_SKIPPED = {"Fallback", "pPr", "rPr", "tcPr", "tblPr", "sdtPr", "rt"}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_CHANGES = {"ins": looks.INSERTED, "moveTo": looks.INSERTED, "del": looks.DELETED, "moveFrom": looks.DELETED}
_NUMBERS = {
    "lowerLetter": "lower-letter",
    "upperLetter": "upper-letter",
    "decimalZero": "decimal-leading-zero",
}
_NUMBERS |= {"lowerRoman": "lower-roman", "upperRoman": "upper-roman"}
_WINGDINGS = {"A8": looks.UNTICKED, "6F": looks.UNTICKED, "71": looks.UNTICKED, "FC": "✓", "FB": "✗"}
_WINGDINGS |= dict.fromkeys(("FE", "FD", "78"), looks.TICKED)
# The parts of an equation that would otherwise run into their neighbours.
_MATHS = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "rad": "√({})"}
_HIGHLIGHTS = {"black": (0, 0, 0), "white": looks.WHITE}
_OFF = ("0", "false", "off")


def read_word(archive: ZipFile, main: str) -> Document:
    return _Reader(archive, main).read()


def _value(element: Element | None, path: str) -> str:
    return attribute(None if element is None else element.find("{*}" + path.replace("/", "/{*}")), "val")


def _shaded(look: Look, properties: Element | None) -> Look:
    shading = None if properties is None else properties.find("{*}shd")
    if attribute(shading, "val") not in ("", "clear", "nil"):  # a pattern
        return replace(look, background=None)
    fill = looks.rgb(attribute(shading, "fill"))
    return replace(look, background=fill) if fill else look


def _with_font(look: Look, properties: Element | None) -> Look:
    """The look after a run's properties, or a style's."""
    changes: dict[str, Any] = {}
    for each in () if properties is None else properties:
        name = local(each.tag)
        if name == "color":
            changes["colour"] = looks.rgb(attribute(each, "val"))
        elif name == "sz":
            changes["points"] = integer(attribute(each, "val"), 22) / 2 or look.points
        elif name in ("vanish", "strike", "dstrike"):
            field = "hidden" if name == "vanish" else "struck"
            changes[field] = changes.get(field) or attribute(each, "val") not in _OFF
        elif name == "vertAlign":
            changes["raised"] = attribute(each, "val") == "superscript"
        elif name == "highlight" and attribute(each, "val") != "none":
            changes["background"] = _HIGHLIGHTS.get(attribute(each, "val"))
        elif name == "shd":
            look = _shaded(look, properties)
    return replace(look, **changes) if changes else look


def _is_hidden(drawing: Element) -> bool:
    if any(each.get("hidden") in ("1", "true") for each in drawing.iterfind("*/{*}docPr")):
        return True
    return any(re.search(r"visibility:\s*hidden", shape.get("style", "")) for shape in drawing)


@dataclass
class _Field:
    instruction: str = ""
    hidden: bool = False  # some of the instruction is
    seen: bool = False  # it shows words or a drawing


class _Reader(package.Walk):
    def __init__(self, archive: ZipFile, main: str) -> None:
        super().__init__(archive)
        self._main, self._related = main, package.relations(archive, main)
        styles = package.part(archive, package.related(self._related, "styles"))
        self._styles = {attribute(style, "styleId"): style for style in styles.iterfind("{*}style")}
        usual = (
            id
            for id, s in self._styles.items()
            if attribute(s, "default") and attribute(s, "type") == "paragraph"
        )
        self._usual_style = next(usual, "")
        self._look = _with_font(Look(), styles.find("{*}docDefaults/{*}rPrDefault/{*}rPr"))
        self._chains: dict[str, list[Element]] = {}
        self._styled: dict[tuple[Look, str], Look] = {}
        numbering = package.part(archive, package.related(self._related, "numbering"))
        self._abstract = {
            attribute(each, "abstractNumId"): each for each in numbering.iterfind("{*}abstractNum")
        }
        self._lists = {attribute(each, "numId"): each for each in numbering.iterfind("{*}num")}
        self._levels: dict[str, tuple[Counters, dict[int, Level], dict[int, int]]] = {}
        self._counters: dict[str, Counters] = defaultdict(Counters)
        self._fields: list[_Field] = []  # the open ones

    def read(self) -> Document:
        body = self.open(self._main)
        if body.find("{*}body") is None:
            raise ValueError("no body")
        look = replace(
            self._look, background=looks.rgb(attribute(body.find("{*}background"), "color")) or looks.WHITE
        )
        pieces = [self.inside(body.iterfind("{*}body"), look)]
        for wanted in _EXTRAS:
            paths = (path for kind, path in self._related.values() if kind == wanted)
            texts = [self.text(self.open(path), look).strip() for path in paths]
            pieces += package.titled(wanted, texts)
        return self.document("\n\n".join(pieces))

    def text(self, element: Element, look: Look) -> str:
        name = local(element.tag)
        if name in _SKIPPED:
            return ""
        match name:
            case "t" | "delText":
                return self._in_field(self.shown(element.text or "", look))
            case "r":
                properties = element.find("{*}rPr")
                if properties is not None:
                    look = _with_font(self._with_style(look, _value(properties, "rStyle")), properties)
                return self.inside(element, look)
            case "p":
                return self._paragraph(element, look)
            case "body" | "hdr" | "ftr":
                # What a floating shape lies behind is known only to a program that lays the page out.
                floating = element.iterfind(".//{*}anchor/{*}wrapNone/..")
                behind = [each.get("behindDoc") in ("1", "true") for each in floating]
                self.doubted |= name == "body" and not all(behind)
                return self.inside(element, replace(look, background=None) if any(behind) else look)
            case "hyperlink":
                return package.link(self.inside(element, look), self.target(element))
            case "tbl":
                styles = self._chain(_value(element, "tblPr/tblStyle"))
                if any(style.find(".//{*}shd") is not None for style in styles):
                    look = replace(look, background=None)
                return f"\n{self.inside(element, _shaded(look, element.find('{*}tblPr')))}\n"
            case "tr":
                skipped = min(integer(_value(element, "trPr/gridBefore")), package.MAX_SPAN)
                return f"|{' |' * skipped}{self.inside(element, look)}\n"
            case "tc":
                text = self.inside(element, _shaded(look, element.find("{*}tcPr")))
                return package.table_cell(text, integer(_value(element, "tcPr/gridSpan"), 1))
            case "drawing" | "pict" | "object":
                look = replace(look, hidden=look.hidden or _is_hidden(element))
                return self._in_field(self.unless_hidden(self._drawing(element, look), look))
            case "txbxContent":
                return f"\n{self.inside(element, replace(self._look, background=None))}"
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return f"[^{name[0]}{attribute(element, 'id')}]"
            case "footnote" | "endnote" | "comment":
                author, text = attribute(element, "author"), self.inside(element, look)
                return text and f"[^{name[0]}{attribute(element, 'id')}]: {author and f'{author}: '}{text}"
            case "fldChar" | "instrText":
                return self._field(element, look)
            case "sym":
                code = attribute(element, "char").upper()[-2:]
                known = _WINGDINGS.get(code) if attribute(element, "font") == "Wingdings" else None
                return self.shown(known or looks.mark("symbol", f"{attribute(element, 'font')} {code}"), look)
            case "naryPr":
                return _value(element, "chr") or "∫"
            case "d":
                return f"({self.inside(element, look)})"
            case "altChunk":
                return f"{looks.mark('embedded document')}\n"
        text = _CHARACTERS.get(name) or self.inside(element, look)
        if name in _CHANGES:
            return self.changed(_CHANGES[name], text)
        return _MATHS[name].format(text) if text and name in _MATHS else text

    def _paragraph(self, paragraph: Element, look: Look) -> str:
        own = paragraph.find("{*}pPr")
        style = _value(own, "pStyle") or self._usual_style
        look = _shaded(self._with_style(look, style), own)
        text = self.inside(paragraph, look).strip()
        chain = self._chain(style)
        if not text and _with_font(look, paragraph.find("{*}pPr/{*}rPr")).hidden:
            return ""  # It takes no number.
        label = self._label([own, *(each.find("{*}pPr") for each in reversed(chain))])
        # A style's id is in the author's language; its name is in English.
        heading = re.fullmatch(r"heading ([1-6])", _value(chain[-1], "name").lower()) if chain else None
        start = ["#" * int(heading[1])] if heading else []
        return " ".join(filter(None, [*start, label, text])) + "\n" if text or label.strip("-") else ""

    def _chain(self, id: str) -> list[Element]:
        """A style, after those that it is based on."""
        if id not in self._chains:
            chain = self._chains[id] = []
            style = self._styles.get(id)
            while style is not None and len(chain) < 20:
                chain.insert(0, style)
                style = self._styles.get(_value(style, "basedOn"))
        return self._chains[id]

    def _with_style(self, look: Look, id: str) -> Look:
        if (key := (look, id)) not in self._styled:
            for style in self._chain(id):
                look = _with_font(_shaded(look, style.find("{*}pPr")), style.find("{*}rPr"))
            self._styled[key] = look
        return self._styled[key]

    def _label(self, properties: list[Element | None]) -> str:
        """A paragraph's number or bullet, given its own properties and then those of its styles."""
        numbered = [found for each in properties if each is not None for found in each.iterfind("{*}numPr")]
        id, depth = (
            next(filter(None, (_value(each, name) for each in numbered)), "") for name in ("numId", "ilvl")
        )
        if id not in self._lists:
            return "-" if numbered and id != "0" else ""
        if id not in self._levels:
            self._levels[id] = self._list(self._lists[id])
        counters, levels, restarts = self._levels[id]
        if (at := integer(depth)) in restarts:
            counters.restart(at, restarts.pop(at))
        return counters.next(levels, at).strip()

    def _list(self, listed: Element) -> tuple[Counters, dict[int, Level], dict[int, int]]:
        """A list's counters, its levels, and the numbers at which it starts them again.

        Lists that share a definition count on from one another.
        """
        id = _value(listed, "abstractNumId")
        if linked := _value(self._abstract.get(id), "numStyleLink"):
            id = next(
                (key for key, each in self._abstract.items() if _value(each, "styleLink") == linked), id
            )
        levels = {}
        for level in [*self._abstract.get(id, listed).iterfind("{*}lvl"), *listed.iterfind("*/{*}lvl")]:
            form = attribute(level.find(".//{*}numFmt"), "val")
            pattern = "-" if form == "bullet" else _value(level, "lvlText")
            pattern = "" if _with_font(Look(), level.find("{*}rPr")).hidden else pattern
            levels[integer(attribute(level, "ilvl"))] = Level(
                re.sub("%[1-9]", "", pattern) if form == "none" else pattern,
                _NUMBERS.get(form, "decimal"),
                integer(_value(level, "start")),
                level.find("{*}isLgl") is not None,
            )
        starts = {attribute(each, "ilvl"): _value(each, "startOverride") for each in listed}
        return self._counters[id], levels, {integer(at): integer(n) for at, n in starts.items() if n}

    def _in_field(self, text: str) -> str:
        """Notes that the innermost open field shows this text."""
        if self._fields and text.strip():
            self._fields[-1].seen = True
        return text

    def _field(self, element: Element, look: Look) -> str:
        """The tick or choice of a form's field, or the address after the words of a link."""
        kind = attribute(element, "fldCharType")
        if kind == "begin":
            self._fields.append(_Field())
        elif self._fields and kind == "end":
            return self._address(self._fields.pop())
        elif self._fields and element.text:
            field = self._fields[-1]
            field.instruction = (field.instruction + element.text)[:3000]
            field.hidden |= look.hidden
        if (box := element.find("{*}ffData/{*}checkBox")) is not None:
            state = next(
                (each for name in ("checked", "default") for each in box.iterfind("{*}" + name)), None
            )
            is_off = state is None or attribute(state, "val") in _OFF
            return self.unless_hidden(looks.UNTICKED if is_off else looks.TICKED, look)
        choices = element.findall("{*}ffData/{*}ddList/{*}listEntry")
        chosen = integer(_value(element, "ffData/ddList/result") or _value(element, "ffData/ddList/default"))
        return self.shown(attribute(choices[chosen], "val"), look) if 0 <= chosen < len(choices) else ""

    def _address(self, field: _Field) -> str:
        """Where a field that has ended leads, if it is a link that a person can see."""
        if field.seen and self._fields:
            self._fields[-1].seen = True
        address = re.match(r'\s*HYPERLINK\s+"([^"]+)"', field.instruction)
        self.hid_text |= bool(address) and field.hidden
        return f" <{address[1]}>" if address and field.seen and not field.hidden else ""

    def _drawing(self, element: Element, look: Look) -> str:
        marks = [self.graphic(data) for data in element.iterfind("*/{*}graphic/{*}graphicData")]
        marks += [each.get("string", "") for each in element.iterfind(".//{*}textpath")]  # a watermark
        if element.find(".//{*}OLEObject") is not None:
            marks.append(looks.mark("embedded document"))
        elif any(element.find(f".//{{*}}{tag}") is not None for tag in ("pic", "imagedata")):
            marks.append(looks.mark("picture"))
        boxes = element.iterfind(".//{*}txbxContent")
        inner = {
            each
            for box in element.iterfind(".//{*}txbxContent")
            for each in box.iterfind(".//{*}txbxContent")
        }
        text = " ".join(filter(None, marks)) + self.inside((box for box in boxes if box not in inner), look)
        return text or (looks.mark("drawing") if local(element.tag) == "drawing" else "")
