"""Lines of text, lists and tables, written as the elements of a document open and close."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_INDENT = 20  # levels of quotes, and of lists
MAX_COLUMNS = 100

_CELL_LINES = 4
_CELL_LENGTH = 400
_SPACES = re.compile("[ \t\r\n]+")


@dataclass(slots=True)
class Line:
    text: str
    quotes: int
    gap: bool  # a blank line comes first


class Position(NamedTuple):
    line: int
    pieces: list[str]
    piece: int


@dataclass(slots=True)
class _Cell:
    start: int  # in the writer's lines
    span: int
    column: int
    end: int = 0


@dataclass(slots=True)
class _Table:
    start: int
    layout: bool
    headed: bool = False
    rows: list[list[_Cell]] = field(default_factory=list)
    taken: dict[int, int] = field(default_factory=dict)  # the last row that a tall cell covers, by column


class Writer:
    def __init__(self, plain: bool) -> None:
        self._plain = plain  # for people: no Markdown
        self.lines: list[Line] = []
        self.pieces: list[str] = []  # of the line being written
        self.marker = ""  # a bullet or the #s of a heading, for the next line that has text
        self.quotes = 0
        self._gap = False
        self._tables: list[_Table] = []

    def end_line(self, gap: bool = False) -> bool:
        """Ends the line, and returns whether it had any text."""
        if not self.pieces:
            self._gap |= gap
            return False
        text = "".join(self.pieces)
        self.pieces = []
        if not text or text.isspace():
            self._gap |= gap
            return False
        if self._plain:  # No-break spaces indent it, so they do not collapse.
            text = _SPACES.sub(" ", text).lstrip(" ").rstrip().replace("\xa0", " ")
        else:
            text = " ".join(text.split())
        self._add(self.marker + text)
        self.marker = ""
        self._gap = gap
        return True

    def line_break(self) -> None:
        if not self.end_line():
            self._gap = True

    def verbatim(self, text: str) -> None:
        """Writes text whose line breaks and indentation are meant."""
        first, *others = text.split("\n")
        self.pieces.append(first)
        for line in others:
            if whole := "".join(self.pieces).rstrip():
                self._add(self.marker + whole)
                self.marker = ""
            else:
                self._gap = True
            self.pieces = [line]

    def end_verbatim(self) -> None:
        self.verbatim("\n")

    def position(self) -> Position:
        return Position(len(self.lines), self.pieces, len(self.pieces))

    def take_since(self, position: Position) -> str | None:
        """Removes and returns the text written since then, or None if a line has ended in between."""
        if position.line != len(self.lines):
            return None
        start = position.piece if position.pieces is self.pieces else 0  # an empty line may have ended
        text = "".join(self.pieces[start:])
        del self.pieces[start:]
        return text

    def start_table(self, layout: bool) -> None:
        self.end_line()
        if self._tables:
            self._tables[-1].layout = True
        self._tables.append(_Table(len(self.lines), layout))

    def start_row(self) -> None:
        if self._tables:
            self._tables[-1].rows.append([])

    def start_cell(self, heading: bool, span: int, height: int) -> None:
        self.end_line()
        if not self._tables or not self._tables[-1].rows:
            return
        table = self._tables[-1]
        table.headed |= heading
        row = table.rows[-1]
        column = row[-1].column + row[-1].span if row else 0
        while table.taken.get(column, 0) >= len(table.rows):
            column += 1
        if height > 1 and column < MAX_COLUMNS:
            table.taken |= dict.fromkeys(range(column, column + span), len(table.rows) + height - 1)
        row.append(_Cell(len(self.lines), span, column))

    def end_cell(self) -> None:
        self.end_line()
        if self._tables and self._tables[-1].rows and self._tables[-1].rows[-1]:
            self._tables[-1].rows[-1][-1].end = len(self.lines)

    def end_row(self) -> None:
        """Ends a row. In a layout table, its short cells are joined on one line, as "Total | 5.00"."""
        if not self._tables or not self._tables[-1].layout or not self._tables[-1].rows:
            return
        if len(row := self._tables[-1].rows.pop()) > 1:
            self._join(row)

    def end_table(self) -> None:
        self.end_line()
        table = self._tables.pop()
        if table.layout:
            return
        rows = [row for row in table.rows if any(cell.end > cell.start for cell in row)]
        if not self._holds_data(table, rows):
            self._flatten(table, rows)
            return
        grid = [{cell.column: self._cell_text(cell) for cell in row} for row in rows]
        used = sorted({column for texts in grid for column, text in texts.items() if text})
        inside = {at for row in rows for cell in row for at in range(cell.start, cell.end)}
        captions = [self.lines[at] for at in range(table.start, len(self.lines)) if at not in inside]
        self.lines[table.start :] = captions
        self._gap = True
        for number, texts in enumerate(grid):
            cells = [texts.get(column, "") for column in used]
            self._add(" | ".join(cells).rstrip() if self._plain else f"|{'|'.join(cells)}|")
            if number == 0 and not self._plain:
                self._add("|" + "-|" * len(used))
        self._gap = True

    def text(self) -> str:
        self.end_line()
        out: list[str] = []
        quotes = 0
        for line in self.lines:
            if line.gap and out:
                out.append(">" * min(quotes, line.quotes))
            quotes = line.quotes
            out.append(f"{'>' * quotes} {line.text}" if quotes else line.text)
        return "\n".join(out)

    def _add(self, text: str) -> None:
        self.lines.append(Line(text, min(self.quotes, MAX_INDENT), self._gap))
        self._gap = False

    def _holds_data(self, table: _Table, rows: list[list[_Cell]]) -> bool:
        full = sum(sum(cell.end > cell.start for cell in row) > 1 for row in rows)
        if len(rows) < 2 or max(row[-1].column + row[-1].span for row in rows) > MAX_COLUMNS:
            return False
        if any(line.quotes != min(self.quotes, MAX_INDENT) for line in self.lines[table.start :]):
            return False
        if table.headed:
            return full > 0
        return 2 * full > len(rows) and all(self._is_short(cell, _CELL_LINES) for row in rows for cell in row)

    def _is_short(self, cell: _Cell, lines: int) -> bool:
        if cell.end - cell.start > lines:
            return False
        return sum(len(line.text) for line in self.lines[cell.start : cell.end]) <= _CELL_LENGTH

    def _cell_text(self, cell: _Cell) -> str:
        text = " ".join(line.text for line in self.lines[cell.start : cell.end])
        return text if self._plain else text.replace("|", "\\|")

    def _flatten(self, table: _Table, rows: list[list[_Cell]]) -> None:
        """Joins rows from the last one back, so that the positions of the earlier ones stay true."""
        done: list[Line] = []
        for row in reversed(rows):
            end = max(cell.end for cell in row)
            done += reversed(self.lines[end:])
            del self.lines[end:]
            self._join(row)
        self.lines += reversed(done)

    def _join(self, row: list[_Cell]) -> None:
        cells = [cell for cell in row if cell.end > cell.start]
        if len(cells) > 1 and all(self._is_short(cell, 1) for cell in cells):
            first, *others = self.lines[cells[0].start :]
            bullet = len(first.text) == 1 and not first.text.isalnum() and len(others) == 1
            first.text = (" " if bullet else " | ").join([first.text, *(line.text for line in others)])
            del self.lines[cells[0].start + 1 :]
