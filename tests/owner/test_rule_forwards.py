"""A rule's forward is an ordinary mail: under the send policy, once, never in a loop, and on record."""

import asyncio
from collections import Counter

import pytest
from sqlalchemy import text

from mailmcp.admin import outbox, rules
from mailmcp.admin.owner import Owner
from mailmcp.errors import StorageUnavailable
from mailmcp.mail.rules import forwarding
from mailmcp.outbox import approval, submission
from mailmcp.store.auth.grants import ORGANIZE, READ, SCOPES
from mailmcp.store.db import backups
from mailmcp.store.outbox import drafts
from mailmcp.store.rules import rules as stored
from mailmcp.store.worker import jobs
from mailmcp.store.worker.work import Forward, dump
from tests import mails
from tests.agent.rules.steps import approved, settled, subjects, unfinished
from tests.cluster import Cluster
from tests.proof import shell
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, words
from tests.world import ToolError, add_mailbox, synced

BOOKS = "books@accountant.example"
RULE = {"query": "subject:invoice", "forward_to": [BOOKS]}


def invoice(subject="Invoice 7"):
    parts = mails.html("<p>Please <b>pay</b>.</p>"), mails.file(b"%PDF-1.4 sum", "7.pdf", "application/pdf")
    return mails.multipart(*parts, subject=subject, from_="Shop <noreply@shop.example>")


def with_code(code):
    return letter("Your sign-in code for the invoice portal", f"Your sign-in code {code} expires soon.")


def sent(world):
    return sorted(each.message["Subject"] for each in world.smtp.received)


async def waiting(world, count):
    async def found():
        return every if len(every := await outbox.waiting(world.owner)) == count else None

    return await eventually(found)


@pytest.mark.both_databases
async def test_it_goes_to_a_trusted_address_with_its_files_once_and_on_record(world, browser):
    mailbox, agent = await world.connect(send="approve", trust=[BOOKS]), await world.agent()
    await approved(world.owner, agent, **RULE, move_to="archive")
    await rules.add(world.owner, mailbox.handle, "from:shop.example", forward_to=[f"Bo <{BOOKS.upper()}>"])
    world.account.fill([invoice(), letter("Lunch")])
    await settled(world, mailbox)

    (mail,) = world.smtp.received
    assert (mail.recipients, mail.message["Subject"]) == ([BOOKS], "Fwd: Invoice 7")
    assert mail.message["Auto-Submitted"] == "auto-generated"
    assert [file.get_content() for file in mail.message.iter_attachments()] == [b"%PDF-1.4 sum"]
    assert subjects(world.account, "Sent") == ["Fwd: Invoice 7"] and not subjects(world.account, "Drafts")
    handle = (await agent.find("invoice in:archive"))["message"]
    assert "forwarded" in words(await browser.open(f"/messages/{handle}"))
    assert "a forward by a rule" in words(await browser.open("/activity"))


async def test_to_any_other_address_even_the_owners_rule_waits(world, browser):
    await world.connect(send="approve")
    succeeded, said = await shell.run("rule", "add", "invoice", "--forward-to", BOOKS, password=PASSWORD)
    assert succeeded and f"forward it to {BOOKS}" in said and "waits for your approval" in said, said
    world.account.append(invoice())
    (held,) = await waiting(world, 1)
    assert "Fwd: Invoice 7" in words(await browser.open("/approvals"))
    page = words(await browser.open(f"/approvals/{held.draft}"))
    assert BOOKS in page and "From a rule of yours" in page and sent(world) == []
    await approval.approve(world.installation, held.draft, (await world.db.read(drafts.get, held.draft)).code)
    assert await eventually(lambda: sent(world)) == ["Fwd: Invoice 7"]


async def test_what_comes_back_is_not_forwarded_again(world):
    mailbox = await world.connect()
    await rules.add(world.owner, mailbox.handle, "subject:invoice", forward_to=[BOOKS])
    world.account.append(invoice())
    await settled(world, mailbox)
    (mail,) = world.smtp.received
    robot = "desk@tickets.example"
    quoted = "> " + mail.message.get_body(["plain"]).get_content().replace("by a", "by\n> a")
    came_back = [
        b"Received: by a redirect\r\n" + mail.data,
        letter("Invoice received", "Thanks.", robot, references=mail.message["Message-ID"]),
        letter("Fwd: Fwd: Invoice 7", quoted, robot),
        letter("About that invoice", sender=BOOKS),
    ]
    world.account.fill([*came_back, invoice("Invoice 8")])
    await settled(world, mailbox)
    assert sent(world) == ["Fwd: Invoice 7", "Fwd: Invoice 8"]


async def test_past_the_days_limit_forwards_wait_for_the_owner(world, monkeypatch):
    monkeypatch.setattr(forwarding, "MOST_UNASKED", 2)
    mailbox = await world.connect()
    await rules.add(world.owner, mailbox.handle, "subject:invoice", forward_to=[BOOKS])
    world.account.fill([letter(f"Invoice {number}") for number in range(3)])
    await eventually(lambda: len(sent(world)) == 2)

    async def held():
        return [each.state for each in await outbox.waiting(world.owner)] == ["awaiting_approval"]

    await eventually(held)
    assert len(sent(world)) == 2


