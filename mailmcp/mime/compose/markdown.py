"""The HTML of the mail we write. It loads nothing from anywhere, and holds no markup of the author's."""

import re
from collections.abc import Sequence
from html import escape
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

_QUOTE = '<blockquote type="cite" style="margin:0 0 0 .8ex;border-left:1px solid #ccc;padding-left:1ex">'


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """A link instead: fetching an image would tell its host whatever the address holds."""
        source = escape(str(tokens[idx].attrs["src"]))
        return f'<a href="{source}">{escape(tokens[idx].content) or source}</a>'

    def table_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return '<table border="1" cellpadding="4" style="border-collapse:collapse">\n'

    def blockquote_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return _QUOTE


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:", "tel:"))


# Without underlined headings, the "-- " before a signature does not turn the line above into a title.
_MARKDOWN = (
    _Markdown("commonmark", {"html": False, "breaks": True, "xhtmlOut": False}, renderer_cls=_Renderer)
    .enable(["table", "strikethrough"])
    .disable("lheading")
)


def to_html(body: str, quoted: str = "") -> str:
    """The body rendered as Markdown, then `quoted` as plain text, its "> " lines in a blockquote."""
    pieces = ["<!DOCTYPE html>\n<html><body>\n", _MARKDOWN.render(body)]
    for is_quote, lines in groupby(quoted.strip("\r\n").splitlines(), key=lambda line: line.startswith(">")):
        text = "<br>\n".join(escape(re.sub(r"^> ?", "", line), quote=False) for line in lines)
        pieces.append(f"{_QUOTE}{text}</blockquote>\n" if is_quote else f"<div>{text}</div>\n")
    return "".join([*pieces, "</body></html>"])
