"""Microsoft's browser sign-in, and sending through Graph under the rules that hold for SMTP."""

import asyncio
import json
import socket
from datetime import UTC

import httpx2
import pytest

from mailmcp.admin.doctor import live
from mailmcp.admin.mailboxes import logins, setup
from mailmcp.admin.mailboxes.choices import Choices, apply
from mailmcp.app import Replica
from mailmcp.errors import Invalid, SignInRefused, Unavailable
from mailmcp.remote import graph
from mailmcp.remote.providers import oauth
from mailmcp.remote.smtp import OutcomeUnknown, Rejected
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Identity
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from mailmcp.worker.credentials import app_of, unseal
from tests.outbox import steps
from tests.outbox.test_events import CALL, answers, hear, last_sent
from tests.servers.dovecot import letter
from tests.servers.microsoft import Microsoft, error
from tests.servers.provider_oauth import CLIENT_ID
from tests.terminal import Terminal
from tests.waiting import eventually
from tests.world import ToolError, World, first_owner

MAIL = b"From: me@example.com\r\nTo: ann@example.org\r\n\r\nHello\r\n"


@pytest.fixture
def microsoft():
    with Microsoft() as service:
        yield service


@pytest.fixture
def sign_in_service(microsoft):
    return microsoft


@pytest.fixture
def session(microsoft):
    microsoft.graph_tokens.add("token")
    return graph.Session(microsoft.base_url, microsoft.user, "token", 60)


def lose_the_answer(microsoft):
    def fault(request):
        microsoft.accept(request)
        raise ConnectionResetError

    microsoft.faults.append(fault)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (error(400, "ErrorInvalidRecipients"), Rejected),
        (error(403, "ErrorSendAsDenied"), Rejected),
        (error(403, "ErrorAccessDenied"), SignInRefused),
        ((413, {}, b"<html>"), Rejected),
        (error(429, "ApplicationThrottled"), Unavailable),
        (error(500, "generalException"), OutcomeUnknown),
        (error(503, "serviceNotAvailable"), OutcomeUnknown),
        ((504, {}, b""), OutcomeUnknown),
        ((200, {}, b""), OutcomeUnknown),
        ((307, {"Location": "/v1.0/me/sendMail"}, b""), OutcomeUnknown),
    ],
)
async def test_only_an_answer_that_proves_a_refusal_lets_a_mail_go_again(microsoft, session, answer, outcome):
    microsoft.faults.append(answer)
    with pytest.raises(outcome):
        await session.data(MAIL)
    assert len(microsoft.requests) == 1


async def test_a_connection_that_never_opened_leaves_no_doubt():
    with socket.socket() as closed, pytest.raises(Unavailable):
        closed.bind(("127.0.0.1", 0))
        await graph.Session(f"http://127.0.0.1:{closed.getsockname()[1]}", "me", "token", 60).data(MAIL)


async def test_the_largest_mail_fits_a_request_and_one_byte_more_is_refused(microsoft, session):
    largest = (MAIL + (b"x" * 998 + b"\r\n") * 3000)[: graph.LARGEST_MAIL]
    await session.envelope("me@example.com", ["ann@example.org"], largest)
    await session.data(largest)
    assert microsoft.received[0].data == largest
    with pytest.raises(Rejected, match="at most 3,000,000"):
        await session.envelope("me@example.com", ["ann@example.org"], largest + b"x")


async def test_a_blocked_device_code_names_the_way_round(microsoft):
    with pytest.raises(SignInRefused, match=r"AADSTS53003.*--browser"):
        await oauth.sign_in_by_device_code(microsoft.app(), lambda *_: None)


@pytest.mark.parametrize(
    ("chosen", "smtp", "through_graph"),
    [
        ({}, True, True),
        ({"smtp": "smtp.office365.com:587"}, True, False),
        ({"smtp": " Graph"}, False, True),
        ({"smtp": "none"}, False, False),
        ({"read_only": True}, False, False),
        ({"oauth_url": "https://login.example.test"}, True, False),
    ],
)
async def test_a_microsoft_address_may_use_either_way_unless_one_is_chosen(
    installation, chosen, smtp, through_graph
):
    config, _ = await setup.propose(first_owner(installation), "me@outlook.com", Choices(**chosen))
    assert (bool(config.smtp), config.graph) == (smtp, graph.URL if through_graph else "")
    assert apply(config, Choices(use_password=True), UTC).graph == ""


