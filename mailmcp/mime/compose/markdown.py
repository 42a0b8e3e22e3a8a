"""Renders Markdown as the text and the HTML of a mail. Both say the words that were typed.

The HTML loads nothing from anywhere, and holds no markup of the author's.
"""

from collections.abc import Sequence
from html import escape

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from markdown_it.utils import EnvType, OptionsDict

from mailmcp.mime.compose import backslashes, markdown_rules, plain_text
from mailmcp.mime.compose.direction import direction, has_right_to_left

_ATTRIBUTES = {
    "table_open": {"border": "1", "cellpadding": "4", "style": "border-collapse:collapse"},
    "blockquote_open": {"type": "cite", "style": plain_text.QUOTE_STYLE},
}
_DIRECTED = ("paragraph_open", "heading_open", "bullet_list_open", "ordered_list_open", "table_open")
_CODE = ("fence", "code_block")


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Write an image as a link: fetching it would tell its host whatever the address holds."""
        token = tokens[idx]
        source = escape(str(token.attrs["src"]))
        return f'<a href="{source}">{escape(token.content) or source}</a>{_title(token)}'

    def link_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        token = tokens[idx]
        if token.markup != "autolink":
            env["link"] = token
        target = escape(str(token.attrs["href"]))
        bracket = "&lt;" if token.markup == "autolink" else ""
        return f'{bracket}<a href="{target}">{target if tokens[idx + 1].type == "link_close" else ""}'

    def link_close(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return "</a>&gt;" if tokens[idx].markup == "autolink" else f"</a>{_title(env['link'])}"

    def fence(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        label, code = (escape(backslashes.as_typed(each)) for each in (tokens[idx].info, tokens[idx].content))
        heading = f'<div style="color:#666">{label}</div>\n' if label.strip() else ""
        return f"{heading}<pre><code>{code}</code></pre>\n"

    code_block = fence

    def list_item_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        token, first = tokens[idx], tokens[idx + 1]
        if token.tag == "li":
            return self.renderToken(tokens, idx, options, env)
        if first.type == "paragraph_open":  # It goes on the marker's line.
            first.hidden = tokens[idx + 3].hidden = True
        return f"<div>{token.info}{token.markup} "


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:", "tel:"))

    def normalizeLink(self, url: str) -> str:
        return super().normalizeLink(backslashes.resolved(url))

    def normalizeLinkText(self, link: str) -> str:
        return link


# Without underlined headings, the "-- " before a signature does not turn the line above into a title.
# Entities and link definitions would read differently in the two parts.
_PARSER = (
    _Parser("commonmark", {"html": False, "breaks": True, "xhtmlOut": False}, renderer_cls=_Renderer)
    .disable(["lheading", "entity", "reference", "escape"])
    .use(markdown_rules.install)
)


def render(source: str) -> tuple[str, str]:
    """Return the text and the HTML. Markdown is meant to be read: the text is its source less escapes."""
    hidden = backslashes.hide(source)
    tokens = _PARSER.parse(hidden)
    if any(token.level >= _PARSER.options["maxNesting"] - 1 for token in tokens):
        return source, plain_text.to_html(source)  # The parser drops what is nested deeper.
    lines = hidden.split("\n")
    usual = direction(source) if has_right_to_left(source) else None
    for token in tokens:
        token.attrs |= _ATTRIBUTES.get(token.type, {})
        start, end = token.map or (0, 0)
        if token.type in _CODE:
            lines[start:end] = map(backslashes.as_typed, lines[start:end])
        elif usual and token.type in _DIRECTED:
            token.attrs["dir"] = direction("\n".join(lines[start:end])) or usual
    _keep_list_markers(SyntaxTreeNode(tokens))
    html = _PARSER.renderer.render(tokens, _PARSER.options, {})
    return backslashes.resolved("\n".join(lines)), backslashes.resolved_in_html(html)


def _keep_list_markers(node: SyntaxTreeNode) -> None:
    """Write a list's markers out as text, unless a mail program would draw the very ones that were typed."""
    items = node.children
    for child in items:
        if child.type != "inline":
            _keep_list_markers(child)
    if node.type not in ("ordered_list", "bullet_list"):
        return
    markers = [item.info + item.markup for item in items]
    counted = markers == [f"{number}." for number in range(1, len(items) + 1)]
    if counted or (node.markup in "-*" and all(item.children for item in items)):
        return
    node.attrs.pop("start", None)
    node.attrs["style"] = "margin:1em 0"
    for each in (node, *items):
        for token in each.nester_tokens or ():
            token.tag = "div"


def _title(link: Token) -> str:
    title = link.attrs.get("title")
    return f" ({escape(str(title))})" if title else ""
