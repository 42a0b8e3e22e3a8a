"""Keeps the session's cookie from the machine's other ports, where mailmcp has no host name of its own.

Browsers send a cookie to every port of a host, but only below the cookie's path. So each session has the
pages below a random prefix, as in `/~3f…9a/approvals`, and its cookie is for that path alone. Links stay
plain. From one of our pages, the Referer tells the prefix; from elsewhere, static/pages.js does.
"""

import hmac
import re

from starlette.requests import Request
from starlette.routing import Match, Route
from starlette.types import Scope

_PREFIX = re.compile(r"/~[0-9a-f]{24}(?=/)")


def for_session(secret: str) -> str:
    return "/~" + hmac.digest(secret.encode(), b"path", "sha256")[:12].hex()


def of_referrer(request: Request) -> str:
    """The prefix of the page that the request comes from, if that is one of ours."""
    _, _, rest = request.headers.get("referer", "").partition("://")
    return _of(rest.removeprefix(request.url.netloc))


def _of(path: str) -> str:
    return found[0] if (found := _PREFIX.match(path)) else ""


class PrefixedRoute(Route):
    """Also matches below any prefix, which it moves from the path to `scope["prefix"]`."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        prefix = _of(scope["path"])
        plain = {"path": scope["path"].removeprefix(prefix), "prefix": prefix}
        match, found = super().matches({**scope, **plain})
        return match, {**found, **plain}
