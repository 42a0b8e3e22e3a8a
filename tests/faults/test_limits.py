"""Limits, just under and far over, against a real `mailmcp serve` whose memory and time the kernel caps."""

import asyncio
import base64
import contextlib
import hashlib
import json
import random
import resource

import pytest

from mailmcp.agent import feed, gate
from mailmcp.mime.message.parts import MAX_DEPTH, MAX_PARTS
from mailmcp.query.language.parser import MAX_LENGTH
from mailmcp.store.auth.grants import SCOPES
from mailmcp.worker.actions.original import MAX_BYTES
from tests.cluster import BareAgent, Cluster
from tests.mails import file, multipart, nested, part
from tests.waiting import eventually
from tests.world import add_mailbox, request, synced

MEMORY_CAP = 2**30
CPU_SECONDS_CAP = 120


@pytest.fixture(scope="module")
def cluster():
    with Cluster(proxies=(), replicas=1) as cluster:
        yield cluster


@pytest.fixture
def server(cluster):
    cluster.heal()
    (server,) = cluster.replicas
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))
    logged = len(server.log)
    yield server
    assert server.running and "ERROR" not in server.log[logged:]


@pytest.fixture
async def installation(cluster):
    async with cluster.installation() as installation:
        yield installation


@pytest.fixture
async def agent(cluster, installation):
    async with cluster.http() as http:
        yield await BareAgent.of(installation, http, scopes=SCOPES)


@pytest.fixture
def pad(server, agent):
    """Posts this JSON as an unknown argument, which the tool refuses if the call gets that far."""

    async def post(padding):
        made = request("tools/call", {"name": "list_mailboxes", "arguments": {"padding": "@"}}, agent.token)
        body = json.dumps(made["json"]).replace('"@"', padding)
        headers = made["headers"] | {"Content-Type": "application/json"}
        response = await agent.http.post(f"{server.url}/mcp", content=body, headers=headers)
        return "served" if "`padding` is not an argument" in response.text else response.status_code

    return post


@pytest.fixture
def receive(server, installation, agent, account, smtp):
    """Puts a message in a mailbox of its own, and reads it."""

    async def read(raw):
        account.fill([b"Subject: Kept\n" + raw])
        mailbox = await synced(installation, await add_mailbox(installation, account, smtp))
        (hit,) = (await agent.call(server, "search_messages", mailbox=mailbox.handle))["messages"]
        message = await agent.call(server, "read_message", message=hit["message"])
        assert message["subject"] == "Kept"
        return message

    return read


def with_file(data):
    return multipart(part("End"), file(data, "a.zip"))


@pytest.mark.parametrize("start", ["", "🎉"], ids=["ascii", "wide"])
async def test_the_largest_request_is_served(pad, start):
    assert await pad(f'"{start}{"x" * (gate.LARGEST_BODY - 1000)}"') == "served"


async def test_an_endless_request_is_refused(server, agent):
    async def endless():
        for _ in range(500):
            yield b" " * 2**20

    headers = request("tools/list", token=agent.token)["headers"]
    # The client sends it all before it reads the answer.
    assert (await agent.http.post(f"{server.url}/mcp", content=endless(), headers=headers)).status_code == 413


async def test_json_nesting(pad):
    assert await pad("[" * 190 + "]" * 190) == "served"
    assert await pad("[" * 10**5 + "]" * 10**5) == 400


