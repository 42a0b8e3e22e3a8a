"""Signing in at Google and Microsoft with the owner's own OAuth client, for XOAUTH2."""

import asyncio
import hashlib
import secrets
import time
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from pydantic import BaseModel, ValidationError

from mailmcp.errors import Invalid, SignInRefused, Unavailable
from mailmcp.remote.servers import is_loopback, said

Provider = Literal["google", "microsoft"]

SCOPES = {
    "google": "https://mail.google.com/",
    "microsoft": "https://outlook.office.com/IMAP.AccessAsUser.All https://outlook.office.com/SMTP.Send "
    "offline_access",
}
GOOGLE = {
    "authorize": "https://accounts.google.com/o/oauth2/v2/auth",
    "token": "https://oauth2.googleapis.com/token",
}
SIGN_IN_SECONDS = 900
REQUEST_SECONDS = 20


@dataclass(frozen=True)
class App:
    """The client that the owner registered with the provider."""

    provider: Provider
    client_id: str
    client_secret: str = field(default="", repr=False)
    tenant: str = "common"  # Microsoft's
    base_url: str = ""  # in place of the provider's: it serves /authorize, /devicecode and /token

    def __post_init__(self) -> None:
        with suppress(ValueError):
            url = urlsplit(self.endpoint("token"))
            if url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or "")):
                return
        raise Invalid("Tokens travel only over HTTPS. Give --oauth-url an https:// address.")

    @property
    def name(self) -> str:
        return self.provider.title()

    def endpoint(self, step: str) -> str:
        if self.base_url:
            return f"{self.base_url.rstrip('/')}/{step}"
        if self.provider == "google":
            return GOOGLE[step]
        return f"https://login.microsoftonline.com/{self.tenant}/oauth2/v2.0/{step}"


@dataclass(frozen=True, repr=False)
class Tokens:
    access_token: str
    refresh_token: str
    expires_at: float  # of the access token, in seconds since the epoch


class Denied(SignInRefused):
    """An error answer of the provider (RFC 6749 5.2)."""

    def __init__(self, app: App, code: str, description: str) -> None:
        words = said(description.partition("\n")[0].partition("Trace ID")[0]).rstrip(".")
        super().__init__(f"{app.name} refused the sign-in ({said(code)}{f': {words}' if words else ''}).")
        self.code = code


class _Granted(BaseModel):
    access_token: str
    refresh_token: str = ""
    expires_in: float = 3600


class _DeviceCode(BaseModel):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float = SIGN_IN_SECONDS
    interval: float = 5


class _Failure(BaseModel):
    error: str
    error_description: str = ""


Answer = TypeVar("Answer", bound=BaseModel)


async def refresh(app: App, refresh_token: str) -> Tokens:
    """Microsoft answers with a new refresh token, which must replace the old. Google keeps the old one."""
    return await _tokens(app, grant_type="refresh_token", refresh_token=refresh_token)


async def sign_in_by_device_code(app: App, show: Callable[[str, str], None]) -> Tokens:
    """RFC 8628. `show` tells the owner which page to open and which code to type there."""
    device = await _post(app, "devicecode", _DeviceCode, {"scope": SCOPES[app.provider]})
    show(said(device.verification_uri), said(device.user_code))
    interval, deadline = device.interval, time.monotonic() + device.expires_in
    while time.monotonic() < deadline:
        await asyncio.sleep(interval)
        try:
            return await _tokens(
                app, grant_type="urn:ietf:params:oauth:grant-type:device_code", device_code=device.device_code
            )
        except Unavailable:
            continue  # the owner may be half-way through, and one lost poll should not undo that
        except Denied as denied:
            if denied.code == "slow_down":
                interval += 5
            elif denied.code != "authorization_pending":
                raise
    raise SignInRefused("The code expired before the sign-in was finished.")


class Redirect:
    """An authorization code with PKCE, sent to a loopback address (RFC 8252 7.3).

    Over SSH the browser is on another machine and cannot reach that address. The code is then still
    in its address bar, from where the owner pastes it.
    """

    def __init__(self, app: App, address: str) -> None:
        self._app = app
        self._address = address
        self._state = secrets.token_urlsafe(16)
        self._verifier = secrets.token_urlsafe(48)
        self._redirect_uri = ""
        self._answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Yields the page that the owner must open."""
        listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._redirect_uri = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/"
        challenge = urlsafe_b64encode(hashlib.sha256(self._verifier.encode()).digest()).rstrip(b"=")
        query = {
            "client_id": self._app.client_id,
            "redirect_uri": self._redirect_uri,
            "response_type": "code",
            "scope": SCOPES[self._app.provider],
            "state": self._state,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
            "login_hint": self._address,
            # Without both of these, Google may give no refresh token.
            "access_type": "offline",
            "prompt": "consent",
        }
        try:
            yield f"{self._app.endpoint('authorize')}?{urlencode(query)}"
        finally:
            listener.close()

    def receive(self, url: str) -> None:
        """Take the address that the browser was sent to."""
        answer = dict(parse_qsl(url.strip().strip("'\"<>").partition("?")[2].partition("#")[0]))
        if answer.get("state") != self._state or not answer.keys() & {"code", "error"}:
            raise Invalid(f"That is not the answer to this sign-in. It starts with {self._redirect_uri}?")
        if not self._answer.done():
            self._answer.set_result(answer)

    async def tokens(self) -> Tokens:
        try:
            answer = await asyncio.wait_for(self._answer, SIGN_IN_SECONDS)
        except TimeoutError:
            raise SignInRefused("The sign-in was not finished in time.") from None
        if "error" in answer:
            raise Denied(self._app, answer["error"], answer.get("error_description", ""))
        return await _tokens(
            self._app,
            grant_type="authorization_code",
            code=answer["code"],
            code_verifier=self._verifier,
            redirect_uri=self._redirect_uri,
        )

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_SECONDS)
            self.receive(request.decode("latin-1").split(" ")[1])
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nGo back to the terminal.\n")
        except (Invalid, OSError, EOFError, IndexError, asyncio.LimitOverrunError):
            writer.write(b"HTTP/1.0 404 Not Found\r\n\r\n")  # browsers also ask for icons, or for nothing
        finally:
            writer.close()


async def _tokens(app: App, **form: str) -> Tokens:
    asked_at = time.time()
    granted = await _post(app, "token", _Granted, form)
    if not (refresh_token := granted.refresh_token or form.get("refresh_token")):
        raise SignInRefused(f"{app.name} gave no refresh token, so the sign-in would not last.")
    return Tokens(granted.access_token, refresh_token, asked_at + granted.expires_in)


async def _post(app: App, step: str, shape: type[Answer], form: dict[str, str]) -> Answer:
    secret = {"client_secret": app.client_secret} if app.client_secret else {}
    url = app.endpoint(step)
    with suppress(httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValidationError):
        # Making a client loads the system's authorities, which is slow.
        client = await asyncio.to_thread(httpx2.AsyncClient, timeout=None, trust_env=url.startswith("https"))
        async with client, asyncio.timeout(REQUEST_SECONDS):
            response = await client.post(url, data={"client_id": app.client_id, **secret, **form})
        if response.is_success:
            return shape.model_validate_json(response.content)
        # Only a clear refusal may stop a mailbox. An outage, or a proxy's error page, passes.
        if response.status_code in (400, 401, 403):
            failure = _Failure.model_validate_json(response.content)
            if failure.error not in ("temporarily_unavailable", "server_error"):
                raise Denied(app, failure.error, failure.error_description)
    raise Unavailable(
        f"{app.name}'s sign-in service gives no usable answer. Check the network, or try later."
    )
