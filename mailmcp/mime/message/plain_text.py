"""Normalises text bodies: format=flowed, text/enriched and blank lines."""

import re


def unflowed(text: str, delete_space: bool) -> str:
    """Joins the lines that a sender wrapped softly (RFC 3676)."""
    lines: list[str] = []
    paragraph: list[str] = []
    depth = 0

    def finish() -> None:
        if paragraph:
            lines.append((">" * depth + " " if depth else "") + "".join(paragraph))
            paragraph.clear()

    for line in text.split("\n"):
        content = line.lstrip(">")
        quotes = len(line) - len(content)
        content = content.removeprefix(" ")
        if quotes != depth or content in ("", "-- "):
            finish()
            depth = quotes
        soft = content.endswith(" ") and content != "-- " and not content.isspace()
        paragraph.append(content[:-1] if soft and delete_space else content)
        if not soft:
            finish()
    finish()
    return "\n".join(lines)


def unenriched(text: str) -> str:
    """text/enriched without its commands (RFC 1896)."""
    text = re.sub(
        r"(<)<|<param>[^<]*+</param>|</?[\w-]{1,60}>", lambda found: found[1] or "", text, flags=re.I
    )
    return re.sub(r"\n(\n*)", lambda found: found[1] or " ", text)


def compact(text: str) -> str:
    """The text without trailing spaces, and with no more than one blank line in a row."""
    text = "\n".join([line.rstrip() for line in text.split("\n")])
    return re.sub("\n\n\n+", "\n\n", text).strip("\n")
