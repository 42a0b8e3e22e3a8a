"""Codex as the host, set up by the steps that `mailmcp connect` prints, with the test playing its model."""

import asyncio
import contextlib
import io
import json
import os
import re
import shutil
from email.message import EmailMessage
from pathlib import Path

import httpx2
import pytest
from PIL import Image

from mailmcp.admin import hosts, stdio_agents
from mailmcp.auth import owner
from mailmcp.store.auth import grants, sign_ins
from mailmcp.store.auth.grants import Access
from tests.web.browsing import PASSWORD, Browser

CODEX = os.environ.get("MAILMCP_TEST_CODEX")
SECONDS = 120
LINES = [f"Строка {n}: съешь ещё этих мягких французских булок." for n in range(1000)]

pytestmark = pytest.mark.skipif(not CODEX, reason="MAILMCP_TEST_CODEX names no program")


class Model:
    """Serves OpenAI's Responses API. Each request waits for the test to say what the model does next."""

    def __init__(self):
        self._requests = asyncio.Queue()
        self._calls = 0

    async def serve(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        if head.startswith("POST") and "/responses " in head:
            length = int(re.search(r"(?i)content-length: (\d+)", head)[1])
            await self._requests.put((json.loads(await reader.readexactly(length)), writer))
        else:
            writer.write(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n")
            writer.close()

    async def listen(self):
        self.request, self._writer = await asyncio.wait_for(self._requests.get(), SECONDS)

    @property
    def tools(self):
        """The namespace of each MCP tool that the model is offered, by the tool's name."""
        groups = [each for each in self.request["tools"] if each["type"] == "namespace"]
        return {tool["name"]: group["name"] for group in groups for tool in group["tools"]}

    def say(self, item):
        events = [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}},
        ]
        self._writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        self._writer.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
        self._writer.close()

    async def see(self, tool, **arguments):
        """Calls a tool, and returns the parts of what Codex shows the model."""
        self._calls += 1
        named = {"name": tool, "namespace": self.tools[tool], "call_id": f"call_{self._calls}"}
        self.say({"type": "function_call", "arguments": json.dumps(arguments), **named})
        await self.listen()
        output = [each for each in self.request["input"] if "output" in each][-1]["output"]
        return [{"type": "input_text", "text": output}] if isinstance(output, str) else output

    async def call(self, tool, **arguments):
        text = "".join(part.get("text", "") for part in await self.see(tool, **arguments))
        assert "{" in text, text
        return json.loads(text[text.index("{") :])


