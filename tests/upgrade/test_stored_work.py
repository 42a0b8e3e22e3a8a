"""What a release stored opens whole today, after every migration, while one of its replicas still runs."""

import asyncio
import contextlib
import dataclasses
import time
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from sqlalchemy import text

from mailmcp.settings import Settings
from mailmcp.store.db import consistency, migrations
from mailmcp.store.installation import open_installation
from mailmcp.store.worker import replicas
from tests import mails
from tests.cluster import BareAgent
from tests.servers.dovecot import letter
from tests.upgrade.compatibility import in_value
from tests.upgrade.releases import COMMITS, TODAY, released
from tests.waiting import eventually
from tests.web.browsing import CALLBACK, PASSWORD, Browser, Host, words
from tests.world import World

pytestmark = [
    pytest.mark.both_databases,
    pytest.mark.parametrize("commit", COMMITS),
    pytest.mark.timeout(400),
]

FRIEND = "friend@example.org"  # needs no approval
LISTINGS = [("mailbox", "list"), ("token", "list"), ("outbox", "list")]
# These move with the clock, or are the server's own prose.
VARYING = ("last_used", "worker", "notice", "next_cursor", "problem", "snippet")


@dataclasses.dataclass
class Work:
    """What the release handed out."""

    agent: BareAgent
    limited: BareAgent
    host: Host
    issued: dict
    calls: list  # of (tool, arguments, result)
    search_cursor: str
    events_cursor: str
    change: str
    drafts: dict  # by subject: the arguments that send it


