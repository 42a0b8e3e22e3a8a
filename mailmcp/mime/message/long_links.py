"""Shortens links that have a long opaque value, such as a newsletter's tracking token."""

import re

# Longer than a commit's hash, a UUID or the id of a shared document, by which people do search.
SHORTEST_VALUE = 48

_LINK = re.compile(rf"(https?://[^\s/?#<>()\[\]\"]++)([^\s<>()\[\]\"]{{{SHORTEST_VALUE},}}+)")
_VALUE = re.compile(rf"(?<![\w+.~-])[\w+.~-]{{{SHORTEST_VALUE},}}+", re.ASCII)
_UNBROKEN = re.compile("[A-Za-z0-9]{24}")
_DIGIT = re.compile("[0-9]")


def without_values(text: str) -> str:
    """The text with three dots for each opaque value in its links."""

    def dots(value: re.Match[str]) -> str:
        return "..." if _is_opaque(value[0]) else value[0]

    return _LINK.sub(lambda link: link[1] + _VALUE.sub(dots, link[2]), text)


def shortened(text: str) -> str:
    """The text with only the host of each link that has an opaque value."""

    def host(link: re.Match[str]) -> str:
        return f"{link[1]}/…shortened" if any(map(_is_opaque, _VALUE.findall(link[2]))) else link[0]

    return _LINK.sub(host, text)


def _is_opaque(value: str) -> bool:
    """Whether it looks like a token, and not like a title with dashes between its words."""
    return bool(_UNBROKEN.search(value) and _DIGIT.search(value))
