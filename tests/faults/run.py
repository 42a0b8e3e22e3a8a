"""Four replicas on PostgreSQL under load, while everything around them fails.

The seed fixes the faults, their order and each caller's choices. How they interleave is up to the machine.
"""

import asyncio
import contextlib
import math
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from sqlalchemy import or_, select

from mailmcp.admin import changes
from mailmcp.auth import tokens
from mailmcp.store.auth.grants import SCOPES
from mailmcp.store.db import consistency
from mailmcp.store.db.sql import NOW
from mailmcp.store.outbox import drafts
from mailmcp.store.tables.core import jobs
from tests.cluster import Cluster
from tests.faults.checks import Evidence, violations
from tests.faults.injection import SENDS_A_ROUND, Injector, plan
from tests.faults.load import Load
from tests.faults.owner import Owner
from tests.servers.dovecot import Dovecot
from tests.servers.postgres import Postgres
from tests.servers.relay import Relay
from tests.servers.smtp import SmtpServer
from tests.worker.conftest import Mirror
from tests.world import add_mailbox, first_owner, synced

MESSAGES = 30  # in each mailbox at the start
SETTLE_SECONDS = 300
AGENT = "fault run"


@dataclass
class Stage:
    seed: int
    postgres: Postgres
    dovecot: Dovecot
    relay: Relay  # between the replicas and Dovecot
    smtp: SmtpServer
    cluster: Cluster
    installation: object
    http: object
    token: str
    mailboxes: list = field(default_factory=list)  # each with its Dovecot account
    down: set = field(default_factory=set)  # replicas

    def random(self, actor):
        return random.Random(f"{self.seed} {actor}")


@contextlib.asynccontextmanager
async def staged(seed):
    with (
        Postgres() as postgres,
        Dovecot() as dovecot,
        Relay(dovecot.port) as relay,
        SmtpServer() as smtp,
        Cluster(postgres.new_database(), proxies=()) as cluster,
    ):
        async with cluster.installation() as installation, cluster.http() as http:
            token = await tokens.create(installation, AGENT, SCOPES)
            yield Stage(seed, postgres, dovecot, relay, smtp, cluster, installation, http, token)


async def run(stage, sends, tell=lambda line: None, rounds=None):
    """Returns the evidence, and a count of calls by outcome. It makes at least `sends` sends."""
    # A mailbox's worker does one thing at a time, each of several round trips, so a long run needs more.
    mailboxes = 4 if sends < SENDS_A_ROUND else 12
    load, owner = Load(stage, sends_at_once=8 + 2 * mailboxes), Owner()
    # Only in plain text can the relay tell which command's reply to lose.
    config = {"imap": f"imap://127.0.0.1:{stage.relay.port}", "plain_text": True}
    config |= {"mails_per_hour": 100 * sends, "trash_per_day": 10_000 * sends}
    for _ in range(mailboxes):
        account = stage.dovecot.account()
        owner.set_up(account, MESSAGES)
        mailbox = await add_mailbox(stage.installation, account, stage.smtp, **config)
        stage.mailboxes.append((mailbox, account))
    for mailbox, _ in stage.mailboxes:
        await synced(stage.installation, mailbox)

    faults = plan(stage.random("plan"), sends, rounds)
    background = _in_background(stage, load, owner)
    async with asyncio.timeout(300 + 6 * sends), background, asyncio.TaskGroup() as group:
        injector = Injector(stage, group)
        for done, fault in enumerate(faults):
            tell(f"{load.sends:5} sends  {', then '.join(fault.names)}")
            playing = group.create_task(injector.play(fault))
            for _ in range(math.ceil((sends - load.sends) / (len(faults) - done))):
                await load.start_send(group)
            # A fault of SMTP needs a mail to strike.
            while not (await asyncio.wait([playing], timeout=1))[0]:
                await load.start_send(group)

    planned = Counter(name for fault in faults for name in fault.names)

    async def settled(alone):
        """Nothing is asked of the replicas meanwhile: they must catch up by themselves."""
        give_up = time.monotonic() + SETTLE_SECONDS
        while True:
            seen = await _evidence(stage, load, owner.received, alone, planned, injector.struck)
            if not violations(seen) or time.monotonic() > give_up:
                return seen
            await asyncio.sleep(2)

    tell("The faults are over")
    unsettled = violations(await settled({}))
    tell("Undoing every change")
    agents = await changes.agents_named(first_owner(stage.installation), AGENT)
    undone = await changes.undo_since(first_owner(stage.installation), agents, since=0)
    load.calls["messages put back in the end"] = undone.changed
    seen = await settled(owner.alone)
    seen.surprises += [f"before the undo, {len(cases)} {promise}" for promise, cases in unsettled.items()]
    return seen, load.calls


@contextlib.asynccontextmanager
async def _in_background(stage, load, owner):
    over = asyncio.Event()

    async def own(rng):
        while not over.is_set():
            if action := await asyncio.to_thread(owner.act, rng, rng.choice(stage.mailboxes)[1]):
                load.calls[f"{action} by the owner"] += 1
            await asyncio.sleep(0.2)

    async with asyncio.TaskGroup() as group:
        group.create_task(own(stage.random("owner")))
        organisers = 1 + len(stage.mailboxes) // 2
        agents = [group.create_task(load.organise(stage.random(f"agent {n}"))) for n in range(organisers)]
        yield
        over.set()
        for agent in agents:
            agent.cancel()


async def _evidence(stage, load, received, alone, planned, struck):
    db = stage.installation.db
    live = or_(jobs.c.deadline.is_(None), jobs.c.deadline > NOW)
    unfinished = or_(jobs.c.state == "running", (jobs.c.state == "waiting") & live)
    left = await db.read(lambda tx: tx.execute(select(jobs.c.kind, jobs.c.state).where(unfinished)).all())
    stored = await db.read(drafts.in_states, get_args(drafts.State))
    on_server, in_mirror = {}, {}
    for mailbox, account in stage.mailboxes:
        mirror = Mirror(stage.installation, mailbox, account)
        for whole, part in (
            (on_server, await asyncio.to_thread(mirror.on_server)),
            (in_mirror, await mirror.placements()),
        ):
            whole |= {(account.address, *place): message for place, message in part.items()}
    surprises = list(load.surprises)
    for replica in stage.cluster.replicas:
        errors = re.findall(r"(?m)^.*(?:ERROR|Traceback).*", replica.log)
        surprises += [f"{replica.name}: {line}" for line in errors + ["it died"] * (not replica.running)]
    return Evidence(
        asked=load.asked,
        discarded=load.discarded,
        reported=load.reported,
        states={draft.content.subject: draft.state for draft in stored},
        arrived=[mail.message["subject"] for mail in stage.smtp.received],
        received=received,
        alone=alone,
        on_server=on_server,
        in_mirror=in_mirror,
        jobs=[" ".join(job) for job in left],
        audit=await db.read(consistency.check),
        surprises=surprises,
        planned=planned,
        struck=struck,
    )
