"""Uses an installed `mailmcp` as its owner and an agent would. Its argument is the command's path."""

import asyncio
import json
import os
import re
import subprocess
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BearerAuth


def read_until(demo, words):
    text = ""
    while words not in text:
        line = demo.stdout.readline()
        assert line, f"the demo ended before it said {words!r}:\n{text}"
        text += line
    return text


async def use(mailmcp, demo):
    guide = read_until(demo, "outbox approve")
    server = json.loads(re.search(r"(?ms)^\{.*?^\}", guide)[0])["mcpServers"]["mail"]
    environment = os.environ | dict(re.findall(r"(MAILMCP_HOME|MAILMCP_PASSWORD)=(\S+)", guide))

    def owner(*arguments):
        return subprocess.check_output([mailmcp, *arguments], env=environment, text=True)

    async with Client(
        server["url"], auth=BearerAuth(server["headers"]["Authorization"].split()[1])
    ) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content
            return result.structured_content

        (hit,) = (await call("search_messages", query="filename:csv"))["messages"]
        message = await call("read_message", message=hit["message"])
        assert (await call("read_attachment", attachment=message["attachments"][0]["attachment"]))["text"]
        draft = (await call("create_draft", message=hit["message"], mode="reply", body="Paid."))["draft"]
        held = await call("send_draft", draft=draft, revision=1)
        assert "password" in httpx2.get(held["approval_url"], follow_redirects=True, trust_env=False).text
        owner(
            "outbox", "approve", draft, "--code", json.loads(owner("outbox", "show", draft, "--json"))["code"]
        )
        assert (await call("send_draft", draft=draft, revision=1))["state"] == "sent"

    demo.terminate()
    assert demo.stdout.read().count(f"took a mail for {message['from']['address']}") == 1
    assert demo.wait() == 0
    print("The installed mailmcp found, read and answered a mail.")


if __name__ == "__main__":
    command = ["timeout", "600", sys.argv[1], "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        try:
            asyncio.run(use(sys.argv[1], running))
        finally:
            running.terminate()
