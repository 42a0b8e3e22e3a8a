"""Four replicas act as one server, through the Caddyfile and the nginx.conf that we ship."""

import asyncio
import itertools
import re
import secrets
from dataclasses import replace

import httpx2
from sqlalchemy import select

from mailmcp.admin.doctor import public_url
from mailmcp.agent.gate import LARGEST_BODY
from mailmcp.store.tables.auth import rates
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import request


async def test_a_cursor_from_one_replica_goes_on_at_the_others(cluster, agent):
    subjects, more = [], {}
    for replica in cluster.replicas:
        page = await agent.call(replica, "search_messages", limit=2, **more)
        subjects += [message["subject"] for message in page["messages"]]
        more = {"cursor": page.get("next_cursor")}
    assert subjects == [f"Note {number}" for number in reversed(range(8))]


async def test_a_draft_passes_from_replica_to_replica(cluster, agent, mailbox, smtp):
    first, second, third, fourth = cluster.replicas
    draft = await agent.draft(first, mailbox)
    updated = await agent.call(second, "update_draft", **draft, body="On Friday.")
    await agent.call(third, "send_draft", draft=draft["draft"], revision=updated["revision"])
    await agent.reaches(fourth, draft, "sent")
    (mail,) = smtp.received
    assert b"On Friday." in mail.data


async def test_calls_go_round_all_four_replicas(cluster, proxy, agent):
    def served():
        return [replica.log.count(" list_mailboxes ") for replica in cluster.replicas]

    async def all_have_served():
        await agent.call(proxy, "list_mailboxes")
        return all(now > then for now, then in zip(served(), before, strict=True))

    before = served()
    await eventually(all_have_served)


async def test_streams_on_all_four_hear_one_new_mail_unbuffered(cluster, proxy, agent, mailbox, account):
    uri = f"mail://mailbox/{mailbox.handle}/inbox"
    async with agent.listening([*cluster.replicas, *[proxy] * 4], uri) as streams:
        account.append(letter("Fresh"))
        # A proxy that buffered would keep these few bytes for as long as the stream is open.
        for stream in streams:
            heard = await anext(stream)
            assert (heard["method"], heard["params"]["uri"]) == ("notifications/resources/updated", uri)


async def test_a_stream_that_its_client_drops_ends_at_the_replica(cluster, proxy, agent, mailbox):
    def ended():
        return sum(replica.log.count(f'"{agent.name}" subscriptions/listen') for replica in cluster.replicas)

    async with agent.listening([proxy], f"mail://mailbox/{mailbox.handle}"):
        assert not ended()
    await eventually(ended, 10)


async def test_twenty_sends_at_once_deliver_one_mail(proxy, agent, mailbox, smtp, account):
    draft = await agent.draft(proxy, mailbox)
    results = await asyncio.gather(*(agent.call(proxy, "send_draft", **draft) for _ in range(20)))
    assert {result["state"] for result in results} <= {"queued", "sending", "sent"}
    await agent.reaches(proxy, draft, "sent")
    await eventually(lambda: account.messages("Sent"))
    assert len(smtp.received) == smtp.reached["data"] == len(account.messages("Sent")) == 1


async def test_busy_replicas_share_two_imap_connections(cluster, agent, imap_connections, most_connections):
    messages = await agent.search(cluster.replicas[0], "")
    flagging = [
        agent.call(replica, "flag_messages", messages=[message["message"]], flagged=True)
        for replica, message in zip(itertools.cycle(cluster.replicas), messages)
    ]
    assert [result["changed"] for result in await asyncio.gather(*flagging)] == [1] * 8
    await eventually(lambda: most_connections() >= 2)
    assert most_connections() == 2


async def test_the_largest_request_passes_and_a_larger_one_is_refused(proxy, agent):
    call = request("tools/list", token=agent.token)
    body = httpx2.Request("POST", proxy.url, json=call["json"]).content
    headers = call["headers"] | {"Content-Type": "application/json"}
    largest = await agent.http.post(f"{proxy.url}/mcp", content=body.ljust(LARGEST_BODY), headers=headers)
    assert largest.json()["result"]["tools"]

    async def stalling():
        yield body.ljust(2**20)
        await asyncio.sleep(1.5)
        yield b" " * (LARGEST_BODY + 1 - 2**20)

    length = {"Content-Length": str(LARGEST_BODY + 1)}
    larger = await agent.http.post(f"{proxy.url}/mcp", content=stalling(), headers=headers | length)
    assert (larger.status_code, "48 MB" in larger.text) == (413, True)
    # A client whose token has expired must hear so, however much it was sending.
    headers["Authorization"] = "Bearer expired"
    expired = await agent.http.post(f"{proxy.url}/mcp", content=body.ljust(LARGEST_BODY), headers=headers)
    assert expired.status_code == 401


