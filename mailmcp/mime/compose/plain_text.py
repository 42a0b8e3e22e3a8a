"""Shows plain text as HTML, character for character."""

import re
from html import escape
from itertools import groupby

from mailmcp.mime.compose.direction import direction, has_right_to_left

QUOTE_STYLE = "margin:0 0 0 .8ex;border-left:1px solid #ccc;padding-left:1ex"
OPEN_QUOTE = f'<blockquote type="cite" style="{QUOTE_STYLE}">'


def to_html(text: str) -> str:
    """The text with its line breaks, indentation and direction."""
    lines = text.split("\n")
    if not has_right_to_left(text):
        return f"<div>{_lines(lines)}</div>\n"
    usual = direction(text)
    runs = groupby(lines, key=lambda line: direction(line) or usual)
    return "".join(f'<div dir="{way}">{_lines(list(run))}</div>\n' for way, run in runs)


def with_quotes_to_html(text: str) -> str:
    """The text as HTML, with each run of "> " lines in a blockquote."""
    pieces = []
    for is_quote, lines in groupby(text.split("\n"), key=lambda line: line.startswith(">")):
        html = to_html("\n".join(re.sub(r"^> ?", "", line) for line in lines))
        pieces.append(f"{OPEN_QUOTE}{html}</blockquote>\n" if is_quote else html)
    return "".join(pieces)


def _lines(lines: list[str]) -> str:
    html = "<br>\n".join(escape(line.expandtabs(4), quote=False) for line in lines)
    # HTML collapses spaces, and shows no line after a block's last <br>.
    return re.sub(r"(?m)^ | (?= )", "&nbsp;", html) + ("" if lines[-1] else "<br>")
