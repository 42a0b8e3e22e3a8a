"""HTML without the text that a person would not see, for quoting and forwarding."""

import re
from functools import partial
from html import escape

from mailmcp.mime.html import layout
from mailmcp.mime.html.styled import Element, OnLeave, StyledDocument
from mailmcp.mime.html.tree import VOID
from mailmcp.mime.html.visibility import Appearance
from mailmcp.mime.safety.invisible_characters import clean

_ATTRIBUTES = re.compile(
    "alt|v?align|bgcolor|border|cellpadding|cellspacing|color|(?:col|row)span|dir|face|height|href|lang"
    "|reversed|role|size|src|start|type|value|width"
)
# Without its style sheet, white text on a coloured button would be lost.
_INLINED = ("color", "background-color", "font-size", "list-style-type", "white-space")
_NEUTRAL = "#666"  # behind light text whose background picture is dropped
# The content of these would be read as raw text, or belongs to the document around the result.
_RENAMED = {"html": "", "body": "div", "xmp": "pre", "plaintext": "pre", "textarea": "pre", "noscript": "div"}
# A sanitiser drops these tags, which would join their words.
_RENAMED |= dict.fromkeys(("form", "fieldset", "legend", "details", "button"), "div")


def visible_html(html: str) -> str:
    """A fragment with the visible text, tables, links and pictures, and no script or style sheet.

    It is not sanitised: addresses and `style` attributes are the sender's.
    """
    out: list[str] = []

    def on_text(text: str, appearance: Appearance) -> None:
        if not appearance.hidden or (text.isspace() and not appearance.removed):
            out.append(escape(clean(text), quote=False))

    def on_enter(element: Element) -> OnLeave:
        tag = _RENAMED.get(element.tag, element.tag)
        unseen_picture = tag == "img" and (element.appearance.invisible or element.is_tiny())
        if element.appearance.removed or unseen_picture or not re.fullmatch("[a-z][a-z0-9]*", tag):
            return None
        out.append(f"{' ' * element.is_set_apart}<{tag}{_attributes(element)}>")
        return None if tag in VOID or tag in ("col", "wbr") else partial(out.append, f"</{tag}>")

    StyledDocument(html).walk(on_enter, on_text)
    return "".join(out)


def _loses_its_background(element: Element) -> bool:
    """Whether its text is light and only a picture or gradient is behind it, which a quote drops."""
    colour = element.styles.get("background-color") or element.attributes.get("bgcolor") or "transparent"
    pictured = "(" in element.styles.get("background-image", "") or element.attributes.get("background")
    text = element.appearance.colour
    return bool(pictured) and colour == "transparent" and text is not None and min(text[:3]) > 200


def _attributes(element: Element) -> str:
    kept = {name: value or "" for name, value in element.attributes.items() if _ATTRIBUTES.fullmatch(name)}
    styles = {name: element.styles[name] for name in _INLINED if name in element.styles}
    if layout.drawn_as(element.tag, element.styles) != element.tag:
        styles["display"] = "block"
    if layout.is_struck("", element.styles):
        styles["text-decoration"] = "line-through"
    if _loses_its_background(element):
        styles["background-color"] = _NEUTRAL
    if element.tag == "body":
        if (root := element.node.parent) and (direction := root.attributes.get("dir")):
            kept.setdefault("dir", direction)
        given = {"color": element.attributes.get("text"), "background-color": kept.pop("bgcolor", None)}
        styles = {name: value for name, value in given.items() if value} | styles
    own = element.attributes.get("style") or ""
    inlined = [f"{name}:{value}" for name, value in styles.items() if "var(" not in value]
    if style := ";".join(filter(None, [*(each for each in inlined if each not in own), own])):
        kept["style"] = style
    return "".join(f' {name}="{escape(clean(value))}"' for name, value in kept.items())
