"""The agents of a fault run, which send, follow up, organise, snooze and read."""

import asyncio
import contextlib
import imaplib
import itertools
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import httpx2

from mailmcp.outbox.states import FIRST_COPY_SECONDS
from tests.faults.owner import FOLDERS
from tests.servers.dovecot import letter
from tests.world import request

RECEIVED = "from:ann@example.org in:anywhere"


def recipient(subject):
    """Returns a recipient for this mail alone, since any mail from them would cancel a follow-up."""
    return f"{subject.replace(' ', '.')}@example.org"


class Load:
    """Each mail has a subject of its own, by which the checks know it."""

    def __init__(self, stage, sends_at_once):
        self.stage = stage
        self.sends = 0
        self.calls = Counter()  # by outcome
        self.surprises = []
        self.asked = set()  # subjects that send_draft took
        self.discarded = set()  # or perhaps answered
        self.answered = set()  # follow-ups whose answer came before send_draft
        self.reported = defaultdict(set)  # subject -> each state that any answer gave
        self._serial = itertools.count(1)
        self._slots = asyncio.Semaphore(sends_at_once)

    async def call(self, rng, own, tool, **arguments):
        """The result for the agent of the mailbox `own`, or None.

        Now and then the caller hangs up early, or tries a replica that is down.
        """
        replicas = self.stage.cluster.replicas
        replica = rng.choice(replicas)
        if replica in self.stage.down and rng.random() < 0.9:
            replica = rng.choice([each for each in replicas if each not in self.stage.down])
        patience = rng.uniform(0.005, 0.1) if rng.random() < 0.05 else 15
        call = request("tools/call", {"name": tool, "arguments": arguments}, self.stage.tokens[own.person_id])
        try:
            response = await self.stage.http.post(
                f"{replica.url}/mcp", timeout=httpx2.Timeout(15, read=patience), **call
            )
        except httpx2.TransportError:
            self.calls["unanswered"] += 1
            return None
        if response.status_code == 200 and (result := response.json().get("result")):
            self.calls["refused" if result.get("isError") else "answered"] += 1
            return result.get("structuredContent")
        if response.status_code != 503:
            self.surprises.append(f"{tool}: HTTP {response.status_code} {response.text[:200]}")
        self.calls["refused"] += 1
        return None

    async def start_send(self, group):
        await self._slots.acquire()
        self.sends += 1
        task = group.create_task(self._send(self.stage.random(f"send {self.sends}")))
        task.add_done_callback(lambda _: self._slots.release())

    async def _send(self, rng):
        mailbox, account = rng.choice(self.stage.mailboxes)
        while True:
            subject = f"mail {next(self._serial)}"
            fields = {"to": [recipient(subject)], "subject": subject, "body": "Words. " * rng.randint(1, 300)}
            if made := await self.call(rng, mailbox, "create_draft", mailbox=mailbox.handle, **fields):
                break
            await asyncio.sleep(0.3)

        async def about_it(tool, **arguments):
            if answer := await self.call(rng, mailbox, tool, draft=made["draft"], **arguments):
                self.reported[subject].add(answer["state"])
            return answer

        async def change_of_mind():
            await asyncio.sleep(rng.uniform(0, 0.3))
            self.discarded.add(subject)
            await about_it("discard_draft")

        if rng.random() < 0.3:  # Else it is sent before it has a copy in Drafts.
            await asyncio.sleep(FIRST_COPY_SECONDS + rng.uniform(0, 1))
        terms = {"revision": made["revision"]}
        if rng.random() < 0.2:
            terms["unless_replied"] = True
            self.calls["follow-ups"] += 1
            if rng.random() < 0.5:
                await self._answer(account, subject)
        self.asked.add(subject)
        rivals = [change_of_mind()] if rng.random() < 0.05 else []
        while not self.reported[subject]:
            repeats = [about_it("send_draft", **terms) for _ in range(rng.randint(2, 3))]
            await asyncio.gather(*repeats, *rivals)
            rivals = []
            if (await about_it("get_draft") or {}).get("state") == "draft":
                self.reported[subject].discard("draft")
            await asyncio.sleep(0.1)
        await about_it("send_draft", **terms)

    async def _answer(self, account, subject):
        await asyncio.sleep(1.1)  # A mail's time is in whole seconds.
        self.discarded.add(subject)
        with contextlib.suppress(OSError, imaplib.IMAP4.error, AssertionError):
            await asyncio.to_thread(account.append, letter(f"Re: {subject}", sender=recipient(subject)))
            self.answered.add(subject)

    async def snooze(self, rng, mailbox, seconds, /, **selection):
        until = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")
        if done := await self.call(rng, mailbox, "snooze_messages", **selection, until=until):
            self.calls["snoozes"] += 1
        return done

    async def organise(self, rng):
        while True:
            await asyncio.sleep(0.2)
            mailbox, _ = rng.choice(self.stage.mailboxes)
            page = await self.call(
                rng, mailbox, "search_messages", mailbox=mailbox.handle, query=RECEIVED, limit=40
            )
            if not page or not page["messages"]:
                continue
            chosen = rng.choices(page["messages"], k=rng.randint(1, 5))
            handles = [each["message"] for each in chosen]
            await self.call(rng, mailbox, "read_message", message=handles[0])
            await self.call(rng, mailbox, "read_thread", thread=chosen[0]["thread"])
            selection = {"messages": handles}
            if rng.random() < 0.2:
                query = f"in:{rng.choice(FOLDERS)} from:ann@example.org after:{page['messages'][-1]['date']}"
                selection = {"mailbox": mailbox.handle, "query": query, "expect": 100}
            other = rng.choice(self.stage.mailboxes)[0]
            if other.person_id != mailbox.person_id and await self.call(
                rng, other, "read_message", message=handles[0]
            ):
                self.surprises.append("an agent read another person's mail")
            if rng.random() < 0.15 or self.calls["snoozes"] < 2:
                done = await self.snooze(rng, mailbox, rng.choice([5, 86400]), **selection)
            elif rng.random() < 0.5:
                done = await self.call(rng, mailbox, "move_messages", **selection, to=rng.choice(FOLDERS))
            else:
                flag = {rng.choice(["read", "flagged"]): rng.random() < 0.5}
                done = await self.call(rng, mailbox, "flag_messages", **selection, **flag)
            if done:
                self.calls[f"changes by {'query' if 'query' in selection else 'handle'}"] += 1
            if done and rng.random() < 0.4:
                await self.call(rng, mailbox, "undo_change", change=done["change"])
