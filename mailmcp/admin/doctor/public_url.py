"""Checks the server as an agent meets it, through DNS, TLS and the proxy."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import httpx2

from mailmcp.admin.doctor.findings import Finding, outcome
from mailmcp.admin.mcp_request import VERSION, mcp_request
from mailmcp.auth import tokens
from mailmcp.errors import MailError
from mailmcp.remote.servers import said, verifying_context
from mailmcp.store.auth import grants
from mailmcp.store.installation import Installation

SECONDS = 20.0
FIRST_EVENT_SECONDS = 10.0
PROXY = "Compare the proxy's set-up with the shipped Caddyfile or nginx.conf."
NO_REPLICA = (
    "The proxy reaches no replica that is healthy. Start `mailmcp serve` or read its log, "
    "and check the proxy's upstream addresses."
)
REMEDIES = {
    401: "The proxy drops the Authorization header, or the address leads to another installation.",
    421: "Start the server with MAILMCP_PUBLIC_URL set to this address.",
    502: NO_REPLICA,
    503: NO_REPLICA,  # as the shipped proxies put it
    504: NO_REPLICA,
}


async def examine(installation: Installation) -> AsyncIterator[Finding]:
    if not (url := installation.settings.public_url):
        yield Finding("public URL", "note", "Not checked. Set MAILMCP_PUBLIC_URL, or give --url.")
        return
    async with httpx2.AsyncClient(
        base_url=url, verify=verifying_context(), trust_env=False, timeout=None
    ) as http:
        reached = await outcome(f"{url} discover", _explained(_discover(http)))
        yield reached
        if reached.status == "ok":
            yield await outcome(f"{url} OAuth metadata", _explained(_metadata(http, installation)))
            yield await outcome(f"{url} stream", _explained(_stream(http, installation)))


async def _discover(http: httpx2.AsyncClient) -> str:
    async with asyncio.timeout(SECONDS):
        answer = _object(await http.send(_call(http, "server/discover", {})))
    if VERSION not in str(answer.get("result")):
        raise MailError(f"Something other than mailmcp answers at /mcp. {PROXY}")
    return f"It speaks MCP {VERSION}."


async def _metadata(http: httpx2.AsyncClient, installation: Installation) -> str:
    url = installation.settings.public_url
    async with asyncio.timeout(SECONDS):
        named = _object(await http.get("/.well-known/oauth-protected-resource/mcp")).get("resource")
        if named != tokens.resource(installation):
            raise MailError(
                f"The server calls itself {said(str(named))}, so hosts will refuse it. {REMEDIES[421]}"
            )
        if installation.settings.oauth_issuer:
            return f"Agents sign in at {installation.settings.oauth_issuer}."
        if _object(await http.get("/.well-known/oauth-authorization-server")).get("issuer") != url:
            raise MailError(f"Another authorization server answers at this address. {PROXY}")
    return "It names this address as resource and issuer."


async def _stream(http: httpx2.AsyncClient, installation: Installation) -> str:
    # The token reaches no mailbox, so it is harmless wherever the address really leads.
    token = await tokens.create(installation, f"doctor {secrets.token_hex(3)}", [grants.READ], [], seconds=60)
    grant = await tokens.verify(installation, token)
    request = _call(http, "subscriptions/listen", {"notifications": {"toolsListChanged": True}}, token)
    try:
        async with asyncio.timeout(FIRST_EVENT_SECONDS):
            response = _accepted(await http.send(request, stream=True))
            async for line in response.aiter_lines():
                if "subscriptions/acknowledged" in line:
                    return "Its first event came through at once, so nothing buffers it."
    except TimeoutError:
        raise MailError(
            "A listen stream's first event did not come through, so agents would hear of no new mail. "
            "Turn off buffering and compression for /mcp in any proxy or CDN (nginx: proxy_buffering off)."
        ) from None
    finally:
        await installation.db.write(grants.revoke, grant.id)
    raise MailError(f"The listen stream ended before its first event. {PROXY}")


def _call(
    http: httpx2.AsyncClient, method: str, params: dict[str, object], token: str = ""
) -> httpx2.Request:
    headers, body = mcp_request(method, params, token)
    return http.build_request("POST", "/mcp", headers=headers, content=body)


def _accepted(response: httpx2.Response) -> httpx2.Response:
    if response.status_code == 200:
        return response
    remedy = REMEDIES.get(response.status_code, PROXY)
    if response.is_redirect:
        remedy = "Agents do not follow redirects: MAILMCP_PUBLIC_URL must be the final address."
    raise MailError(f"{response.url.path} answered with status {response.status_code}. {remedy}")


def _object(response: httpx2.Response) -> dict[str, Any]:
    try:
        return dict(_accepted(response).json())
    except (ValueError, TypeError):
        raise MailError(f"Something other than mailmcp answers at {response.url.path}. {PROXY}") from None


async def _explained(work: Awaitable[str]) -> str:
    try:
        return await work
    except (httpx2.HTTPError, TimeoutError) as error:
        remedy = "Check DNS, the firewall, and that the proxy and `mailmcp serve` are running."
        if "CERTIFICATE" in str(error):
            remedy = (
                "Give the proxy a certificate for this name, or name a private authority in SSL_CERT_FILE."
            )
        raise MailError(
            f"It cannot be reached ({said(str(error)) or 'no answer in time'}). {remedy}"
        ) from None