@pytest.mark.parametrize(
    ("address", "chosen", "words"),
    [
        ("me@gmail.com", {"smtp": "graph"}, "--oauth microsoft"),
        ("me@outlook.com", {"smtp": "graph", "oauth_url": "https://login.example.test"}, "--graph-url"),
        ("me@outlook.com", {"graph_url": "http://graph.example.test"}, "HTTPS"),
    ],
)
async def test_no_token_goes_to_a_graph_that_it_is_not_for(installation, address, chosen, words):
    with pytest.raises(Invalid, match=words):
        await setup.propose(first_owner(installation), address, Choices(**chosen))


async def add(installation, microsoft, account, smtp, /, **chosen):
    """Add the account as the CLI or a page does, with a sign-in in the browser."""
    servers = {"imap": account.url, "smtp": smtp.url, "ca_pem": account.server.ca_pem + smtp.ca_pem}
    client = {"oauth": "microsoft", "client_id": CLIENT_ID, "oauth_url": microsoft.base_url}
    choices = Choices(**servers | client | chosen, graph_url=microsoft.base_url, send="auto")
    config, _ = await setup.propose(first_owner(installation), account.address, choices)
    app, authorization = app_of(config, ""), oauth.Authorization("http://localhost:1234/")
    back = httpx2.get(authorization.page(app, account.address), trust_env=False).headers["location"]
    tokens = await authorization.tokens(app, httpx2.URL(back).params)
    return await setup.add(first_owner(installation), config, logins.with_tokens("", tokens))


async def test_smtp_is_kept_where_it_works(installation, microsoft, oauth_account, smtp):
    config = (await add(installation, microsoft, oauth_account[0], smtp)).config
    assert (config.smtp, config.graph) == (smtp.url, "")


async def test_the_live_check_sends_through_graph_and_spends_no_refresh_token(
    installation, microsoft, oauth_account, smtp
):
    def deliver_and_file(request):
        answer = microsoft.accept(request)
        for folder in ("INBOX", "Sent"):
            oauth_account[0].append(microsoft.received[-1].data, folder)
        return answer

    microsoft.faults.append(deliver_and_file)
    mailbox, findings = await add(installation, microsoft, oauth_account[0], smtp, smtp="graph"), []
    await live.examine(installation, mailbox, lambda copy: Replica(copy).working(), findings.append)
    assert [each for each in findings if each.status != "ok"] == []
    assert len(microsoft.received) == 1
    assert microsoft.refresh_tokens == {unseal(installation.vault, mailbox).refresh_token}


async def test_an_invitation_goes_through_graph_and_its_answer_cancels_the_reminder(
    installation, microsoft, oauth_account, smtp
):
    account = oauth_account[0]
    await add(installation, microsoft, account, smtp, smtp="graph")
    async with World(installation, account, smtp).running() as world:
        agent = await world.agent()
        draft = await steps.write(agent, event=CALL)
        await steps.send(agent, draft, unless_replied=True)
        await agent.settled(draft["draft"], "sent")
        _, method, event = last_sent(microsoft)
        account.append(microsoft.received[0].data, "Sent")
        await jobs.ask(world.db, (await world.db.read(mailboxes.every))[0], Refresh())
        reminder = await agent.create_draft(message=(await agent.find("in:sent"))["message"], mode="reply")
        await steps.send(agent, reminder, send_at="in 1 day", unless_replied=True)
        await hear(world, agent, event, ("ann@example.org", "ann@example.org", "ACCEPTED"))
        await agent.settled(reminder["draft"], "cancelled")
        assert (method, await answers(agent, draft)) == ("REQUEST", {"ann@example.org": "accepted"})
    assert len(microsoft.received) == 1


async def test_a_bounce_finds_its_draft_by_the_copy_in_sent_where_the_id_was_replaced(
    installation, microsoft, oauth_account, smtp
):
    account = oauth_account[0]
    mailbox = await add(installation, microsoft, account, smtp, smtp="graph")
    async with World(installation, account, smtp).running() as world:
        agent = await world.agent()
        sent = [await steps.write(agent, subject=subject) for subject in ("kept", "named", "unnamed")]
        for draft in sent:
            await steps.send(agent, draft)
            await agent.settled(draft["draft"], "sent")
        kept, named, unnamed = (each.data for each in microsoft.received)

        def as_number(number, raw, first_id=b"X-Other"):
            return raw.replace(b"Message-ID:", b"Message-ID: <%d@outlook.test>\r\n%b:" % (number, first_id))

        def bounce(number):
            text, daemon = f"Failed.\r\n\r\nMessage-ID: <{number}@outlook.test>", "postmaster@example.org"
            account.append(letter("Undeliverable", text, daemon, x_failed_recipients=f"{number}@example.org"))

        bounce(1)  # before the copy that explains it
        await agent.find("Undeliverable")
        copies = [kept, as_number(0, kept), as_number(1, named, b"X-Microsoft-Original-Message-ID")]
        for raw in (*copies, as_number(2, unnamed)):
            account.append(raw, "Sent")
        await jobs.ask(world.db, mailbox, Refresh())
        bounce(0)  # of the owner's own mail with that subject
        bounce(2)
        await jobs.ask(world.db, mailbox, Refresh())
        found = [(await agent.get_draft(draft=each["draft"])).get("bounces", []) for each in sent]
    assert [[each["recipient"] for each in own] for own in found] == [
        [],
        ["1@example.org"],
        ["2@example.org"],
    ]