class Upgrade:
    def __init__(self, commit, environment, account, smtp, folder, http):
        self.release, self.account, self.smtp, self.folder = released(commit), account, smtp, folder
        self.environment, self.http = environment, http
        self.old = self.release.replica(folder, "old", environment)
        self.new = TODAY.replica(folder, "new", environment)
        environment["MAILMCP_PUBLIC_URL"] = http.base_url = self.old.url

    async def command(self, version, *arguments, stdin=""):
        return await asyncio.to_thread(version.run, self.environment, *arguments, stdin=stdin)

    async def json(self, version, *arguments):
        return await asyncio.to_thread(version.json, self.environment, *arguments)

    async def start(self, replica):
        replica.start()
        await asyncio.to_thread(replica.wait_until_healthy)

    def delivered(self):
        return sorted(mail.message["Subject"] for mail in self.smtp.received)

    async def set_up_with_the_release(self):
        account = self.account
        for number, subject in enumerate(["Lease", "Tickets", "Lunch", "Invoice"]):
            date = time.time() - 9000 + number
            account.append(letter(subject, f"About the {subject.lower()}.", date=date), arrived=date)
        report = mails.file(b"total,41\n", "figures.csv", "text/csv")
        account.append(mails.multipart(mails.part("See the file."), report, subject="Figures", from_=FRIEND))
        self.smtp.password = account.password
        (self.folder / "ca.pem").write_text(account.server.ca_pem + self.smtp.ca_pem)
        servers = ["--imap", account.url, "--smtp", self.smtp.url, "--ca-file", self.folder / "ca.pem"]
        choices = ["--name", "home", "--trust", FRIEND, "--signature", "Me", "--password-stdin"]
        await self.command(
            self.release, "mailbox", "add", account.address, *servers, *choices, stdin=f"{account.password}\n"
        )
        await self.command(self.release, "password", "--password-stdin", stdin=f"{PASSWORD}\n")
        await self.start(self.old)

    async def pasted_token(self, name, *limits):
        token = await self.command(self.release, "token", "create", name, *limits)
        return BareAgent(self.http, name, token.strip())

    async def work_with_the_release(self):
        old, agent = self.old, await self.pasted_token("pasted")
        limited = await self.pasted_token("limited", "--scope", "read", "--folder", "trash")
        await eventually(lambda: self._is_synced(agent))

        browser, host = Browser(self.http), Host(self.http)
        await browser.sign_in()
        await host.register(redirect_uris=[CALLBACK])
        issued = await host.connect(browser)

        events_cursor = (await agent.call(old, "wait_for_changes"))["cursor"]
        (lease,), (figures,) = await agent.search(old, "lease"), await agent.search(old, "figures")
        change = (await agent.call(old, "move_messages", messages=[lease["message"]], to="trash"))["change"]
        await agent.call(old, "flag_messages", messages=[figures["message"]], flagged=True)
        search_cursor = (await agent.call(old, "search_messages", limit=2))["next_cursor"]
        (file,) = (await agent.call(old, "read_message", message=figures["message"]))["attachments"]

        drafts = {}
        for subject in ("plain", "held", "scheduled", "pending"):
            to = "stranger@example.net" if subject == "held" else FRIEND
            fields = {"body": f"The **{subject}** one.", "attachments": [{"attachment": file["attachment"]}]}
            made = await agent.call(old, "create_draft", to=[to], subject=subject, **fields)
            drafts[subject] = {"draft": made["draft"], "revision": made["revision"]}
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat(timespec="seconds")
        self.smtp.refused_recipients[FRIEND] = "451 Later"
        states = [
            (await agent.call(old, "send_draft", **drafts[subject], **more))["state"]
            for subject, more in [("held", {}), ("scheduled", {"send_at": tomorrow}), ("pending", {})]
        ]
        assert states == ["awaiting_approval", "scheduled", "queued"]

        reads = [
            ("search_messages", {"query": "in:anywhere -in:drafts"}),
            ("search_messages", {"limit": 2, "cursor": search_cursor}),
            ("count_messages", {"by": "sender"}),
            ("find_contacts", {"query": "friend"}),
            ("read_message", {"message": figures["message"]}),
            ("read_thread", {"thread": figures["thread"]}),
            ("read_attachment", {"attachment": file["attachment"]}),
            ("list_drafts", {}),
            *(("get_draft", {"draft": draft["draft"]}) for draft in drafts.values()),
        ]
        calls = [(tool, arguments, await agent.call(old, tool, **arguments)) for tool, arguments in reads]
        await eventually(lambda: len(self.account.messages("Drafts")) == 1)
        return Work(agent, limited, host, issued, calls, search_cursor, events_cursor, change, drafts)

    async def _is_synced(self, agent):
        return (await agent.call(self.old, "list_mailboxes"))["mailboxes"][0]["synced"]

    async def reads_the_same(self, work, replica):
        for tool, arguments, result in work.calls:
            now = await work.agent.call(replica, tool, **arguments)
            assert list(in_value(result, now, tool, VARYING)) == []
        assert [hit["subject"] for hit in await work.limited.search(replica, "in:anywhere")] == ["Lease"]
        refused = await work.limited.post(replica, "create_draft", subject="No")
        assert refused.status_code == 403
        signed_in = BareAgent(self.http, "Host", work.issued["access_token"])
        assert len(await signed_in.search(replica, "tickets")) == 1


@pytest.fixture
async def upgrade(commit, environment, account, smtp, tmp_path):
    async with httpx2.AsyncClient(trust_env=False, timeout=90) as http:
        upgrade = await asyncio.to_thread(Upgrade, commit, dict(environment), account, smtp, tmp_path, http)
        with contextlib.closing(upgrade.old), contextlib.closing(upgrade.new):
            yield upgrade
    for replica in (upgrade.old, upgrade.new):
        assert not replica.log_file.exists() or " ERROR " not in replica.log, replica.log


def let_a_day_pass(tx):
    tx.execute(
        text("UPDATE drafts SET send_at = send_at - 86400, due = due - 86400 WHERE state = 'scheduled'")
    )
    tx.execute(text("UPDATE jobs SET run_at = run_at - 86400 WHERE kind = 'deliver'"))


