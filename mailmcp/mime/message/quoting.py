"""Guesses which lines of a text are its sender's own. Good for ranking; never hide text by it."""

import re

from mailmcp.mime.message.attributions import FIELD, is_rule

_DATED = re.compile(r"\d[:.]\d\d|\b(?:19|20)\d\d\b")
_QUOTED_LINES = re.compile(r"(\n>.*+(?:\n>.*+)*+)")
_MAX_ATTRIBUTION = 250


def split_quoted(text: str) -> tuple[str, str]:
    """The sender's own lines, and the rest: "> " lines, their attribution, and mail repeated below."""
    lines = text.split("\n")
    end = _repeated_mail(lines)
    if end < len(lines):
        text = "\n".join(lines[:end])
    if "\n>" not in text and not text.startswith(">"):
        return text.strip(), "\n".join(lines[end:]).strip()
    # The sender's lines and quoted ones take turns. Each line has its line break before it.
    *runs, last = _QUOTED_LINES.split("\n" + text)
    own: list[str] = []
    quoted: list[str] = []
    for written, quote in zip(runs[::2], runs[1::2], strict=True):
        own += written.split("\n")[1:]
        quoted += [*_take_attribution(own), quote[1:]]
    return ("\n".join(own) + last).strip(), "\n".join(quoted + lines[end:]).strip()


def _take_attribution(own: list[str]) -> list[str]:
    """Removes a closing line such as "On 2 January 2024, Bob wrote:", which may be wrapped once."""
    while own and not own[-1]:
        own.pop()
    if not own or not own[-1].endswith((":", "：")) or len(own[-1]) > _MAX_ATTRIBUTION:
        return []
    if _DATED.search(own[-1]):
        return [own.pop()]
    if len(own) > 1 and "@" in own[-2] + own[-1] and _DATED.search(own[-2][:_MAX_ATTRIBUTION]):
        return [own.pop(-2), own.pop()]
    return [own.pop()] if "@" in own[-1] or own[-1].endswith(" wrote:") else []


def _repeated_mail(lines: list[str]) -> int:
    """The line where Outlook and others start to repeat a mail, under its headers; or the end."""
    # Every third line is enough to meet each block of three fields.
    end = 0
    for number in range(2, len(lines), 3):
        if number < end or not ((":" in lines[number] or "：" in lines[number]) and _is_field(lines[number])):
            continue
        start, end = number, number + 1
        while start and _is_field(lines[start - 1]):
            start -= 1
        while end < len(lines) and _is_field(lines[end]):
            end += 1
        if end - start >= 3 and start:
            block = lines[start:end]
            ruled = is_rule(lines[start - 1])
            # From, a date, To and Subject. A form or a ticket has no rule above it, and no address on top.
            if _DATED.search(" ".join(block)) and (ruled or ("@" in block[0] and len(block) > 3)):
                return start - ruled
    return len(lines)


def _is_field(line: str) -> bool:
    return bool(FIELD.match(line.lstrip("*|")))
