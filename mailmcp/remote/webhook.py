"""A note to the owner's own webhook, in the form that ntfy takes. The owner chose it, so it may be local."""

import asyncio
import base64
from contextlib import suppress

import httpx2

from mailmcp.errors import Invalid, Unavailable
from mailmcp.remote.servers import verifying_context

SECONDS = 5


def checked(typed: str) -> str:
    typed = typed.strip()
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(typed if "://" in typed else f"https://{typed}")
        if url.scheme in ("http", "https") and url.host and " " not in typed and (url.port or 0) < 65536:
            return str(url)
    raise Invalid("That is not a web address. Give one such as https://ntfy.example.com/my-topic.")


def host(url: str) -> str:
    """All that may be shown: the rest of the address is often its secret."""
    return httpx2.URL(url).host


async def post(url: str, text: str, link: str = "") -> None:
    target = httpx2.URL(url)
    headers = {"Content-Type": "text/plain; charset=utf-8", "Title": "mailmcp", "User-Agent": "mailmcp"}
    if link:
        headers["Click"] = str(httpx2.URL(link))
    if target.userinfo:
        login = f"{target.username}:{target.password}".encode()
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    request = httpx2.Request("POST", target, headers=headers, content=f"{text} {link}".strip().encode())
    context = await asyncio.to_thread(verifying_context, "")
    try:
        # The bare transport, because a client would log the whole address.
        async with asyncio.timeout(SECONDS), httpx2.AsyncHTTPTransport(verify=context) as transport:
            status = (await transport.handle_async_request(request)).status_code
    except (httpx2.HTTPError, OSError):
        raise Unavailable(f"The webhook at {target.host} cannot be reached. Check its address.") from None
    if not 200 <= status < 300:
        raise Unavailable(f"The webhook at {target.host} answered {status}. Check its address and login.")
