"""A web server on loopback that stands in for any site under .test, with the Network that reaches it."""

import json
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest
import trustme

from mailmcp.remote.public import Network

NAMES = ("example.test", "*.example.test", "127.0.0.1")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class WebServer:
    """`pages` maps a path to (status, headers, body), or to a function from a Request to that.

    A body that is not bytes goes out as JSON.
    """

    def __init__(self, tls=True):
        self.pages = {}
        self.requests = []
        self.scheme = "https" if tls else "http"
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.owner = self
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self.port = self._server.server_address[1]
        ca = trustme.CA()
        self.ca_pem = ca.cert_pem.bytes().decode()
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            ca.issue_cert(*NAMES).configure_cert(context)
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.network = Network(self.resolve, lambda address: address == "127.0.0.1", self.ca_pem)

    def url(self, path="/", host="example.test"):
        return f"{self.scheme}://{host}:{self.port}{path}"

    async def resolve(self, host):
        if not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return ["127.0.0.1"]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        owner.requests.append(request)
        page = owner.pages.get(self.path.partition("?")[0], (404, {}, b""))
        status, headers, content = page(request) if callable(page) else page
        if not isinstance(content, bytes):
            headers, content = {"Content-Type": "application/json", **headers}, json.dumps(content).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def https():
    with WebServer() as server:
        yield server
