"""Reads the DMARC and DKIM results in Authentication-Results headers (RFC 8601)."""

import re

from mailmcp.mime.message.headers import Headers, without_comments

_RESULT = re.compile(r"\s*+(dmarc|dkim)(?:/\d)?\s*+=\s*+(\w+)")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')


def read_verdicts(headers: Headers, authserv: str) -> dict[str, set[str]]:
    """The results for "dmarc" and "dkim", from the receiving server's own headers.

    Servers add headers at the top, so whatever a sender wrote stands below them. Without an `authserv`, the
    server is the one that wrote the top header. Some write one header for each method, under related names.
    """
    verdicts: dict[str, set[str]] = {}
    server = authserv.strip().lower()
    for header in headers.all("authentication-results"):
        clauses = _QUOTED.sub("", without_comments(header)).lower().split(";")
        # Microsoft 365 leaves its name out.
        name = "" if "=" in clauses[0] else next(iter(clauses[0].split()), "")
        if not authserv and not server:
            server = name.partition(".")[2] if name.endswith(".icloud.com") else name
        if name == server or (server and name.endswith(f".{server}")):
            own: dict[str, set[str]] = {}
            for found in filter(None, map(_RESULT.match, clauses)):
                own.setdefault(found[1], set()).add(found[2])
            verdicts = own | verdicts
        elif verdicts or not authserv:
            break
        if not server:
            break
    return verdicts