async def test_withheld_mail_never_goes_and_the_pages_say_what_would_and_did_not(world, browser):
    world.account.fill([invoice("Invoice 6"), with_code(482913), letter("Invoice?", sender=BOOKS)])
    mailbox, agent = await world.connect(), await world.agent([*SCOPES, "mail:codes"])
    page = words(await browser.open(f"/rules/{(await agent.create_rule(**RULE))['rule']}"))
    assert "caught 3 messages, and forwarded 1" in page and "goes without asking you" in page
    assert "Not forwarded. It carries a sign-in code" in page

    await approved(world.owner, agent, **RULE)
    form = {"query": "invoice", "forward_to": "a@example.org, b@example.org", "once": "on"}
    await browser.submit(await browser.open("/rules"), "form[action='/rules']", **form)
    world.account.append(with_code(771204))
    await settled(world, mailbox)
    assert sent(world) == [] and "Not forwarded. It carries a sign-in code" in words(await browser.open("/"))
    world.account.append(invoice())
    await settled(world, mailbox)
    assert sorted(each.recipients for each in world.smtp.received) == [
        ["a@example.org", "b@example.org"],
        [BOOKS],
    ]


async def test_a_forward_that_could_never_go_is_refused(world):
    await world.connect(allow=["*@accountant.example", world.account.address])
    agent = await world.agent()
    for address, problem in [
        ("eve@example.org", "allowlist"),
        ("the accountant", "not an address"),
        ("*@accountant.example", "name@example.com"),
        (world.account.address.replace("@", "+tag@"), "own address"),
    ]:
        with pytest.raises(ToolError, match=problem):
            await agent.create_rule(query="invoice", forward_to=[address])
    call = {"name": "create_rule", "arguments": RULE}
    response = await world.post("tools/call", call, await world.token([READ, ORGANIZE]))
    assert response.status_code == 403 and "mail:send" in response.headers["www-authenticate"]
    assert await rules.every(world.owner) == []


@pytest.mark.parametrize("submitted", [False, True])
async def test_a_job_that_is_interrupted_sends_one_mail(world, monkeypatch, submitted):
    submit = submission.submit

    async def interrupted(*arguments):
        monkeypatch.setattr(submission, "submit", submit)
        if submitted:
            await submit(*arguments)
        raise StorageUnavailable("The database is down.")

    monkeypatch.setattr(submission, "submit", interrupted)
    mailbox = await world.connect()
    await rules.add(world.owner, mailbox.handle, "subject:invoice", forward_to=[BOOKS])
    world.account.append(invoice())
    await settled(world, mailbox)
    assert sent(world) == ["Fwd: Invoice 7"] and not subjects(world.account, "Drafts")


async def test_a_forward_that_was_queued_in_a_backup_does_not_go_again(world):
    mailbox = await world.connect()
    handle = await rules.add(world.owner, mailbox.handle, "subject:invoice", forward_to=[BOOKS])
    world.account.append(invoice())
    await settled(world, mailbox)

    def as_in_the_backup(tx):
        message = tx.scalar(text("SELECT id FROM messages WHERE subject = 'Invoice 7'"))
        jobs.add(tx, mailbox.id, Forward(dump(stored.get(tx, [mailbox.id], handle)), message, [BOOKS]))
        tx.execute(text("DELETE FROM in_service"))

    async with world.stopped():
        await world.db.write(as_in_the_backup)
        await backups.enter_service(world.db)
    await settled(world, mailbox)
    assert sent(world) == ["Fwd: Invoice 7"]


async def test_each_goes_at_most_once_when_the_working_replica_is_killed(postgres, account, smtp):
    wanted = [f"Invoice {number}" for number in range(8)]
    with Cluster(postgres.new_database(), proxies=(), replicas=2) as cluster:
        async with cluster.installation() as installation:
            mailbox = await add_mailbox(installation, account, smtp)
            await synced(installation, mailbox)
            await rules.add(await Owner.named(installation), mailbox.handle, "invoice", forward_to=[BOOKS])

            async def column(sql):
                return await installation.db.read(lambda tx: tx.scalars(text(sql)).all())

            async def finished():
                return not await installation.db.read(unfinished)

            pid = int((await column("SELECT holder FROM leases"))[0].split(":")[1])
            await asyncio.to_thread(account.fill, [invoice(subject) for subject in wanted])
            await eventually(lambda: column("SELECT id FROM drafts"))
            next(each for each in cluster.replicas if each.process.pid == pid).kill()
            await eventually(finished, 120)
            states = Counter(await column("SELECT state FROM drafts"))
    received = Counter(each.message["Subject"] for each in smtp.received)
    # One that the kill caught in SMTP's DATA is the owner's to settle.
    assert states in ({"sent": 8}, {"sent": 7, "unknown": 1})
    assert set(received.values()) == {1} and len(received) >= states["sent"]
