"""The templates, and the filters that they use."""

import re

import jinja2
from markupsafe import Markup, escape

from mailmcp.admin.owner_text import for_owner
from mailmcp.auth import scopes
from mailmcp.mime.safety.invisible_characters import clean


def message(text: str) -> Markup:
    """One of our own messages, worded for the owner, with a command between backticks set as code."""
    return Markup(re.sub(r"`(mailmcp [^`]*)`", r"<code>\1</code>", str(escape(for_owner(text)))))


def visible(text: str) -> Markup:
    """The text with each invisible character spelled out, since it could carry data past the owner."""

    def spelled(run: re.Match[str]) -> str:
        if clean(run[0]) == run[0]:
            return run[0]
        return "".join(c if clean(c) else f"<mark>U+{ord(c):04X}</mark>" for c in run[0])

    # Whole runs, since a joiner is needed in some words and is suspect in others.
    return Markup(re.sub(r"[^\t\n -~]+", spelled, str(escape(text))))


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("mailmcp.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {"message": message, "visible": visible, "scopes": scopes.in_words}
