"""What a release stored opens whole today, after every migration, and its work goes on."""

import asyncio
import contextlib
import dataclasses
import os
import subprocess
import time
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from sqlalchemy import inspect, text

from mailmcp.query.index import tokens
from mailmcp.query.language.tree import Words
from mailmcp.settings import Settings
from mailmcp.store.db import backup_files, consistency, migrations
from mailmcp.store.db.database import open_database
from mailmcp.store.db.sql import is_sqlite
from mailmcp.store.installation import open_installation
from mailmcp.store.search import full_text
from mailmcp.store.tables import metadata
from tests import mails
from tests.cluster import BareAgent
from tests.servers.dovecot import letter
from tests.test_installation import differences
from tests.upgrade import standing_work
from tests.upgrade.compatibility import in_value
from tests.upgrade.releases import COMMITS, FIRST, TODAY, released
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
RENAMED = {"facts": "key_values", "changes": "events", "edits": "changes"}
# A migration that takes rows from any other table loses what somebody stored.
MAY_SHRINK = {"replicas", "oauth_codes", "owner_sessions", "file_texts"}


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
    changes: list
    drafts: dict  # by subject: the arguments that send it
    more: standing_work.StandingWork | None


class Upgrade:
    def __init__(self, commit, environment, account, imap, smtp, folder, http):
        self.release, self.account, self.smtp, self.folder = released(commit), account, smtp, folder
        self.environment, self.http, self.imap = environment, http, imap
        self.old = self.release.replica(folder, "old", environment)
        self.new = TODAY.replica(folder, "new", environment)
        self.new.port, self.new.url = self.old.port, self.old.url
        environment["MAILMCP_PASSWORD"] = PASSWORD
        environment["MAILMCP_PUBLIC_URL"] = http.base_url = self.old.url

    async def command(self, version, *arguments, stdin=""):
        return await asyncio.to_thread(version.run, self.environment, *arguments, stdin=stdin)

    async def json(self, version, *arguments):
        return await asyncio.to_thread(version.json, self.environment, *arguments)

    async def fails(self, version, *arguments):
        """Runs a command that must fail and print no result, and returns its complaint."""
        done = await asyncio.to_thread(
            subprocess.run,
            [version.python, "-P", "-m", "mailmcp", *arguments],
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode and not done.stdout, arguments
        return done.stderr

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
        servers = ["--imap", f"imap://127.0.0.1:{self.imap.server.port}", "--plain-text"]
        servers += ["--smtp", self.smtp.url, "--ca-file", self.folder / "ca.pem"]
        choices = ["--name", "home", "--trust", FRIEND, "--signature", "Me", "--password-stdin"]
        await self.command(
            self.release, "mailbox", "add", account.address, *servers, *choices, stdin=f"{account.password}\n"
        )
        await self.command(self.release, "password", "--password-stdin", stdin=f"{PASSWORD}\n")
        await self.start(self.old)

    async def pasted_token(self, name, *limits):
        token = await self.command(self.release, "token", "create", name, *limits)
        return BareAgent(self.http, name, token.strip())

    async def work_with_the_release(self, commit):
        old, agent = self.old, await self.pasted_token("pasted")
        limited = await self.pasted_token("limited", "--scope", "read", "--folder", "trash")
        await eventually(lambda: self._is_synced(agent))

        browser, host = Browser(self.http), Host(self.http)
        await browser.sign_in()
        await host.register(redirect_uris=[CALLBACK])
        issued = await host.connect(browser)

        more = None if commit == FIRST else standing_work.StandingWork(self, agent)
        if more:
            await more.sign_in_twice(browser)
            await more.store(FRIEND)

        self.account.append(letter("Forged", to="stranger@example.org"))
        (forged,) = await eventually(lambda: agent.search(old, "forged"))
        await agent.call(old, "move_messages", messages=[forged["message"]], to="sent")

        events_cursor = (await agent.call(old, "wait_for_changes"))["cursor"]
        (lease,), (figures,) = await agent.search(old, "lease"), await agent.search(old, "figures")
        change = (await agent.call(old, "move_messages", messages=[lease["message"]], to="trash"))["change"]
        flag = await agent.call(old, "flag_messages", messages=[figures["message"]], flagged=True)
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
        return Work(
            agent,
            limited,
            host,
            issued,
            calls,
            search_cursor,
            events_cursor,
            [change, flag["change"]],
            drafts,
            more,
        )

    async def _is_synced(self, agent):
        return (await agent.call(self.old, "list_mailboxes"))["mailboxes"][0]["synced"]

    async def reads_the_same(self, work, replica):
        unlike = []
        for tool, arguments, result in work.calls:
            unlike += in_value(result, await work.agent.call(replica, tool, **arguments), tool, VARYING)
        assert not unlike, unlike
        assert [hit["subject"] for hit in await work.limited.search(replica, "in:anywhere")] == ["Lease"]
        refused = await work.limited.post(replica, "create_draft", subject="No")
        assert refused.status_code == 403


@pytest.fixture
async def upgrade(commit, environment, account, faulty, smtp, tmp_path):
    async with httpx2.AsyncClient(trust_env=False, timeout=90) as http:
        upgrade = await asyncio.to_thread(
            Upgrade, commit, dict(environment), account, faulty, smtp, tmp_path, http
        )
        with contextlib.closing(upgrade.old), contextlib.closing(upgrade.new):
            yield upgrade
    for replica in (upgrade.old, upgrade.new):
        assert not replica.log_file.exists() or " ERROR " not in replica.log, replica.log


def let_a_day_pass(tx):
    tx.execute(
        text("UPDATE drafts SET send_at = send_at - 86400, due = due - 86400 WHERE state = 'scheduled'")
    )
    tx.execute(text("UPDATE snoozes SET until = until - 86400, due = due - 86400"))
    tx.execute(text("UPDATE jobs SET run_at = run_at - 86400"))


def rows(tx):
    tables = [name for name in inspect(tx).get_table_names() if not name.startswith("words")]
    counts = {name: tx.scalar(text(f"SELECT count(*) FROM {name}")) for name in tables}
    return counts | {
        "jobs": tx.scalar(text("SELECT count(*) FROM jobs WHERE state IN ('waiting', 'running')"))
    }


def old_forms(tx):
    """How many messages lack their mailbox's term in the index, and how many calls lack their agent's id."""
    indexed = set(tx.scalars(full_text.matches(tx, Words((tokens.mailbox(1),)))))
    unmarked = tx.scalar(text("SELECT count(*) FROM audit WHERE who = 'pasted' AND grant_id = ''"))
    return len(set(tx.scalars(text("SELECT id FROM messages"))) - indexed), unmarked


def forgotten_ids(tx):
    """The tables in which SQLite would give the id of a deleted row again, since a migration rebuilt them."""
    if not is_sqlite(tx):
        return []
    made = dict(tx.execute(text("SELECT name, sql FROM sqlite_master")).all())
    counted = [each.name for each in metadata.tables.values() if each.kwargs.get("sqlite_autoincrement")]
    return [name for name in counted if "AUTOINCREMENT" not in made[name]]


async def migrate(upgrade):
    """Migrates with the command, and checks what every migration must keep."""
    db = open_database(Settings())
    try:
        before = await db.read(rows)
        assert "Migrated" in await upgrade.command(TODAY, "migrate")
    finally:
        await db.close()
    async with open_installation(Settings()) as installation:
        db = installation.db
        after = await db.read(rows)
        shrunk = {name for name, count in before.items() if after.get(RENAMED.get(name, name), 0) < count}
        assert shrunk <= MAY_SHRINK
        assert await db.read(migrations.revision) == migrations.HEAD
        assert await db.read(differences) == await db.read(forgotten_ids) == []
        assert await db.read(old_forms) == (0, 0)
        assert await db.read(consistency.check) == []


async def test_the_work_of_a_release_goes_on_after_an_upgrade(upgrade, commit):
    old, new, account = upgrade.old, upgrade.new, upgrade.account
    await upgrade.set_up_with_the_release()
    work = await upgrade.work_with_the_release(commit)
    agent, drafts, more = work.agent, work.drafts, work.more
    listings = LISTINGS + (standing_work.LISTINGS if more else [])
    listed = [await upgrade.json(upgrade.release, *command) for command in listings]
    audited = await upgrade.json(upgrade.release, "audit", "--limit", "500")
    await upgrade.command(upgrade.release, "backup", upgrade.folder / "backup")

    refusal = await upgrade.fails(TODAY, "mailbox", "list")
    assert f"process {old.process.pid} on" in refusal and "Traceback" not in refusal
    assert not (Settings().home / backup_files.BEFORE_UPGRADE).exists()
    assert await agent.search(old, "tickets")

    if more:
        await more.kill_in_a_move()
    else:
        assert await asyncio.to_thread(old.stop) == 0
    await migrate(upgrade)
    for command in (["mailbox", "list"], ["serve", "--port", "0"], ["stdio"]):
        await upgrade.fails(upgrade.release, *command)

    unlike = []
    for command, before in zip(listings, listed, strict=True):
        now = await upgrade.json(TODAY, *command)
        if command[0] == "changes":
            # Skip the move during which the release was killed. Today a rule's change also names the rule.
            named = "by the rule “subject:offer”"
            now = [each | {"summary": each["summary"].replace(named, "by a rule")} for each in now[1:]]
        unlike += in_value(before, now, " ".join(command), VARYING)
    assert unlike == ["mailbox list[0].trash_per_day was 5000, and is 50"], unlike
    entries = await upgrade.json(TODAY, "audit", "--limit", "500")
    # The release went on trying the pending mail, which it counts in one entry.
    audited = [entry for entry in audited if entry["action"] != "deliver" or entry["outcome"] == "sent"]
    assert audited
    assert [entry for entry in audited if all(any(in_value(entry, now)) for now in entries)] == []

    async with open_installation(Settings()) as installation:
        db = installation.db
        if more:
            await more.check_stored(installation)
        await upgrade.start(new)
        if more:
            await more.finish_and_undo_the_move()
        await upgrade.reads_the_same(work, new)
        happened = await agent.call(new, "wait_for_changes", cursor=work.events_cursor, seconds=0)
        assert {"moved", "flagged", "draft"} <= {event["kind"] for event in happened["changes"]}
        # Mail that an agent moved to Sent still does not count as the owner's writing.
        found = await agent.call(new, "find_contacts", query="stranger@example.org")
        assert [each["sent"] for each in found["contacts"]] == [0]

        renewed = (await work.host.refresh(work.issued)).json()
        assert await BareAgent(upgrade.http, "Host", renewed["access_token"]).search(new, "tickets")
        await Browser(upgrade.http).sign_in()
        assert "stranger@example.net" in words(
            await upgrade.http.get(f"/approvals/{drafts['held']['draft']}")
        )
        if more:
            await more.finish()
        for change in work.changes:
            assert (await agent.call(new, "undo_change", change=change))["changed"] == 1
        on_server = {
            subject: (folder, flags) for (folder, _), (subject, flags) in account.everything().items()
        }
        assert on_server["Lease"][0] == "INBOX" and "\\Flagged" not in on_server["Figures"][1]

        early = upgrade.delivered()
        assert early == (["invitation"] if more else [])
        upgrade.smtp.refused_recipients.clear()
        code = (await upgrade.json(TODAY, "outbox", "show", drafts["held"]["draft"]))["code"]
        await upgrade.command(TODAY, "outbox", "approve", drafts["held"]["draft"], "--code", code)
        await agent.call(new, "send_draft", **drafts["plain"])
        assert "scheduled" not in upgrade.delivered()
        await db.write(let_a_day_pass)
        for draft in drafts.values():
            await agent.reaches(new, draft, "sent")
        if more:
            await more.a_day_has_passed()
        everything = sorted([*drafts, *early, *(["Re: Figures"] if more else [])])
        await eventually(lambda: len(account.messages("Sent")) == len(everything) + 1)
        await eventually(lambda: not account.messages("Drafts"))
        assert upgrade.delivered() == everything
        for mail in (each.message for each in upgrade.smtp.received if each.message["Subject"] in drafts):
            assert f"The <strong>{mail['Subject']}</strong> one." in mail.get_body(("html",)).get_content()
            assert [part.get_payload(decode=True) for part in mail.iter_attachments()] == [b"total,41\n"]
        assert await db.read(consistency.check) == []
    assert await asyncio.to_thread(new.stop) == 0

    # The release's own backup restores, and so does the one made before the migration. Neither sends.
    for backup in (Settings().home / backup_files.BEFORE_UPGRADE, upgrade.folder / "backup"):
        await upgrade.command(TODAY, "restore", backup, "--yes")
    await upgrade.command(TODAY, "token", "resume", agent.name)
    async with (
        open_installation(Settings()) as restored,
        World(restored, account, upgrade.smtp).running() as world,
    ):
        again = await world.agent(token=agent.token)
        assert len(await again.search("figures in:inbox")) == 1
        states = {draft["subject"]: draft["state"] for draft in (await again.list_drafts())["drafts"]}
        assert states.items() >= (dict.fromkeys(drafts, "awaiting_approval") | {"plain": "draft"}).items()
    assert upgrade.delivered() == everything
