"""Renders a PDF or a picture as a new image, so that the owner's browser never opens the file itself.

The libraries are imported late: a replica only names these functions, and a parser process runs them.
"""

from mailmcp.errors import Invalid
from mailmcp.mime.documents.document import Picture, is_pdf
from mailmcp.mime.message.content import File

_UNREADABLE = "This file cannot be shown here: it is damaged, too large or locked. Download it instead."


def count_pages(file: File) -> int:
    import pypdfium2 as pdfium

    from mailmcp.mime.documents.images import read_image

    try:
        return len(pdfium.PdfDocument(file.data)) if is_pdf(file) else read_image(file.data, 0).scans or 1
    except (pdfium.PdfiumError, OSError, ValueError):
        raise Invalid(_UNREADABLE) from None


def draw_page(file: File, number: int) -> Picture:
    """A page as a picture. The first is number 1."""
    import pypdfium2 as pdfium

    from mailmcp.mime.documents.images import read_image
    from mailmcp.mime.documents.pdf import render_page

    try:
        if not is_pdf(file):
            return read_image(file.data, number - 1).pictures[0]
        document = pdfium.PdfDocument(file.data)
        document.init_forms()
        return render_page(document[number - 1], number)
    except (pdfium.PdfiumError, OSError, ValueError, IndexError):
        raise Invalid(_UNREADABLE) from None
