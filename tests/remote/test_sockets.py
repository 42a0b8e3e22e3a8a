"""Which port and which addresses a connection goes to."""

import socket
from dataclasses import replace

import pytest

from mailmcp.errors import Invalid, Unavailable
from mailmcp.remote import imap, public, sockets, webhook
from mailmcp.remote import smtp as submission
from mailmcp.remote.servers import Login
from mailmcp.settings import Settings, load_settings
from tests.servers.https import WebServer
from tests.servers.smtp import SmtpServer


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


async def test_the_other_submission_port_is_tried_with_its_own_protection(closed_port, monkeypatch):
    with SmtpServer("starttls") as smtp:
        monkeypatch.setattr(submission, "OTHER_PORT", {closed_port: (smtp.port, "starttls")})
        first = replace(smtp.server, port=closed_port, security="tls")
        assert (await submission.check(first, smtp.login()))[0] == smtp.server
        assert smtp.logins == [("owner@example.com", True)]


async def test_two_closed_ports_point_at_the_hosting_company(smtp, closed_port, monkeypatch):
    monkeypatch.setattr(submission, "OTHER_PORT", {closed_port: (closed_port, "starttls")})
    with pytest.raises(Unavailable, match="VPS, its provider is the likely cause"):
        await submission.check(replace(smtp.server, port=closed_port), smtp.login())


async def test_a_server_that_answers_and_refuses_is_not_tried_on_another_port(smtp, monkeypatch):
    monkeypatch.setattr(submission, "OTHER_PORT", {smtp.port: (smtp.port, "tls")})
    smtp.fail("greeting", "554 Not today")
    with pytest.raises(Unavailable, match="Not today"):
        await submission.check(smtp.server, smtp.login())


async def test_a_dead_address_gives_way_to_the_next(smtp, monkeypatch):
    async def resolve(host):
        return ["::1", "127.0.0.1"]  # the server listens only on the second

    monkeypatch.setattr(public, "resolve", resolve)
    with await sockets.open_socket(smtp.server) as opened:
        assert opened.getpeername() == ("127.0.0.1", smtp.port)


@pytest.mark.parametrize("check", [imap.check_login, submission.check])
async def test_a_guarded_server_at_a_private_address_is_never_called(smtp, check):
    guarded = replace(smtp.server, host="localhost", permits=public.for_pages(Settings()).permits)
    with pytest.raises(Unavailable, match="MAILMCP_PRIVATE_NETWORKS"):
        await check(guarded, Login("me", "secret"))
    assert smtp.reached["greeting"] == 0


def test_the_setting_allows_the_networks_that_it_names_and_no_others(monkeypatch):
    permits = public.for_pages(Settings(private_networks="192.168.1.7/24; ::1")).permits
    addresses = ["192.168.1.200", "::1", "192.168.2.1", "127.0.0.1", "::ffff:192.168.1.200"]
    assert [address for address in addresses if permits(address)] == addresses[:2]
    monkeypatch.setenv("MAILMCP_PRIVATE_NETWORKS", "yes")
    with pytest.raises(Invalid, match="such as 127"):
        load_settings()


async def test_a_webhook_from_a_page_is_called_only_where_the_setting_allows():
    with WebServer(tls=False) as web:
        web.pages["/topic"] = (200, {}, b"")
        url = web.url("/topic", "me:secret@127.0.0.1")
        with pytest.raises(Unavailable, match="MAILMCP_PRIVATE_NETWORKS"):
            await webhook.post(url, "No", network=public.for_pages(Settings()))
        await webhook.post(url, "Allowed", network=public.for_pages(Settings(private_networks="127.0.0.1")))
        await webhook.post(url, "From the command line")
    assert [request.body for request in web.requests] == [b"Allowed", b"From the command line"]
    assert web.requests[0].headers["host"] == f"127.0.0.1:{web.port}"