async def test_errors_metadata_and_the_owners_pages_pass_through(cluster, proxy):
    async with cluster.http(base_url=proxy.url) as http:
        refused = await http.post("/mcp", **request("tools/list"))
        metadata = await http.get("/.well-known/oauth-protected-resource/mcp")
        issuer = await http.get("/.well-known/oauth-authorization-server")
        page = await http.get("/", follow_redirects=True)
    assert refused.status_code == refused.json()["error"]["code"] == 401
    assert f'resource_metadata="{cluster.url}/.well-known/' in refused.headers["www-authenticate"]
    assert metadata.json()["resource"] == f"{cluster.url}/mcp"
    assert issuer.json()["issuer"] == cluster.url
    assert page.headers["content-type"].startswith("text/html")
    assert "max-age" in page.headers["strict-transport-security"]


async def test_the_doctor_finds_no_fault_in_the_proxy(cluster, proxy, installation, monkeypatch):
    monkeypatch.setattr(public_url, "verifying_context", lambda: cluster.tls)
    settings = installation.settings.model_copy(update={"public_url": proxy.url})
    found = [each.status async for each in public_url.examine(replace(installation, settings=settings))]
    # Only one of the two proxies can have the address that the replicas call their own.
    assert found == ["ok", "ok" if proxy.url == cluster.url else "failed", "ok"]


async def test_only_the_proxy_is_believed_about_a_clients_address(cluster, proxy, installation):
    """The limit on requests without a token counts by address, which shows who was believed."""
    network = f"127.{secrets.randbelow(250) + 1}.{secrets.randbelow(250)}"
    call = request("server/discover")
    call["headers"]["X-Forwarded-For"] = f"{network}.99"

    async def counted():
        for source, at in ((f"{network}.1", proxy), (f"{network}.2", cluster.replicas[0])):
            transport = httpx2.AsyncHTTPTransport(verify=cluster.tls, local_address=source)
            async with cluster.http(transport=transport) as http:
                assert (await http.post(f"{at.url}/mcp", **call)).status_code == 200
        keys = await installation.db.read(lambda tx: tx.scalars(select(rates.c.key)).all())
        addresses = {key.split()[-1] for key in keys if network in key}
        return len(addresses) > 1 and addresses

    assert await eventually(counted) == {f"{network}.1", f"{network}.2"}


async def test_the_log_has_one_line_a_call_and_no_mail_or_secret(cluster, proxy, agent, mailbox, account):
    account.append(letter("Zebra subject", "Quokka body", sender="Yak <yak@example.org>"))
    cursor = (await agent.call(proxy, "wait_for_changes", mailbox=mailbox.handle))["cursor"]
    (hit,) = await eventually(lambda: agent.search(proxy, "quokka"))
    await agent.call(proxy, "read_message", message=hit["message"])
    draft = await agent.draft(proxy, mailbox, body="Narwhal")
    await agent.call(proxy, "send_draft", **draft)
    await agent.post(proxy, "read_message", message="Okapi\nforged line")

    def lines():
        every = [line for replica in cluster.replicas for line in replica.log.splitlines()]
        own = [line for line in every if f'"{agent.name}"' in line]
        return len(own) >= agent.calls and own

    logged = await eventually(lines)
    assert len(logged) == agent.calls
    assert all(re.fullmatch(r'\S+ INFO ".+" \w+ 200( \w+)? [\d.]+ms', line) for line in logged), logged
    everything = "".join(each.log for each in [*cluster.replicas, proxy]).lower()
    key = (cluster.folder / "home/secret.key").read_text().split()[0]
    private = [
        "zebra",
        "quokka",
        "yak@",
        "narwhal",
        "okapi",
        "ann@",
        account.password,
        agent.token,
        cursor,
        key,
    ]
    assert [word for word in private if word.lower() in everything] == []
