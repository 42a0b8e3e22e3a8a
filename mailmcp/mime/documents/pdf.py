"""Reads PDF through PDFium: text, forms, links and comments, and images of pages with scans or pictures."""

import ctypes
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from mailmcp.mime.documents import looks
from mailmcp.mime.documents.document import (
    DAMAGED,
    ENCRYPTED,
    HIDDEN,
    PAGES_AT_ONCE,
    SCANS_AT_ONCE,
    Document,
    Picture,
)
from mailmcp.mime.documents.images import MAX_EDGE, shrink
from mailmcp.mime.documents.pdf_layout import arrange
from mailmcp.mime.documents.pdf_page import Box, Page
from mailmcp.mime.message.content import Notice

MAX_ANNOTATIONS = 1000  # on one page
_PICTURED = 0.15  # the share of a page that pictures must cover for it to be shown. A logo covers less.
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_XFA = Notice("approximate", "This is an XFA form. What was filled in may be missing here.")
_KINDS = {
    raw.FPDF_ANNOT_LINK: "link",
    raw.FPDF_ANNOT_HIGHLIGHT: "highlight",
    raw.FPDF_ANNOT_FILEATTACHMENT: "attached file",
    raw.FPDF_ANNOT_POPUP: "popup",
    raw.FPDF_ANNOT_TEXT: "comment",
}


@dataclass(frozen=True)
class _Annotation:
    kind: str
    box: Box
    text: str  # a comment, a link's address or a field's value


def read_pdf(data: bytes, first_scan: int | None, portion: int) -> Document:
    """Read one portion of a PDF, which is `PAGES_AT_ONCE` pages."""
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        return ENCRYPTED if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY) else DAMAGED
    warnings = [_XFA] if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL else []
    if pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:
        pdf.init_forms()  # which draws the fields that were saved without their looks
    numbers = range(1, len(pdf) + 1)[portion * PAGES_AT_ONCE :]
    texts, scans = [], []
    for number in numbers[:PAGES_AT_ONCE]:
        try:
            page, notes = _read_page(pdf, number - 1)
        except pdfium.PdfiumError:
            texts.append(f"[Page {number} is damaged]")
            continue
        remark = ""
        if page.unread > _PICTURED:
            scans.append(number)
            remark = ", a scan" if page.unread > 0.6 else ", with pictures"
            remark += ", given as an image" + "; its text is a scanner's reading" * page.recognised
        warnings += [HIDDEN] * page.hid_text
        lines = [f"[Page {number}{remark}]", arrange([word for word, _ in page.words]), *notes]
        texts.append("\n".join(filter(None, lines)))
    shown = [] if first_scan is None else scans[first_scan : first_scan + SCANS_AT_ONCE]
    if shown:  # Reading has changed the pages.
        pdf = pdfium.PdfDocument(data)
        pdf.init_forms()
    pictures = [render_page(pdf[number - 1], number) for number in shown]
    continues = len(numbers) > PAGES_AT_ONCE
    return Document("\n\n".join(texts) + "\n\n" * continues, pictures, len(scans), warnings, continues)


def render_page(page: pdfium.PdfPage, number: int) -> Picture:
    return shrink(page.render(scale=MAX_EDGE / max(page.get_size())).to_pil(), number)


def _read_page(pdf: pdfium.PdfDocument, index: int) -> tuple[Page, list[str]]:
    """What the page shows, and a line for each of its links and comments."""
    with closing(pdf[index]) as source:
        source.set_rotation(0)  # Words have their own angles.
        annotations = _annotations(source)
        if not raw.FPDFPage_GetAnnotCount(source):
            return Page(source), []
        # This makes fields and stamps part of the page, from the next time that it is loaded.
        raw.FPDFPage_Flatten(source, raw.FLAT_NORMALDISPLAY)
    with closing(pdf[index]) as source:
        page = Page(source)
    notes = []
    for each in annotations:
        if each.kind == "tick":
            page.words = [(word, box) for word, box in page.words if not each.box.holds(box)]
            page.add(each.text, each.box)
        elif each.kind == "link":
            if (words := page.text_in(each.box)) != each.text:
                notes.append(f"[{words or 'link'}]({each.text})")
        else:
            words = page.text_in(each.box) if each.kind == "highlight" else ""
            notes.append(looks.mark(f'{each.kind} of "{words}"' if words else each.kind, each.text))
    return page, list(dict.fromkeys(notes))


def _annotations(page: pdfium.PdfPage) -> list[_Annotation]:
    """The ticks, links and comments. They are then hidden, so that none is drawn over a word."""
    found = []
    for at in range(min(raw.FPDFPage_GetAnnotCount(page), MAX_ANNOTATIONS)):
        annotation = raw.FPDFPage_GetAnnot(page, at)
        is_seen = not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN
        kind, text = _meaning(page.pdf, annotation) if is_seen else ("", "")
        if kind not in ("", "popup") and (text or kind == "highlight"):
            raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF())
            (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
            found.append(_Annotation(kind, Box(left, bottom, right, top), text))
        if not is_seen or kind == "tick" or raw.FPDFAnnot_GetSubtype(annotation) in _KINDS:
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(annotation)
    return found


def _meaning(pdf: pdfium.PdfDocument, annotation: Any) -> tuple[str, str]:
    """An annotation's kind and text, or no kind if drawing it says all."""

    def value(key: bytes) -> str:
        return (
            _string(raw.FPDFAnnot_GetStringValue, annotation, key).decode("utf-16-le", "replace").rstrip("\0")
        )

    subtype = raw.FPDFAnnot_GetSubtype(annotation)
    if subtype == raw.FPDF_ANNOT_LINK:
        action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
        address = _string(raw.FPDFAction_GetURIPath, pdf, action) if action else b""
        return "link", "".join(address.decode(errors="replace").rstrip("\0").split())
    if subtype == raw.FPDF_ANNOT_WIDGET:
        kind = raw.FPDFAnnot_GetFormFieldType(pdf.formenv, annotation) if pdf.formenv else None
        is_tick = kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
        if is_tick or (kind in (None, -1) and value(b"AS")):
            # LibreOffice writes a box's value and not its state, which PDFium takes for off.
            return "tick", looks.TICKED if {value(b"AS"), value(b"V")} - {"", "Off"} else looks.UNTICKED
        return "", ""
    if subtype == raw.FPDF_ANNOT_FREETEXT and raw.FPDFAnnot_HasKey(annotation, b"AP"):
        return "", ""
    text, author = value(b"Contents"), value(b"T")
    return _KINDS.get(subtype, "comment"), f"{author}: {text}" if author and text else text


def _string(function: Callable[..., int], *arguments: object) -> bytes:
    """The result of one of PDFium's functions that fill a buffer."""
    buffer = ctypes.create_string_buffer(function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, function.argtypes[-2]), len(buffer))  # type: ignore[attr-defined]
    return buffer.raw