@pytest.mark.parametrize("value", ["[]", "{}", '"a"', "1.5"])
async def test_json_values(pad, value):
    def many(count):
        return "[" + f"{value}," * count + "0]"

    assert await pad(many(gate.MOST_TOKENS // 2 - 100)) == "served"
    assert await pad(many(gate.LARGEST_BODY // (len(value) + 1) - 1000)) == 400


async def test_punctuation_in_a_string_counts_for_nothing(pad):
    assert await pad(json.dumps('"a",[{\\\n' * gate.MOST_TOKENS)) == "served"


async def test_query_length(server, agent, receive):
    await receive(part("End"))
    words = [f"{number:039}" for number in range(MAX_LENGTH // 44)]
    assert await agent.search(server, " OR ".join([*words, "end"]).ljust(MAX_LENGTH))
    refused = await agent.post(server, "search_messages", query="word " * 5_000_000)
    assert "8,000" in refused.text and len(refused.text) < 1000


MESSAGES = {
    "nesting": (nested, MAX_DEPTH, 100_000),
    "parts": (lambda count: multipart(*[part("")] * (count - 2), part("End")), MAX_PARTS, 200_000),
}


@pytest.mark.parametrize("name", MESSAGES)
async def test_a_message_at_a_limit_is_read_whole(receive, name):
    make, limit, _ = MESSAGES[name]
    message = await receive(make(limit))
    assert message["text"].endswith("End") and message["warnings"] == []


@pytest.mark.parametrize("name", MESSAGES)
async def test_a_message_far_over_a_limit_says_so(receive, name):
    make, _, far_over = MESSAGES[name]
    assert {warning["code"] for warning in (await receive(make(far_over)))["warnings"]} == {"over_limit"}


async def read_file(server, agent, message):
    uri = f"mail://attachment/{message['attachments'][0]['attachment']}"
    call = request("resources/read", {"uri": uri}, agent.token)
    return (await agent.http.post(f"{server.url}/mcp", **call)).json()


def digest_of(answer):
    return hashlib.sha256(base64.b64decode(answer["result"]["contents"][0]["blob"])).digest()


async def test_many_readers_of_a_large_file_take_turns(server, agent, receive):
    data = random.Random(1).randbytes(25_000_000)
    message = await receive(with_file(data))

    async def read():
        return digest_of(await read_file(server, agent, message))

    assert await asyncio.gather(*(read() for _ in range(6))) == [hashlib.sha256(data).digest()] * 6

    uri = f"mail://attachment/{message['attachments'][0]['attachment']}"
    batch = [
        {"jsonrpc": "2.0", "id": n, "method": "resources/read", "params": {"uri": uri}} for n in range(50)
    ]
    headers = {"Authorization": f"Bearer {agent.token}", "Accept": "application/json, text/event-stream"}
    assert "one at a time" in (await agent.http.post(f"{server.url}/mcp", json=batch, headers=headers)).text


async def test_the_largest_message_gives_its_file(server, agent, receive):
    data = random.Random(1).randbytes(MAX_BYTES * 57 // 78 - 1000)
    answer = await read_file(server, agent, await receive(with_file(data)))
    assert digest_of(answer) == hashlib.sha256(data).digest()


async def test_a_far_larger_message_gives_its_text_and_refuses_its_file(server, agent, receive):
    message = await receive(with_file(bytes(MAX_BYTES * 3 // 2)))
    assert message["text"] == "End"
    assert "too large to fetch" in (await read_file(server, agent, message))["error"]["message"]


async def test_streams_per_token(server, installation, agent):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))
    held = []

    async def opens(token):
        # On bare sockets, since a client's pool of this size is slower than the server.
        call = request("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, token)
        body = json.dumps(call["json"])
        fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(body)}
        lines = [f"{name}: {value}" for name, value in (call["headers"] | fields).items()]
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write("\r\n".join(["POST /mcp HTTP/1.1", *lines, "", body]).encode())
        if opened := b"text/event-stream" in await reader.readuntil(b"\r\n\r\n"):
            held.append(stack.callback(writer.close))
        else:
            with contextlib.closing(writer):
                assert b"Too many listen streams" in await reader.readuntil(b"}")
        return opened

    with contextlib.ExitStack() as stack:
        for _ in range(feed.STREAMS_PER_TOKEN // 100 + 10):
            await asyncio.gather(*(opens(agent.token) for _ in range(100)))
        assert len(held) == feed.STREAMS_PER_TOKEN
        assert await opens((await BareAgent.of(installation, agent.http, scopes=SCOPES)).token)
        held[0]()
        await eventually(lambda: opens(agent.token))
