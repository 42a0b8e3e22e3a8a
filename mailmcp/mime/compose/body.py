"""The text part and the HTML part of a mail: what was written, then the signature, then what it quotes."""

from collections.abc import Mapping
from typing import Literal

from mailmcp.mime.compose import markdown, plain_text
from mailmcp.mime.compose.plain_text import has_right_to_left

Format = Literal["markdown", "text"]

# Stands before the quote. No author can write it: a body is escaped, and other HTML loses its comments.
QUOTE_MARK = "<!--quote-->"
# The prefix of the Content-ID of an attachment that the body shows.
IN_TEXT = "attached."


def text_and_html(
    body: str,
    format: Format,
    signature: str,
    quoted: str,
    quoted_html: str,
    signature_html: str = "",
    in_text: Mapping[str, str] = {},
) -> tuple[str, str | None]:
    """Return both parts. Plain text gets HTML only to carry a direction, or a signature's or quote's HTML.

    `in_text` has the Content-ID of each picture that the body shows, by the name that it has there.
    """
    body = body.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    html = markdown.to_html(body, in_text.get) if format == "markdown" else plain_text.to_html(body)
    signature = f"-- \n{signature}" if signature else ""
    quoted = quoted.strip("\r\n")
    whole = "\n\n".join(filter(None, (body, signature, quoted)))
    if format == "text" and not (quoted_html or signature_html) and not has_right_to_left(body):
        return whole, None
    pieces = [html if body else "", signature_html or (signature and plain_text.to_html(signature))]
    if quoted_html or quoted:
        pieces.append(QUOTE_MARK + (quoted_html or plain_text.with_quotes_to_html(quoted)))
    joined = "<br>\n".join(filter(None, pieces))
    return whole, f"<!DOCTYPE html>\n<html><body>\n{joined}</body></html>"
