"""Writes a workbook as CSV, with each cell as its number format shows it."""

import csv
import io
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache

from xlfmt import format_value

from mailmcp.mime.documents import looks
from mailmcp.mime.documents.document import DOUBTFUL, HIDDEN, Document

MAX_COLUMNS = 16_384
NO_VALUE = looks.mark("formula with no value")
# Excel's own formats, by number. Its short dates follow the reader's country, so they are given as ISO's.
FORMATS = {1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%", 11: "0.00E+00", 12: "# ?/?"}
FORMATS |= {13: "# ??/??", 15: "d-mmm-yy", 16: "d-mmm", 17: "mmm-yy", 18: "h:mm AM/PM", 19: "h:mm:ss AM/PM"}
FORMATS |= {20: "h:mm", 21: "h:mm:ss", 22: "yyyy-mm-dd hh:mm", 45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0"}
FORMATS |= dict.fromkeys((14, *range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd")
FORMATS |= dict.fromkeys(range(32, 36), "h:mm:ss") | {48: "##0.0E+0"}
FORMATS |= dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0;(#,##0)")
FORMATS |= dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00;(#,##0.00)")


@lru_cache(maxsize=4096)
def formatted(number: float, form: str, from_1904: bool = False) -> str:
    """The number as a cell shows it. Fifteen digits are all that a spreadsheet keeps: 0.1 + 0.2 is 0.3."""
    plain = f"{number:.15g}"
    if form.lower() in ("", "general", "@"):
        return plain
    if 1 <= number < 1e15 and (simple := _simple(form)):
        return simple(plain)
    return _by_library(plain, form, from_1904)


@lru_cache(maxsize=256)
def _simple(form: str) -> Callable[[str], str] | None:
    """A faster way to write numbers from 1 up, if the format only rounds and groups them, as most do."""
    found = re.fullmatch(
        r"([^\d{}]*)1(,?)234,?56[78](?:\.(\d{1,9}))?([^\d{}]*)", _by_library("1234567.8", form)
    )
    if not found or re.search("[<>=]", form):
        return None
    step, template = Decimal(10) ** -len(found[3] or ""), f"{found[1]}{{:{found[2]}f}}{found[4]}"

    def write(number: str) -> str:
        return template.format(Decimal(number).quantize(step, ROUND_HALF_UP))

    return write if all(write(each) == _by_library(each, form) for each in ("1", "1.23456789")) else None


def _by_library(plain: str, form: str, from_1904: bool = False) -> str:
    try:
        text = " ".join(format_value(float(plain), form[:255], date1904=from_1904).split())
    except (ValueError, ArithmeticError):
        return plain
    return plain if text.startswith("##") else text


class Sheets:
    def __init__(self, needed: int) -> None:
        self._needed = needed
        self._out = io.StringIO()
        self._rows = csv.writer(self._out, lineterminator="\n")
        self._hidden: list[int] = []
        self._hid_text = False
        self._doubted = False

    @property
    def is_full(self) -> bool:
        return self._out.tell() > self._needed

    def start(self, name: str, hidden_columns: set[int]) -> None:
        self._out.write(f"\n## {name}\n")
        self._hidden = sorted(hidden_columns)

    def shown(self, text: str, look: looks.Look) -> str:
        """A cell's text, marked if it is crossed out or raised, and dropped if it is unseen."""
        self._hid_text |= look.unseen and bool(text.strip())
        self._doubted |= look.doubtful and bool(text.strip())
        return "" if look.unseen else look.marked(text)

    def row(self, cells: Mapping[int, str], hidden: bool = False) -> bool:
        """Writes the cells of a row by their columns, and returns whether any shows."""
        line: list[str] = []
        for column, text in sorted(cells.items()):
            before = bisect_left(self._hidden, column)
            if hidden or self._hidden[before : before + 1] == [column]:
                self._hid_text |= bool(text)
            elif text and column < MAX_COLUMNS:
                line += [""] * (column - before - len(line))
                line.append(looks.joined(text))
        if line:
            self._rows.writerow(line)
        return bool(line)

    def document(self, hid_text: bool, doubted: bool = False) -> Document:
        warnings = [HIDDEN] * (hid_text or self._hid_text) + [DOUBTFUL] * (doubted or self._doubted)
        return Document(self._out.getvalue(), warnings=warnings)
