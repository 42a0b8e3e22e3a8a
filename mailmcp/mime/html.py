"""HTML as the text that a person would see."""

from selectolax.lexbor import LexborHTMLParser

from mailmcp.mime.clean import clean


def html_to_text(html: str) -> str:
    tree = LexborHTMLParser(html)
    tree.strip_tags(["head", "script", "style"])
    return " ".join(clean(tree.text(separator=" ")).split())
