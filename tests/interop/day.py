"""An owner's day on each other server, through the real command and the official client."""

import asyncio
import json
import smtplib
import ssl

import pytest

from mailmcp.store.db import consistency
from tests.interop.servers import DOMAIN, PASSWORD, Courier, Cyrus
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import World

KINDS = {"cyrus": lambda: Cyrus(modern=True), "cyrus-inbox": lambda: Cyrus(modern=False), "courier": Courier}


@pytest.fixture(scope="module", params=KINDS)
def servers(request):
    with KINDS[request.param]().running() as running:
        yield running


@pytest.fixture
def run(cli):
    async def run(*arguments, **options):
        return (await asyncio.to_thread(cli, *arguments, **options)).stdout

    return run


async def connect(run, servers, user):
    flags = ("--imap", servers.imap_url, "--smtp", "127.0.0.1", "--ca-file", servers.ca_file)
    said = await run("mailbox", "add", user.address, *flags, "--password-stdin", "--wait", stdin=PASSWORD)
    assert "That SMTP port is closed, so mail goes through 127.0.0.1:587 (STARTTLS)" in said


def mail(servers, sender, to, subject):
    with smtplib.SMTP("127.0.0.1", 587) as smtp:
        smtp.starttls(context=ssl.create_default_context(cafile=servers.ca_file))
        smtp.login(sender.address, PASSWORD)
        smtp.sendmail(sender.address, to.address, letter(subject, sender=sender.address))


def places(user, subject):
    """The folders in which the owner's own mail program sees a message, and its flags there."""
    found = {}
    for folder in user.folders():
        with user.session(folder) as imap:
            uids = imap.uid("SEARCH", "UNDELETED", "SUBJECT", f'"{subject}"')[1][0].split()
        for uid in uids:
            assert folder not in found, f"{subject!r} is in {folder} twice"
            found[folder] = user.flags(folder)[int(uid)]
    return found


async def test_an_owners_day(servers, installation, run):
    ann, bob = servers.user("ann"), servers.user("bob")
    sent, drafts, trash = (servers.prefix + name for name in ("Sent", "Drafts", "Trash"))
    for number in range(20):
        ann.append(letter(f"Earlier {number}"))
    ann.append(letter("Invoice"))
    await connect(run, servers, ann)

    async with World(installation, ann, None).running() as world:
        agent = await world.agent()
        assert len(await agent.search("earlier", limit=50)) == 20

        # A folder, by the name that it was made with.
        invoice = [(await agent.find("subject:invoice"))["message"]]
        await agent.create_folder(name="Büro/2026")
        office = f"{servers.prefix}Büro{servers.separator}2026"
        await agent.flag_messages(messages=invoice, flagged=True)
        moved = await agent.move_messages(messages=invoice, to="Büro/2026")
        assert places(ann, "Invoice") == {office: {"\\Flagged"}}
        assert [hit["message"] for hit in await agent.search('in:"Büro/2026"')] == invoice
        await agent.undo_change(change=moved["change"])
        assert places(ann, "Invoice") == {"INBOX": {"\\Flagged"}}
        await agent.move_messages(messages=invoice, to="trash")
        assert list(places(ann, "Invoice")) == [trash]
        assert (await agent.move_messages(query="earlier", expect=20, to="archive"))["changed"] == 20
        assert len(ann.messages(f"{servers.prefix}Archive")) == 20

        # New mail, a reply that waits for approval, and its copies.
        mail(servers, bob, ann, "Lunch")
        lunch = await agent.find("subject:lunch")
        draft = await agent.create_draft(message=lunch["message"], mode="reply", body="Gladly.")
        assert list(places(ann, "Re: Lunch")) == [drafts]
        await agent.send_draft(draft=draft["draft"], revision=draft["revision"])
        held = json.loads(await run("outbox", "show", draft["draft"], "--json"))
        assert bob.messages() == {}
        await run("outbox", "approve", draft["draft"], "--code", held["code"])
        await agent.settled(draft["draft"], "sent")
        [received] = (await eventually(bob.messages)).values()
        assert b"Gladly." in received
        await eventually(lambda: list(places(ann, "Re: Lunch")) == [sent])
        await eventually(lambda: "\\Answered" in places(ann, "Lunch")["INBOX"])

        # What the owner does in another mail program.
        [uid] = ann.messages()
        ann.flag(uid, "\\Flagged")
        assert (await agent.find("is:flagged in:inbox"))["message"] == lunch["message"]

        # A real bounce.
        await run("mailbox", "set", ann.address, "--send", "auto")
        lost = await agent.create_draft(to=[f"nobody@{DOMAIN}"], subject="Lost", body="Hello")
        await agent.send_draft(draft=lost["draft"], revision=lost["revision"])
        await agent.find("from:mailer-daemon")
        assert f"nobody@{DOMAIN}" in json.dumps((await agent.get_draft(draft=lost["draft"]))["bounces"])

        findings = json.loads(await run("doctor", "--json", "--url", world.url))
        assert [each for each in findings if each["status"] != "ok"] == []
    assert await installation.db.read(consistency.check) == []


async def test_the_live_check_passes_and_leaves_nothing(servers, run):
    cleo = servers.user("cleo")
    cleo.append(letter("Private"))
    before = {folder: cleo.messages(folder) for folder in cleo.folders()}
    await connect(run, servers, cleo)
    report = await run("doctor", "--live", "--yes")
    print(report)
    assert "Sent copy: The Sent folder has it once" in report
    assert {folder: cleo.messages(folder) for folder in cleo.folders()} == before
