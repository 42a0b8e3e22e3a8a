"""Spreadsheets (XLSX, XLSB, XLS, ODS): each sheet's values as CSV."""

import csv
import io

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from mailmcp.mime.documents.document import ENCRYPTED, TOO_LARGE, Document
from mailmcp.mime.message.content import Notice

_HIDDEN_SHEETS = Notice("hidden_text", "The workbook has hidden sheets, which were left out.")


def read_sheets(data: bytes, needed: int) -> Document:
    """The visible sheets, up to the first row past `needed` characters."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        return ENCRYPTED
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    out = io.StringIO()
    rows = csv.writer(out, lineterminator="\n")
    for name in shown:
        if out.tell() > needed:
            break
        out.write(f"\n## {name}\n")
        try:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        except CalamineError as error:
            if "limit exceeded" in str(error):  # it holds every cell between the first and the last
                return TOO_LARGE
            raise
        for row in sheet.iter_rows() if sheet.height else ():
            cells = [_shown(value) for value in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.writerow(cells)
            if out.tell() > needed:
                break
    return Document(out.getvalue(), warnings=[_HIDDEN_SHEETS] if len(shown) < len(sheets) else [])


def _shown(value: object) -> str:
    # Whole numbers arrive as floats. Fifteen digits are what a spreadsheet shows: 0.1 + 0.2 is 0.3.
    return f"{value:.15g}" if isinstance(value, float) else str(value)