class Codex:
    def __init__(self, home):
        self.home = home
        self.variables = {"HOME": str(home), "PATH": os.path.dirname(shutil.which("node"))}
        (home / ".codex").mkdir(parents=True)

    def configure(self, steps):
        (table,) = [step.code for step in steps if step.code.startswith("[mcp_servers")]
        if not any(line.startswith("required") for line in table.splitlines()):
            table += "\nrequired = true"  # as the last step says
        # Nobody is there to confirm a call that writes.
        (self.home / ".codex/config.toml").write_text(f'{table}\ndefault_tools_approval_mode = "approve"\n')

    @contextlib.asynccontextmanager
    async def running(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(CODEX, "-c", 'mcp_oauth_credentials_store="file"', *arguments),
            env=self.variables,
            cwd=self.home,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            yield process
            await asyncio.wait_for(process.wait(), SECONDS)
        finally:
            if process.returncode is None:
                process.terminate()
            print((await process.communicate())[0].decode()[-3000:])
        assert process.returncode == 0

    @contextlib.asynccontextmanager
    async def session(self):
        model = Model()
        async with await asyncio.start_server(model.serve, "127.0.0.1") as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            provider = f'model_providers.test={{name="test", base_url="{url}", wire_api="responses"}}'
            options = ["-c", provider, "-c", 'model_provider="test"', "--model", "scripted"]
            # The limit of every model that Codex knows. One that it does not know gets a quarter.
            options += ["-c", "tool_output_token_limit=10000"]
            async with self.running("exec", *options, "--skip-git-repo-check", "Go."):
                await model.listen()
                yield model
                done = [{"type": "output_text", "text": "Done."}]
                model.say({"type": "message", "role": "assistant", "content": done})

    async def sign_in(self, *options, pick=None):
        """Runs `codex mcp login`, and allows it as the owner."""
        async with self.running("mcp", "login", "mail", *options) as process, httpx2.AsyncClient() as http:
            while not (
                found := re.search(rb"http://\S+/authorize\S+", line := await process.stdout.readline())
            ):
                assert line, "Codex printed no address."
            browser, url = Browser(http), httpx2.URL(found[0].decode())
            http.base_url = url.copy_with(raw_path=b"/")
            await browser.sign_in()
            page = await browser.open(url)
            if pick:
                page = await browser.submit(page, pick=pick)
            await browser.follow(await browser.submit(page, answer="allow"))


@pytest.fixture(autouse=True)
def only_loopback():
    """Fails unless the network is cut off, since Codex calls its maker's servers if it can."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    routes += [
        line for line in Path("/proc/net/ipv6_route").read_text().splitlines() if not line.endswith(" lo")
    ]
    assert routes == [], "Run this through tests/interop/run, which cuts off the network."


@pytest.fixture
async def codex(only_loopback, world, tmp_path):
    """A Codex that is not yet set up. The mailbox holds a long Russian mail with a picture."""
    picture, mail = io.BytesIO(), EmailMessage()
    Image.new("RGB", (64, 48), "teal").save(picture, "PNG")
    mail["From"], mail["Subject"] = "Ann <ann@example.org>", "Report"
    mail.set_content("\n".join(LINES))
    mail.add_attachment(picture.getvalue(), "image", "png", filename="chart.png")
    world.account.fill([mail.as_bytes()])
    await world.connect()
    await owner.set_password(world.db, PASSWORD)
    return Codex(tmp_path / "codex")


@pytest.mark.parametrize("way", ["token", "oauth", "stdio"])
async def test_the_model_reads_a_long_mail_whole_sees_its_picture_and_replies(world, codex, way):
    host = hosts.HOSTS["codex"]
    if way == "stdio":
        await stdio_agents.allow(world.owner, Access(), Access())
        codex.configure(hosts.stdio_steps(host, world.owner))
    elif way == "token":
        codex.variables[hosts.VARIABLE] = token = await world.token()
        codex.configure(hosts.http_steps(host, f"{world.url}/mcp", token))
    else:
        codex.configure(hosts.http_steps(host, f"{world.url}/mcp"))
        await codex.sign_in()

    async with codex.session() as model:
        (hit,) = (await model.call("search_messages", query="report"))["messages"]
        pages = [await model.call("read_message", message=hit["message"])]
        while cursor := pages[-1].get("next_cursor"):
            pages.append(await model.call("read_message", message=hit["message"], cursor=cursor))
        assert "".join(page["text"] for page in pages).splitlines() == LINES

        seen = await model.see("read_attachment", attachment=pages[0]["attachments"][0]["attachment"])
        assert "input_image" in [part["type"] for part in seen] and "chart.png" in json.dumps(seen)
        assert "Call search_messages" in json.dumps(await model.see("read_message", message="nonsense"))

        draft = await model.call("create_draft", message=hit["message"], mode="reply", body="Thanks.")
        for _ in range(2):
            sent = await model.call("send_draft", draft=draft["draft"], revision=draft["revision"])
        assert sent["state"] == "sent"
    assert [mail.recipients for mail in world.smtp.received] == [["ann@example.org"]]


@pytest.mark.parametrize("registration", ["cimd", "dcr"])
async def test_after_signing_in_again_it_is_the_same_agent_with_its_drafts(world, codex, registration):
    options = ("--oauth-client-registration", registration)
    codex.configure(hosts.http_steps(hosts.HOSTS["codex"], f"{world.url}/mcp"))
    await codex.sign_in(*options)
    async with codex.session() as model:
        draft = await model.call("create_draft", to=["ann@example.org"], subject="Hi", body="Hello.")

    (agent,) = await world.db.read(grants.agents)
    await codex.sign_in(*options, pick=agent.grant.id if registration == "dcr" else None)
    async with codex.session() as model:
        assert (await model.call("get_draft", draft=draft["draft"]))["subject"] == "Hi"
    assert [each.grant_id for each in await world.db.read(sign_ins.every)] == [agent.grant.id] * 2
