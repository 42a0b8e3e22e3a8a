"""Where an OAuth client may have its code sent."""

import re
from typing import NamedTuple

from mailmcp.settings import LOOPBACK

# Beside these, an app's scheme is its domain reversed (RFC 8252 7.1), which `javascript:` is not.
APP_SCHEMES = ("cursor", "vscode", "vscode-insiders")
LONGEST_URI = 2000

# Narrower than a URL, so that a browser cannot find another host in it than the one the owner is shown.
_URI = re.compile(
    r"(?P<scheme>[a-z][a-z0-9.+-]*):"
    r"(?://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?)?"
    r"(?P<rest>(?:[/?][\w.~:/?@!$&'()*+,;=%\[\]-]*)?)",
    re.ASCII | re.IGNORECASE,
)


class Redirect(NamedTuple):
    scheme: str
    host: str
    rest: str

    @property
    def is_local(self) -> bool:
        """Whether it leads to the owner's device, where any program could be listening."""
        return self.host in LOOPBACK or self.scheme != "https"

    @property
    def place(self) -> str:
        return self.host if self.scheme in ("http", "https") else f"{self.scheme}:"


def parse(uri: str) -> Redirect | None:
    """Split a redirect URI. Return None unless it is HTTPS, loopback or an app's own scheme."""
    found = _URI.fullmatch(uri) if len(uri) <= LONGEST_URI else None
    if not found or int(found["port"] or 0) > 65535:
        return None
    scheme, host = found["scheme"].lower(), (found["host"] or "").lower().strip("[]")
    allowed = {"https": bool(host), "http": host in LOOPBACK}.get(
        scheme, scheme in APP_SCHEMES or "." in scheme
    )
    return Redirect(scheme, host, found["rest"]) if allowed else None


def matches(asked: str, registered: str) -> bool:
    """Whether two URIs are the same, but for the port on loopback, which may differ (RFC 8252 7.3)."""
    redirect = parse(asked)
    if redirect and redirect.host in LOOPBACK:
        return redirect == parse(registered)
    return asked == registered
