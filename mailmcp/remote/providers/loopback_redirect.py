"""A browser sign-in that returns to a loopback address (RFC 8252 7.3), for the command line."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

from mailmcp.errors import Invalid, SignInRefused
from mailmcp.remote.providers.oauth import REQUEST_SECONDS, SIGN_IN_SECONDS, App, Authorization, Tokens


class Redirect:
    """Waits for the browser to come back, or for the address that it was sent to.

    Over SSH the browser is on another machine and cannot reach that address. The code is then still
    in its address bar, from where the owner pastes it.
    """

    def __init__(self, app: App, address: str) -> None:
        self._app = app
        self._address = address
        self._answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Listen on a free port, and yield the page that the owner must open."""
        listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        # Microsoft's portal registers http://localhost, for any port, and refuses http://127.0.0.1.
        host = "localhost" if self._app.provider == "microsoft" else "127.0.0.1"
        self._authorization = Authorization(f"http://{host}:{listener.sockets[0].getsockname()[1]}/")
        try:
            yield self._authorization.page(self._app, self._address)
        finally:
            listener.close()

    def receive(self, url: str) -> None:
        """Take the address that the browser was sent to."""
        answer = dict(parse_qsl(url.strip().strip("'\"<>").partition("?")[2].partition("#")[0]))
        if answer.get("state") != self._authorization.state or not answer.keys() & {"code", "error"}:
            start = self._authorization.redirect_uri
            raise Invalid(f"That is not the answer to this sign-in. It starts with {start}?")
        if not self._answer.done():
            self._answer.set_result(answer)

    async def tokens(self) -> Tokens:
        try:
            answer = await asyncio.wait_for(self._answer, SIGN_IN_SECONDS)
        except TimeoutError:
            raise SignInRefused("The sign-in was not finished in time.") from None
        return await self._authorization.tokens(self._app, answer)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_SECONDS)
            self.receive(request.decode("latin-1").split(" ")[1])
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nGo back to the terminal.\n")
        except (Invalid, OSError, EOFError, IndexError, asyncio.LimitOverrunError):
            writer.write(b"HTTP/1.0 404 Not Found\r\n\r\n")  # browsers also ask for icons, or for nothing
        finally:
            writer.close()
