"""Checks a request's token, scope, size and rate before the SDK gets it at POST /mcp, and logs it."""

import asyncio
import contextlib
import io
import itertools
import json
import logging
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from mcp_types import HEADER_MISMATCH, INVALID_REQUEST, PARSE_ERROR, PROTOCOL_VERSION_META_KEY
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mailmcp.agent import resources, shortcut
from mailmcp.agent.tools import TOOLS
from mailmcp.auth import scopes, tokens
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.errors import Refused, Unavailable
from mailmcp.mail.caller import Caller
from mailmcp.store.auth.grants import SCOPES
from mailmcp.store.history.audit import NOBODY, VISITOR
from mailmcp.store.installation import Installation

log = logging.getLogger("mailmcp.calls")

# Room for 35 MB of attachments in base64.
LARGEST_BODY = 48 * 2**20
LARGEST_ANONYMOUS_BODY = 64 * 2**10
# Parsed, a body full of "[]," would take twenty times its size, and stall the replica for seconds.
MOST_TOKENS = 200_000
LARGEST_BATCH = 50
BATCHING_VERSION = "2025-03-26"
LARGE_ANSWER = 2**20
SLOW_READER_SECONDS = 30

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)


class Denied(Exception):
    """A refusal, sent as a JSON-RPC error whose code is the HTTP status unless the protocol has one."""

    def __init__(self, status: int, text: str, code: int = 0, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status, self.code, self.headers = status, code or status, headers


class Call:
    """What the gate knows of one request. Handlers find it in the ASGI scope."""

    def __init__(self) -> None:
        self.caller: Caller | None = None
        self.id: object = None
        self.name = "-"
        self.status = 0
        self.outcome = ""
        # Set by a handler that finds that its arguments need more than the grant has.
        self.missing_scopes: list[str] = []
        # What a handler keeps until its answer has left memory.
        self.held = contextlib.AsyncExitStack()


class Gate:
    def __init__(self, installation: Installation, sdk: ASGIApp, audit: Audit, rates: Limits) -> None:
        self._installation = installation
        self._sdk = sdk
        self._audit = audit
        self._rates = rates
        # Told of each call that has ended, with its seconds.
        self.observers: list[Callable[[Call, float], None]] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = scope["call"] = Call()
        began = time.perf_counter()

        async def noting_status(message: Message) -> None:
            call.status = message.get("status", call.status)
            if len(message.get("body", b"")) > LARGE_ANSWER:
                await _send_and_flush(send, message["body"])
                await call.held.aclose()
                message = {**message, "body": b""}
            await send(message)

        try:
            try:
                await self._pass(Request(scope, receive), call, noting_status)
            except Refused as over_rate:
                raise Denied(429, str(over_rate), headers={"Retry-After": "60"}) from None
        except Denied as denied:
            error = {"jsonrpc": "2.0", "id": call.id, "error": {"code": denied.code, "message": str(denied)}}
            await JSONResponse(error, denied.status, denied.headers)(scope, receive, noting_status)
        except ClientDisconnect:
            pass
        finally:
            await call.held.aclose()
            who = json.dumps(call.caller.grant.name) if call.caller else "-"
            took = time.perf_counter() - began
            log.info("%s %s %d%s %.1fms", who, call.name, call.status, call.outcome, took * 1000)
            for observe in self.observers:
                observe(call, took)

    async def _pass(self, request: Request, call: Call, send: Send) -> None:
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            await RedirectResponse("/agents/connect", 303)(request.scope, request.receive, send)
            return
        if request.method != "POST":
            raise Denied(405, "This endpoint takes POST only.", headers={"Allow": "POST"})
        no_entry = await self._identify(request, call)
        body = await _read(request, no_entry)
        if len(body) > MOST_TOKENS and any(itertools.islice(_TOKEN.finditer(body), MOST_TOKENS, None)):
            text = f"A request holds at most {MOST_TOKENS:,} strings, brackets and commas. Split it."
            raise Denied(400, text, PARSE_ERROR)
        try:
            decoded = from_json(body)
        except ValueError as error:
            raise no_entry or Denied(400, f"The body is not JSON: {error}.", PARSE_ERROR) from None
        if isinstance(decoded, list) and not no_entry:
            await self._pass_batch(request, call, decoded, send)
            return
        self._admit(request, call, decoded, no_entry)

        async def unless_challenged(message: Message) -> None:
            if not call.missing_scopes:
                await send(message)

        # An upload is large, so only one form of it is kept.
        if call.caller and shortcut.takes(request, decoded):
            del body
            app: ASGIApp = await shortcut.answer(self._audit, request, call.caller, decoded)
            receive = request.receive
        else:
            app, receive = self._sdk, _replaying(body, request.receive)
            del body, decoded
        await app(request.scope, receive, unless_challenged)
        if call.caller and call.missing_scopes:
            raise self._scope_challenge(call.caller, call.missing_scopes)

    async def _identify(self, request: Request, call: Call) -> Denied | None:
        """Find the caller from the token, or return the refusal for the methods that need a caller."""
        header = request.headers.get("authorization", "")
        kind, _, token = header.strip().partition(" ")
        why, code = "Send a token as `Authorization: Bearer`, or sign in with OAuth.", ""
        try:
            if kind.lower() == "bearer":
                await self._rates.wait_for_turn(header)
                try:
                    call.caller = await Caller.of(
                        self._installation, await tokens.verify(self._installation, token.strip())
                    )
                except tokens.BadToken as error:
                    why, code = str(error), "invalid_token"
                    self._audit.record(VISITOR, "use_token", person_id=NOBODY, outcome="refused")
                else:
                    self._rates.note_person(header, call.caller.grant)
                    self._rates.check_token(call.caller.grant)
                    return None
            self._rates.check_address(request.client.host if request.client else "")
        except Unavailable as error:
            return Denied(503, str(error), headers={"Retry-After": "1"})
        return self._challenge(401, why, code)

    def _admit(self, request: Request, call: Call, message: Any, no_entry: Denied | None) -> None:
        """Raise Denied unless the caller may send this message. An older client's headers prove nothing."""
        fields = _object(message)
        method, params = fields.get("method"), _object(fields.get("params"))
        call.id = fields.get("id") if isinstance(fields.get("id"), str | int) else None
        if isinstance(method, str) and re.fullmatch(r"[\w/]{1,60}", method, re.ASCII):
            call.name = method
        if no_entry and method != "server/discover":
            raise no_entry

        # The SDK would take a request with no version header for one of 2025-03-26.
        version = _object(params.get("_meta")).get(PROTOCOL_VERSION_META_KEY)
        if version is not None and version != request.headers.get("mcp-protocol-version"):
            raise Denied(
                400, "The MCP-Protocol-Version header must repeat the body's version.", HEADER_MISMATCH
            )

        needed: list[str] = []
        if method == "tools/call" and (tool := TOOLS.get(str(params.get("name")))):
            call.name, needed = tool.name, list(tool.scopes)
        elif method == "resources/read":
            needed = resources.scopes(str(params.get("uri")))
        if call.caller and not call.caller.grant.scopes.issuperset(needed):
            grant = call.caller.grant
            self._audit.record(
                grant.name, call.name, person_id=grant.person_id, outcome="refused", grant_id=grant.id
            )
            raise self._scope_challenge(call.caller, needed)

    async def _pass_batch(self, request: Request, call: Call, batch: list[Any], send: Send) -> None:
        """Answer a batch one message at a time. One revision has batches, and the SDK does not take them."""
        if request.headers.get("mcp-protocol-version", BATCHING_VERSION) != BATCHING_VERSION:
            raise Denied(400, "This protocol version takes one request in a body.", INVALID_REQUEST)
        if not 0 < len(batch) <= LARGEST_BATCH:
            raise Denied(400, f"A batch holds 1 to {LARGEST_BATCH} messages.", INVALID_REQUEST)
        for message in batch:
            self._admit(request, call, message, None)
        assert call.caller
        for _ in batch[1:]:
            self._rates.check_token(call.caller.grant)
        replies: list[bytes] = []

        async def keep(message: Message) -> None:
            if message.get("body"):
                replies.append(message["body"])

        for message in batch:
            await self._rates.wait_for_turn(request.headers["authorization"])
            await self._sdk(request.scope, _replaying(json.dumps(message).encode(), asyncio.Future), keep)
            await call.held.aclose()
            if sum(map(len, replies)) > LARGEST_BODY:
                raise Denied(400, "The answers are too large for one batch. Send them one at a time.")
        body = b"[" + b",".join(replies) + b"]"
        response = Response(body, media_type="application/json") if replies else Response(status_code=202)
        await response(request.scope, request.receive, send)

    def _scope_challenge(self, caller: Caller, needed: list[str]) -> Denied:
        """Build the 403. It names the held scopes too, since a host asks only for those named."""
        text = f"This call needs {' and '.join(needed)}. Ask the owner for a token that allows it."
        wanted = scopes.in_order(caller.grant.scopes.union(needed))
        return self._challenge(403, text, "insufficient_scope", " ".join(wanted))

    def _challenge(self, status: int, text: str, error: str = "", scope: str = " ".join(SCOPES)) -> Denied:
        metadata = f"{self._installation.settings.public_url}/.well-known/oauth-protected-resource/mcp"
        fields = {"error": error, "resource_metadata": metadata, "scope": scope}
        value = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        return Denied(status, text, headers={"WWW-Authenticate": f"Bearer {value}"})


async def _read(request: Request, no_entry: Denied | None) -> bytes:
    largest = LARGEST_ANONYMOUS_BODY if no_entry else LARGEST_BODY
    stream = request.stream()
    if int(request.headers.get("content-length", 0)) <= largest:
        body = io.BytesIO()
        async for chunk in stream:
            body.write(chunk)
            if body.tell() > largest:
                break
        else:
            return body.getvalue()
    await discard(stream)
    raise no_entry or Denied(413, f"A request may be {LARGEST_BODY >> 20} MB at most. Send smaller files.")


async def discard(stream: AsyncIterator[bytes]) -> None:
    """Read and drop the body. Answered in mid-upload, Caddy resets the connection and loses the answer."""
    size, seconds = 0, 1
    with contextlib.suppress(TimeoutError):
        while size < 2 * LARGEST_BODY and (chunk := await asyncio.wait_for(anext(stream, b""), seconds)):
            # An upload that has begun may stall, as on a mobile network.
            size, seconds = size + len(chunk), SLOW_READER_SECONDS


async def _send_and_flush(send: Send, body: bytes) -> None:
    more = {"type": "http.response.body", "more_body": True}
    await send(more | {"body": body})
    # uvicorn buffers any amount, and waits for the client only before its next write.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(SLOW_READER_SECONDS):
            await send(more)


def _replaying(body: bytes, afterwards: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return waiting.pop() if waiting else await afterwards()

    return receive


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
