"""Stores and checks what the first release lacks: rules, snoozes, follow-ups, people and more sign-ins."""

import asyncio
import contextlib
import re
from datetime import UTC, datetime, timedelta

import httpx2

from mailmcp.outbox import notifications
from tests.cluster import BareAgent
from tests.servers.dovecot import letter
from tests.upgrade.releases import TODAY
from tests.waiting import eventually
from tests.web.browsing import PASSWORD, Browser, Host

LISTINGS = [("rule", "list"), ("snoozed", "list"), ("person", "list"), ("changes", "list")]
HOOK = "https://hooks.example/topic"
STORE_HOOK = f"""
import asyncio
from mailmcp.outbox import notifications
from mailmcp.settings import Settings
from mailmcp.store.installation import open_installation

async def main():
    async with open_installation(Settings()) as own:
        await own.db.write(notifications.store, 1, own.vault.seal("{HOOK}"), True)

asyncio.run(main())
"""


class StandingWork:
    def __init__(self, upgrade, agent):
        self.upgrade, self.agent, self.account = upgrade, agent, upgrade.account

    async def old(self, tool, **arguments):
        return await self.agent.call(self.upgrade.old, tool, **arguments)

    async def new(self, tool, **arguments):
        return await self.agent.call(self.upgrade.new, tool, **arguments)

    async def arrives(self, replica, subject, folder="INBOX"):
        self.account.append(letter(subject), folder)
        (hit,) = await eventually(lambda: self.agent.search(replica, f"subject:{subject}"))
        return hit["message"]

    def holds(self, folder, subject):
        return (folder, subject) in {(name, own) for (name, _), (own, _) in self.account.everything().items()}

    async def store(self, friend):
        upgrade, release = self.upgrade, self.upgrade.release
        rule = await self.old("create_rule", query="subject:offer", move_to="junk")
        code = (await upgrade.json(release, "rule", "show", rule["rule"]))["code"]
        await upgrade.command(release, "rule", "approve", rule["rule"], "--code", code)
        self.account.append(letter("Offer early"))
        await eventually(lambda: self.holds("Junk", "Offer early"))

        for subject in ("Passport", "Dentist"):
            message = await self.arrives(upgrade.old, subject)
            self.snooze = await self.old("snooze_messages", messages=[message], until="in 20 hours")
        self.halfway = await self.arrives(upgrade.old, "Halfway")
        await self.old("create_folder", name="Trips")
        self.rename = await self.old("rename_folder", name="Trips", to="Journeys")

        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat(timespec="seconds")
        event = {"title": "Call", "start": "2099-07-07 10am", "end": "30 min"}
        made = await self.old("create_draft", to=[friend], subject="invitation", event=event)
        self.invitation = {"draft": made["draft"], "revision": made["revision"]}
        assert (await self.old("send_draft", **self.invitation))["state"] == "sent"
        await eventually(lambda: self.holds("Sent", "invitation"))
        (figures,) = await self.agent.search(upgrade.old, "figures")
        made = await self.old("create_draft", message=figures["message"], mode="reply", body="Well?")
        self.follow_up = {"draft": made["draft"], "revision": made["revision"]}
        await self.old("send_draft", **self.follow_up, send_at=tomorrow, unless_replied=True)

        await upgrade.command(release, "person", "add", "Bo")
        self.link = re.search(r"http\S+", await upgrade.command(release, "person", "invite", "Bo"))[0]
        self.bo = await upgrade.pasted_token("bo's", "--person", "Bo")

    async def sign_in_twice(self, browser):
        """The first sign-in is left with fewer scopes than its agent."""
        self.host = Host(self.upgrade.http)
        await self.host.register(client_name="Twice", redirect_uris=["https://twice.example/back"])
        self.issued = []
        for scopes in ("mail:read", "mail:read mail:draft"):
            page = await browser.open(self.host.url(scope=scopes, redirect_uri=None))
            answer = await browser.submit(page, answer="allow")
            code = httpx2.URL(answer.headers["location"]).params["code"]
            self.issued.append(
                (await self.host.exchange(code, redirect_uri="https://twice.example/back")).json()
            )

    async def kill_in_a_move(self):
        upgrade = self.upgrade
        moves = len(upgrade.imap.sent("UID MOVE"))
        upgrade.imap.answer("UID MOVE", "stall", times=1)
        calling = asyncio.create_task(self.old("move_messages", messages=[self.halfway], to="archive"))
        await eventually(lambda: len(upgrade.imap.sent("UID MOVE")) > moves)
        upgrade.old.kill()
        with contextlib.suppress(httpx2.TransportError):
            await calling
        await asyncio.to_thread(upgrade.release.python_code, upgrade.environment, STORE_HOOK)

    async def check_stored(self, installation):
        assert await notifications.host(installation, 1) == "hooks.example"
        assert (await installation.db.read(notifications._stored, 1))[1], "it was set on a page"
        await installation.db.write(notifications.store, 1, "")

    async def finish_and_undo_the_move(self):
        await eventually(lambda: self.holds("Archive", "Halfway"))

        async def finished():
            newest = (await self.new("list_changes"))["changes"][0]
            return not newest.get("unfinished") and newest

        assert (await self.new("undo_change", change=(await eventually(finished))["change"]))["changed"] == 1

    async def finish(self):
        upgrade, new = self.upgrade, self.upgrade.new
        assert (await self.new("undo_change", change=self.snooze["change"]))["changed"] == 1
        await self.new("undo_change", change=self.rename["change"])
        assert self.holds("INBOX", "Halfway") and self.holds("INBOX", "Dentist")
        assert "Trips" in self.account.folders() and self.holds("Snoozed", "Passport")
        listed = await upgrade.json(TODAY, "changes", "list")
        (by_rule,) = [each["change"] for each in listed if "junk" in each["summary"].lower()]
        await upgrade.command(TODAY, "undo", by_rule)
        assert self.holds("INBOX", "Offer early")
        self.account.append(letter("Offer late"))
        await eventually(lambda: self.holds("Junk", "Offer late"))

        update = await self.new("create_draft", event={"replaces": self.invitation["draft"], "end": "1h"})
        assert update["event"]["title"] == "Call"
        await self.new("discard_draft", draft=update["draft"])

        agents = [BareAgent(upgrade.http, "Twice", each["access_token"]) for each in self.issued]
        assert [(await each.post(new, "list_drafts")).status_code for each in agents] == [403, 200]
        assert (await self.host.refresh(self.issued[0])).json()["scope"] == "mail:read"
        assert (await self.bo.call(new, "list_mailboxes")).get("mailboxes", []) == []
        async with httpx2.AsyncClient(base_url=new.url, trust_env=False, timeout=90) as http:
            browser = Browser(http)
            page = await browser.open(self.link)
            await browser.follow(await browser.submit(page, password=PASSWORD, again=PASSWORD))

    async def a_day_has_passed(self):
        await eventually(lambda: self.holds("INBOX", "Passport"))
        await self.agent.reaches(self.upgrade.new, self.follow_up, "sent")