async def test_mail_goes_through_graph_from_the_approved_address_or_not_at_all(
    installation, microsoft, oauth_account, smtp, monkeypatch
):
    account = oauth_account[0]
    mailbox = await add(installation, microsoft, account, smtp, smtp="graph")
    async with World(installation, account, smtp).running() as world:
        identities = [*mailbox.config.identities, Identity(address="alias@example.com")]
        await steps.configure(world, mailbox, identities=identities)
        agent = await world.agent()
        draft = await steps.write(agent, **{"from": "alias@example.com"})
        with pytest.raises(ToolError, match=f"would send it from {account.address}.*`from`"):
            await steps.send(agent, draft)
        await steps.send(agent, await steps.edit(agent, draft, **{"from": account.address}))
        await agent.settled(draft["draft"], "sent")

        microsoft.user = "deputy@example.com"  # who may open the mailbox, and has signed in to it
        draft = await steps.write(agent)
        monkeypatch.setattr("mailmcp.mail.drafts.sending.OUTCOME_SECONDS", 0)
        await steps.send(agent, draft)

        async def refused():
            return (await world.db.read(mailboxes.get, mailbox.id)).send_problem.why

        assert "this mailbox's own" in await eventually(refused)
    assert [mail.sender for mail in microsoft.received] == [account.address]


async def test_with_smtp_turned_off_mail_goes_through_graph_at_most_once(
    cli, installation, microsoft, oauth_account, smtp
):
    account, flags = oauth_account
    smtp.access_tokens = set()
    more = ("--oauth", "microsoft", "--graph-url", microsoft.base_url, "--display-name", "Me", "--no-wait")
    with Terminal("mailbox", "add", *flags, *more, "--send", "auto") as terminal:
        terminal.choose_password()
        httpx2.get(terminal.expect(r"(http://\S+/authorize\S+)\s")[1], trust_env=False, follow_redirects=True)
        terminal.expect("goes through Microsoft Graph")
        assert terminal.finish() == 0, terminal.screen

    async with World(installation, account, smtp).running() as world:
        agent = await world.agent()

        async def send(state, **more):
            draft = await agent.create_draft(to=["ann@example.org"], subject=state, body="Hello", **more)
            for _ in range(2):
                await agent.send_draft(draft=draft["draft"], revision=draft["revision"])
                settled = await agent.settled(draft["draft"], state)
                if state != "sent":
                    break
            return settled

        await send("sent", bcc=["bo@example.net"])
        [mail] = microsoft.received
        assert mail.recipients == ["ann@example.org", "bo@example.net"]

        microsoft.graph_tokens.clear()
        microsoft.faults.append(error(429, "ApplicationThrottled", **{"Retry-After": "1"}))
        await send("sent")
        assert len(microsoft.received) == 2

        lose_the_answer(microsoft)
        assert "Sent Items" in (await send("unknown"))["problem"]

        with pytest.raises(ToolError, match="3,000,000"):
            await send("sent", attachments=[{"name": "big.txt", "text": "é" * 1_300_000}])

        microsoft.pages["/v1.0/me/sendMail"] = error(401, "InvalidAuthenticationToken")
        await send("queued")

        async def refused():
            return (await installation.db.read(mailboxes.every))[0].send_problem.text("terminal")

        assert "--sign-in" in await eventually(refused)
    assert len(microsoft.received) == 3
    assert account.messages("Sent") == {}  # Graph files it
    findings = json.loads((await asyncio.to_thread(cli, "doctor", "--json", status=1)).stdout)
    assert [each["check"] for each in findings if each["status"] == "failed"] == [f"{account.address} Graph"]
