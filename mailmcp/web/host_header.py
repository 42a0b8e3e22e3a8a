"""Keeps out web pages that reach this server under a name of their own (DNS rebinding)."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mailmcp.settings import LOOPBACK


class KnownHosts:
    def __init__(self, app: ASGIApp, public_url: str) -> None:
        self._app = app
        self._names = {*LOOPBACK, _host(public_url)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        app = self._app
        # A proxy's health check names the replica, by whatever address the proxy knows it.
        if _host(f"//{headers.get('host', '')}") not in self._names and scope["path"] != "/healthz":
            app = PlainTextResponse(
                "This server is not known by that name. Set MAILMCP_PUBLIC_URL to it.", 421
            )
        elif origin and scope["path"].startswith("/mcp") and _host(origin) not in self._names:
            app = PlainTextResponse("Requests from that web page are not allowed.", 403)
        await app(scope, receive, send)


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