async def test_the_work_of_a_release_goes_on_after_a_rolling_upgrade(upgrade, restore):
    old, new, account = upgrade.old, upgrade.new, upgrade.account
    await upgrade.set_up_with_the_release()
    work = await upgrade.work_with_the_release()
    agent, drafts = work.agent, work.drafts
    listed = [await upgrade.json(upgrade.release, *command) for command in LISTINGS]
    audited = await upgrade.json(upgrade.release, "audit", "--limit", "500")
    await upgrade.command(upgrade.release, "backup", upgrade.folder / "backup")

    # Today's replica migrates the database under the old one, and both serve.
    await upgrade.start(new)
    for command, before in zip(LISTINGS, listed, strict=True):
        assert list(in_value(before, await upgrade.json(TODAY, *command), " ".join(command), VARYING)) == []
    entries = await upgrade.json(TODAY, "audit", "--limit", "500")
    assert audited
    assert [entry for entry in audited if all(any(in_value(entry, now)) for now in entries)] == []
    for replica in (new, old):
        await upgrade.reads_the_same(work, replica)
    happened = await agent.call(new, "wait_for_changes", cursor=work.events_cursor, seconds=0)
    assert {"moved", "flagged", "draft"} <= {event["kind"] for event in happened["changes"]}

    async with open_installation(Settings()) as installation:
        db = installation.db
        assert await db.read(migrations.revision) == migrations.HEAD
        assert await db.read(replicas.older_is_running)

        # The old replica still holds the mailbox. It mirrors new mail, and runs the new replica's jobs.
        account.append(letter("Meanwhile", "During the upgrade."))
        (meanwhile,) = await eventually(lambda: agent.search(new, "meanwhile"))
        moved = await agent.call(new, "move_messages", messages=[meanwhile["message"]], to="archive")
        assert moved["changed"] == 1
        late = await agent.call(old, "create_draft", message=meanwhile["message"], mode="reply", body="Late.")
        assert (await agent.call(new, "get_draft", draft=late["draft"]))["body"] == "Late."
        issued = (await work.host.refresh(work.issued)).json()

        assert await asyncio.to_thread(old.stop) == 0
        assert not await db.read(replicas.older_is_running)
        upgrade.http.base_url = new.url
        assert upgrade.delivered() == []
        upgrade.smtp.refused_recipients.clear()

        renewed = (await work.host.refresh(issued)).json()
        assert await BareAgent(upgrade.http, "Host", renewed["access_token"]).search(new, "tickets")
        assert "stranger@example.net" in words(
            await upgrade.http.get(f"/approvals/{drafts['held']['draft']}")
        )
        for change in (work.change, moved["change"]):
            assert (await agent.call(new, "undo_change", change=change))["changed"] == 1
        assert len(account.messages("INBOX")) == 6

        code = (await upgrade.json(TODAY, "outbox", "show", drafts["held"]["draft"]))["code"]
        await upgrade.command(TODAY, "outbox", "approve", drafts["held"]["draft"], "--code", code)
        await agent.call(new, "send_draft", **drafts["plain"])
        assert "scheduled" not in upgrade.delivered()
        await db.write(let_a_day_pass)
        for draft in drafts.values():
            await agent.reaches(new, draft, "sent")
        await eventually(lambda: len(account.messages("Sent")) == 4 and len(account.messages("Drafts")) == 1)
        assert upgrade.delivered() == sorted(drafts)
        for mail in upgrade.smtp.received:
            body = mail.message.get_body(("html",)).get_content()
            assert f"The <strong>{mail.message['Subject']}</strong> one." in body
            assert [part.get_payload(decode=True) for part in mail.message.iter_attachments()] == [
                b"total,41\n"
            ]
        assert await db.read(consistency.check) == []
    assert await asyncio.to_thread(new.stop) == 0

    # The release's backup opens too, and sends nothing by itself.
    async with (
        open_installation(restore(upgrade.folder / "backup")) as restored,
        World(restored, account, upgrade.smtp).running() as world,
    ):
        again = await world.agent(token=agent.token)
        assert len(await again.search("figures in:inbox")) == 1
        states = {draft["subject"]: draft["state"] for draft in (await again.list_drafts())["drafts"]}
        assert states == dict.fromkeys(drafts, "awaiting_approval") | {"plain": "draft"}
    assert upgrade.delivered() == sorted(drafts)
