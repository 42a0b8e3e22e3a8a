"""PDF, through PDFium: text where a page has it, and a picture of the page where it has none."""

from contextlib import closing

import pypdfium2 as pdfium
from pypdfium2 import raw

from mailmcp.mime.documents.document import DAMAGED, ENCRYPTED, SCANS_AT_ONCE, Document, Picture

# Scanners stamp a page number or their own name on a page that is otherwise a picture.
_STAMP_LENGTH = 80


def read_pdf(data: bytes, first_scan: int | None, needed: int) -> Document:
    """The pages, up to the first one past `needed` characters."""
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        return ENCRYPTED if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY) else DAMAGED
    pages, scans, length = [], [], 0
    for number in range(1, len(pdf) + 1):
        try:
            text, scanned = _read_page(pdf, number - 1)
            remark = ", a scan, given as an image" if scanned else ""
        except pdfium.PdfiumError:
            text, scanned, remark = "", False, " is damaged"
        scans += [number] if scanned else []
        pages.append(f"[Page {number}{remark}]\n{text}".strip())
        length += len(pages[-1])
        if length > needed:
            break
    shown = [] if first_scan is None else scans[first_scan : first_scan + SCANS_AT_ONCE]
    pictures = [render_page(pdf[number - 1], number) for number in shown]
    return Document("\n\n".join(pages), pictures, len(scans))


def _read_page(pdf: pdfium.PdfDocument, index: int) -> tuple[str, bool]:
    """The page's text, and whether what it shows is a picture instead."""
    with closing(pdf[index]) as page:
        if not raw.FPDFPage_GetAnnotCount(page):
            return _contents(page)
        # This makes what was typed into a form part of the page, from the next time that it is loaded.
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(pdf[index]) as page:
        return _contents(page)


def _contents(page: pdfium.PdfPage) -> tuple[str, bool]:
    # Only text within the page's edges. PDFium marks a hyphen that ends a line with a control character.
    text = page.get_textpage().get_text_bounded().replace("\x02", "-").strip()
    if len(text) > _STAMP_LENGTH:
        return text, False
    drawn = [raw.FPDF_PAGEOBJ_IMAGE] if text else [raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]
    return text, any(True for _ in page.get_objects(filter=drawn))


def render_page(page: pdfium.PdfPage, number: int) -> Picture:
    from mailmcp.mime.documents.images import MAX_EDGE, shrink

    return shrink(page.render(scale=MAX_EDGE / max(page.get_size())).to_pil(), number)
