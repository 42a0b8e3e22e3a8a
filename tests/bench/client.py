"""The one HTTP client that every server is measured through: a kept connection and little else."""

import asyncio
import json
import re
import time
from dataclasses import dataclass

from tests.bench.mail import expect

VERSION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@dataclass
class Reply:
    seconds: float  # from the first byte sent to the last received
    head: str
    body: bytes

    @property
    def result(self):
        """The call's result. It is decoded only when asked for, so that decoding is not timed."""
        expect(self.head.startswith("http/1.1 200"), f"{self.head[:30]} {self.body[:300]}")
        streamed = "text/event-stream" in self.head
        message = json.loads(re.findall(rb"^data: (.*)", self.body, re.M)[-1] if streamed else self.body)
        expect("result" in message and not message["result"].get("isError"), str(message)[:500])
        return message["result"].get("structuredContent", message["result"])


class Connection:
    @classmethod
    async def open(cls, port, headers):
        self = cls()
        self.headers = {
            "Host": f"127.0.0.1:{port}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        } | headers
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        return self

    def close(self):
        self._writer.close()

    async def call(self, tool, **arguments):
        return await self.ask("tools/call", {"name": tool, "arguments": arguments})

    async def ask(self, method, params, id=1):
        request = self._request(method, params, id)
        began = time.perf_counter()
        head = await self._send(request)
        if length := re.search(r"content-length: (\d+)", head):
            body = await self._reader.readexactly(int(length[1]))
        else:
            body = b""
            while chunk := await self._chunk():
                body += chunk
        return Reply(time.perf_counter() - began, head, body)

    async def listen(self, uri):
        wanted = {"notifications": {"resourceSubscriptions": [uri]}}
        await self._send(self._request("subscriptions/listen", wanted, 1))
        await self.hear(uri)

    async def hear(self, uri):
        """Returns the time at which the stream next names `uri`."""
        while uri.encode() not in (chunk := await self._chunk()):
            expect(chunk and b'"error"' not in chunk, f"the stream ended: {chunk[:300]}")
        return time.perf_counter()

    def _request(self, method, params, id):
        headers = dict(self.headers)
        if headers.get("MCP-Protocol-Version") == VERSION:
            params = {"_meta": META, **params}
            headers["Mcp-Method"] = method
            if name := params.get("name") or params.get("uri"):
                headers["Mcp-Name"] = name
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {}))
        lines = [f"{name}: {value}" for name, value in (headers | {"Content-Length": len(body)}).items()]
        return "\r\n".join(["POST /mcp HTTP/1.1", *lines, "", body]).encode()

    async def _send(self, request):
        self._writer.write(request)
        return (await self._reader.readuntil(b"\r\n\r\n")).decode().lower()

    async def _chunk(self):
        size = int(await self._reader.readline(), 16)
        return (await self._reader.readexactly(size + 2))[:-2]


async def connect_when_up(process, port, headers):
    while True:
        try:
            return await Connection.open(port, headers)
        except ConnectionRefusedError:
            expect(process.poll() is None, f"{process.args} ended with status {process.returncode}")
            await asyncio.sleep(0.01)
