"""Parsing rules that are stricter than CommonMark's, where it would take ordinary text for markup."""

import re
import unicodedata

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, heading
from markdown_it.rules_block.table import getLine, table
from markdown_it.rules_inline import StateInline, emphasis, strikethrough
from markdown_it.token import Token

_END_OF_WORD = re.compile(r"(?:[^\w\s]|_){0,12}(?:\s|$)|[—–'’]|\]\(")
_JOINERS = "-/:"
_ENCLOSING = ("()", "[]", "{}", '""', "''", "“”", "‘’", "«»", "„“")
_COMPARISON = re.compile(r">=|>[$€£]?\d")


def install(parser: MarkdownIt) -> None:
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.inline.ruler.before("backticks", "apostrophes", _apostrophe)
    parser.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})
    interrupts = ["paragraph", "reference", "blockquote"]
    parser.block.ruler.at("heading", _heading, {"alt": interrupts})
    parser.block.ruler.at("blockquote", _blockquote, {"alt": [*interrupts, "list"]})
    parser.enable(["table", "strikethrough"])
    parser.inline.ruler.disable("strikethrough")  # `_emphasis` calls it


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Parse `*`, `_` and `~~` around whole words only, and never `__`: `40*30*20` and `__init__` stay."""
    start, known = state.pos, len(state.delimiters)
    if not (emphasis.tokenize(state, silent) or strikethrough.tokenize(state, silent)):
        return False
    run, end = state.src[start : state.pos], state.pos
    before, after = state.src[start - 1 : start] or " ", state.src[end : end + 1] or " "
    opens = before.isspace() or before in "\"'*_~¿¡—–" or unicodedata.category(before) in ("Ps", "Pi", "Pf")
    closes = bool(_END_OF_WORD.match(state.src, end))
    # A mark that stands alone in brackets or quotes, as in "(*) required", is the text.
    if run.startswith("__") or before + after in _ENCLOSING:
        opens = closes = False
    elif len(run) > 1:
        # Chinese and Japanese put no spaces between words.
        opens = opens or _is_wide(before) or (before in _JOINERS and after.isalnum())
        closes = closes or _is_wide(after) or (after in _JOINERS and before.isalnum())
    for delimiter in state.delimiters[known:]:
        delimiter.open &= opens
        delimiter.close &= closes
    return True


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")


def _apostrophe(state: StateInline, silent: bool) -> bool:
    """Parse a backtick inside a word, as in "it`s", as text."""
    before = state.src[state.pos - 1 : state.pos]
    if state.src[state.pos] != "`" or not before.isalnum() or _is_wide(before):
        return False
    if not silent:
        state.pending += "`"
    state.pos += 1
    return True


def _heading(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a heading, unless a lone `#` stands before a lower-case word, as in "# of guests: 5"."""
    line = getLine(state, start)
    return not (line.startswith("# ") and line[2:3].islower()) and heading(state, start, end, silent)


def _blockquote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a quote, unless the line is a comparison such as `>5 kg` or `>= 10`."""
    return not _COMPARISON.match(getLine(state, start)) and blockquote(state, start, end, silent)


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table, keeping the cells that a row has beyond those of the header."""
    known = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    tokens, state.tokens[known:] = state.tokens[known:], []
    cells: list[str] = []
    for token in tokens:
        if token.type == "tr_open" and token.map:
            cells = getLine(state, token.map[0]).strip().removeprefix("|").removesuffix("|").split("|")
        elif token.type == "inline":
            del cells[:1]
        elif token.type == "tr_close":
            for cell in cells:
                text = Token("inline", "", 0, content=cell.strip(), children=[])
                state.tokens += [Token("td_open", "td", 1), text, Token("td_close", "td", -1)]
        state.tokens.append(token)
    return True
