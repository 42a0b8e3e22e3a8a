"""What revision 2026-07-28, and the older ones, ask of the endpoint."""

import json
import logging

import pytest

from mailmcp.agent import gate, server
from mailmcp.agent.tools import TOOLS
from mailmcp.store.auth.grants import DRAFT, READ
from tests.world import VERSION, request

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
LISTS = {
    "tools/list": ("tools", "private"),
    "resources/list": ("resources", "private"),
    "resources/templates/list": ("resourceTemplates", "public"),
    "prompts/list": ("prompts", "public"),
}


def fault(response):
    return response.status_code, response.json()["error"]["code"]


async def test_discovery_and_health_need_no_token(world):
    response = await world.post("server/discover")
    result = response.json()["result"]
    assert VERSION in result["supportedVersions"]
    assert result["capabilities"]["resources"] == {"subscribe": True, "listChanged": True}
    assert "logging" not in result["capabilities"]
    assert "send_draft" in result["instructions"]
    assert "mcp-session-id" not in response.headers
    assert (await world.http.get("/healthz")).status_code == 200


@pytest.mark.parametrize("token", [None, "not.a.token"])
async def test_any_other_method_is_challenged(world, token):
    response = await world.post("tools/list", token=token)
    assert response.status_code == 401
    challenge = response.headers["www-authenticate"]
    assert ('error="invalid_token"' in challenge) == bool(token)
    metadata = await world.http.get(challenge.split('resource_metadata="')[1].split('"')[0])
    assert metadata.json()["resource"] == f"{world.url}/mcp"


async def test_faults_of_the_envelope_get_their_status_and_code(world):
    token = await world.token()

    async def send(change, method="tools/list", params=None):
        made = request(method, params, token)
        change(made["json"]["params"], made["headers"])
        return await world.http.post("/mcp", **made)

    assert fault(await send(lambda params, _: params.pop("_meta"))) == (400, -32602)
    assert fault(await send(lambda params, _: params["_meta"].popitem())) == (400, -32602)
    assert fault(await send(lambda _, headers: headers.pop("Mcp-Method"))) == (400, -32020)
    assert fault(await send(lambda _, headers: headers.pop("MCP-Protocol-Version"))) == (400, -32020)
    call = ("tools/call", {"name": "list_mailboxes"})
    assert fault(await send(lambda _, headers: headers.update({"Mcp-Name": "other"}), *call)) == (400, -32020)

    def future(params, headers):
        params["_meta"][VERSION_KEY] = headers["MCP-Protocol-Version"] = "2099-01-01"

    response = await send(future)
    assert fault(response) == (400, -32022)
    assert VERSION in response.json()["error"]["data"]["supported"]
    for method in ("no/such", "ping", "logging/setLevel"):
        assert fault(await world.post(method, {"level": "info"}, token)) == (404, -32601)
    assert (await world.post("tools/call", {"name": "nope"}, token)).json()["error"]["code"] == -32602


async def test_only_post_is_served_and_never_by_redirect(world):
    for method in ("GET", "DELETE"):
        assert (await world.http.request(method, "/mcp")).status_code == 405
    assert (await world.http.post("/mcp/", **request("server/discover"))).status_code == 200


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Origin", "https://evil.example", 403),
        ("Origin", "null", 403),
        ("Origin", "https://claude.ai", 200),
        ("Origin", "https://claude.ai.evil.example", 403),
        ("Origin", "http://localhost:6274", 200),
        ("Host", "evil.example", 421),
        ("Host", "LOCALHOST:1234", 200),
    ],
)
async def test_origin_and_host_are_checked(world, header, value, status):
    made = request("server/discover")
    made["headers"][header] = value
    assert (await world.http.post("/mcp", **made)).status_code == status


async def test_every_list_pages_by_a_cursor_that_cannot_be_forged_or_lent(world, monkeypatch):
    await world.connect()
    token, other = await world.token(), await world.token()
    for method, (key, cache_scope) in LISTS.items():
        monkeypatch.setattr(server, "LIST_PAGE", 100)
        whole = (await world.post(method, token=token)).json()["result"]
        assert (whole["cacheScope"], "nextCursor" in whole) == (cache_scope, False)
        assert whole["ttlMs"] >= 0

        monkeypatch.setattr(server, "LIST_PAGE", 3)
        page = (await world.post(method, token=token)).json()["result"]
        cursor, seen = page["nextCursor"], page[key]
        while "nextCursor" in page:
            page = (await world.post(method, {"cursor": page["nextCursor"]}, token)).json()["result"]
            seen += page[key]
        assert seen == whole[key]
        for bad, bearer in [("x" + cursor, token), ("", token), (cursor, other)]:
            assert (await world.post(method, {"cursor": bad}, bearer)).json()["error"]["code"] == -32602


async def test_a_token_is_listed_only_the_tools_that_it_may_call(world):
    listed = (await world.post("tools/list", token=await world.token([DRAFT]))).json()["result"]["tools"]
    assert {tool["name"] for tool in listed} == {
        name for name, tool in TOOLS.items() if tool.scopes == (DRAFT,)
    }


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18", "2025-11-25"])
async def test_older_clients_are_served_without_a_session(world, version):
    headers = {
        "Authorization": f"Bearer {await world.token([READ])}",
        "Accept": "application/json, text/event-stream",
    }

    async def post(method, params=None, **fields):
        body = {"jsonrpc": "2.0", "method": method, "params": params or {}, **fields}
        return await world.http.post("/mcp", json=body, headers=headers)

    hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    response = await post("initialize", hello, id=1)
    assert response.json()["result"]["protocolVersion"] == version
    assert not response.json()["result"]["capabilities"]["resources"].get("subscribe")
    assert "mcp-session-id" not in response.headers
    if version != "2025-03-26":
        headers["MCP-Protocol-Version"] = version
    assert (await post("notifications/initialized")).status_code == 202
    assert (await post("ping", id=2)).json()["result"] == {}
    called = await post("tools/call", {"name": "list_mailboxes"}, id=3)
    assert json.loads(called.json()["result"]["content"][0]["text"]) == {"mailboxes": []}
    assert (await post("resources/read", {"uri": "mail://message/msg_x"}, id=4)).json()["error"][
        "code"
    ] == -32002

    headers |= {"Mcp-Method": "tools/call", "Mcp-Name": "list_mailboxes"}
    assert (await post("tools/call", {"name": "send_draft"}, id=5)).status_code == 403


async def test_the_one_revision_with_batches_gets_them_and_each_call_is_checked(world):
    headers = {
        "Authorization": f"Bearer {await world.token([READ])}",
        "Accept": "application/json, text/event-stream",
    }
    batch = [
        {"jsonrpc": "2.0", "id": 1, "method": "ping"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "list_mailboxes"}},
    ]
    assert [reply["id"] for reply in (await world.http.post("/mcp", json=batch, headers=headers)).json()] == [
        1,
        2,
    ]
    later = headers | {"MCP-Protocol-Version": "2025-06-18"}
    assert fault(await world.http.post("/mcp", json=batch, headers=later)) == (400, -32600)
    batch[2]["params"]["name"] = "send_draft"
    assert (await world.http.post("/mcp", json=batch, headers=headers)).status_code == 403


async def test_size_and_nesting_are_served_just_under_their_limits_and_refused_far_over(world):
    token = await world.token()

    async def call(padding):
        made = request("tools/call", {"name": "list_mailboxes", "arguments": {"padding": "@"}}, token)
        body = json.dumps(made["json"]).replace('"@"', padding)
        headers = made["headers"] | {"Content-Type": "application/json"}
        return await world.http.post("/mcp", content=body, headers=headers)

    for padding in (f'"{"x" * (gate.LARGEST_BODY - 1000)}"', "[" * 190 + "]" * 190):
        assert "`padding` is not an argument" in (await call(padding)).json()["result"]["content"][0]["text"]
    assert fault(await call("[" * 10**6 + "]" * 10**6)) == (400, -32700)

    async def endless():
        for _ in range(gate.LARGEST_BODY // 2**20 * 3):
            yield b" " * 2**20

    response = await world.http.post("/mcp", content=endless(), headers=request("x", token=token)["headers"])
    assert response.status_code == 413


async def test_a_call_logs_one_line_without_its_arguments(world, caplog):
    token = await world.token()
    with caplog.at_level(logging.INFO, "mailmcp"):
        await world.post("tools/call", {"name": "search_messages", "arguments": {"query": "private"}}, token)
        await world.post("tools/call", {"name": "read_message", "arguments": {"message": "private"}}, token)
    lines = [
        record.getMessage().rpartition(" ")[0] for record in caplog.records if record.name == "mailmcp.calls"
    ]
    assert lines == ['"agent 1" search_messages 200', '"agent 1" read_message 200 refused']
