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

from sqlalchemy import func, or_, select

from mailmcp.admin import changes, people, rules
from mailmcp.auth import tokens
from mailmcp.errors import MailError
from mailmcp.store.auth.grants import SCOPES
from mailmcp.store.changes import snoozes
from mailmcp.store.db import backup_files, consistency
from mailmcp.store.db.sql import NOW
from mailmcp.store.mirror import states
from mailmcp.store.outbox import drafts
from mailmcp.store.rules import runs
from mailmcp.store.tables.core import jobs
from mailmcp.worker.jobs import LONGEST_BACKOFF
from tests.cli.test_backup import restore as restore_backup
from tests.cluster import Cluster
from tests.faults.checks import Evidence, violations
from tests.faults.injection import SENDS_A_ROUND, Injector, plan
from tests.faults.load import Load
from tests.faults.owner import RULED, Owner
from tests.servers.dovecot import Dovecot
from tests.servers.postgres import Postgres
from tests.servers.relay import Relay
from tests.servers.smtp import SmtpServer
from tests.worker.conftest import Mirror
from tests.world import add_mailbox, first_owner, proven, synced

MESSAGES = 30  # in each mailbox at the start
SETTLE_SECONDS = 300
AGENT = "fault run"
# A backup has the drafts of its own time, and holds the unsent ones for the owner.
OF_DRAFTS = {"arrived, and not known to be sent", "given two outcomes", "forgotten", "stuck", "filed wrongly"}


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
    people: list
    tokens: dict  # of each person's agent, by the person's id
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
            everyone = [first_owner(installation), proven(await people.add(installation, "Bea"))]
            own = {
                each.id: await tokens.create(installation, AGENT, SCOPES, person_id=each.id)
                for each in everyone
            }
            yield Stage(seed, postgres, dovecot, relay, smtp, cluster, installation, http, everyone, own)


async def run(stage, sends, tell=lambda line: None, rounds=None, restore=False):
    """Returns the evidence, and a count of calls by outcome. It makes at least `sends` sends.

    With `restore`, a backup from the middle of the run is restored in the end.
    """
    # A mailbox's worker does one thing at a time, each of several round trips, so a long run needs more.
    mailboxes = 4 if sends < SENDS_A_ROUND else 12
    load, owner = Load(stage, sends_at_once=8 + 2 * mailboxes), Owner()
    # Only in plain text can the relay tell which command's reply to lose.
    config = {"imap": f"imap://127.0.0.1:{stage.relay.port}", "plain_text": True}
    config |= {"mails_per_hour": 100 * sends, "trash_per_day": 10_000 * sends}
    for number in range(mailboxes):
        account = stage.dovecot.account()
        owner.set_up(account, MESSAGES)
        mailbox = await add_mailbox(
            stage.installation, account, stage.smtp, stage.people[number % 4 == 3].id, **config
        )
        stage.mailboxes.append((mailbox, account))
    for mailbox, _ in stage.mailboxes:
        await synced(stage.installation, mailbox)
        await _add_rule(stage, load, mailbox)

    faults = plan(stage.random("plan"), sends, rounds)
    background = _in_background(stage, load, owner)
    async with asyncio.timeout(300 + 6 * sends), background, asyncio.TaskGroup() as group:
        injector = Injector(stage, group)
        for done, fault in enumerate(faults):
            tell(f"{load.sends:5} sends  {', then '.join(fault.names)}")
            if restore and done == len(faults) // 2:
                group.create_task(_back_up(stage))
            playing = group.create_task(injector.play(fault))
            for _ in range(math.ceil((sends - load.sends) / (len(faults) - done))):
                await load.start_send(group)
            # A fault of SMTP needs a mail to strike.
            while not (await asyncio.wait([playing], timeout=1))[0]:
                await load.start_send(group)

    planned = Counter(name for fault in faults for name in fault.names)

    async def settled(alone, excused=()):
        """Returns the evidence once the checks pass or time is up. The replicas must catch up unasked."""
        give_up, extended = time.monotonic() + SETTLE_SECONDS, False
        while True:
            seen = await _evidence(stage, load, owner.received, alone, planned, injector.struck)
            broken, late = violations(seen).keys() - excused, time.monotonic() > give_up
            if not broken or (late and (extended or not broken <= {"stuck", "jobs left"})):
                return seen
            if late:  # A job that the faults failed many times pauses for longer than SETTLE_SECONDS.
                give_up, extended = time.monotonic() + await _longest_pause(stage) + 30, True
            await asyncio.sleep(2)

    tell("The faults are over")
    unsettled = violations(await settled({}))
    tell("Undoing every change")
    for person in stage.people:
        agents = await changes.agents_named(person, AGENT)
        for rule in await rules.every(person):
            load.calls["runs of rules"] += len(await person.db.read(runs.newest, rule.rule, sends * 100))
        load.calls["messages put back in the end"] += (
            await changes.undo_since(person, agents, since=0)
        ).changed
        load.surprises += [f"a rule outlived the undo: {rule.query}" for rule in await rules.every(person)]
    seen = await settled(owner.alone)
    seen.surprises += [f"before the undo, {len(cases)} {promise}" for promise, cases in unsettled.items()]
    if restore:
        tell("Restoring the backup")
        async with _restored(stage, load):
            after = await settled({}, OF_DRAFTS)
        broken = {promise: cases for promise, cases in violations(after).items() if promise not in OF_DRAFTS}
        if after.arrived != seen.arrived:
            broken["sent by themselves"] = after.arrived[len(seen.arrived) :]
        seen.surprises += [f"after the restore, {promise}: {cases[:5]}" for promise, cases in broken.items()]
    return seen, load.calls


async def _longest_pause(stage):
    """Returns the seconds until each job that is to be tried again is due."""
    query = select(func.max(jobs.c.run_at - NOW)).where(jobs.c.state == "waiting", jobs.c.attempts > 0)
    return min(max(await stage.installation.db.read(lambda tx: tx.scalar(query)) or 0, 0), LONGEST_BACKOFF)


async def _add_rule(stage, load, mailbox):
    rng, terms = stage.random("rules"), {"query": RULED, "move_to": "Archive", "flagged": True}
    while not (made := await load.call(rng, mailbox, "create_rule", mailbox=mailbox.handle, **terms)):
        await asyncio.sleep(0.3)
    person = next(each for each in stage.people if each.id == mailbox.person_id)
    await rules.approve(person, made["rule"], (await rules.show(person, made["rule"])).entry.code)


async def _back_up(stage):
    while True:
        with contextlib.suppress(MailError):  # PostgreSQL is down.
            return await backup_files.write(
                stage.installation.settings, stage.installation.db, stage.cluster.folder / "backup"
            )
        await asyncio.sleep(1)


@contextlib.asynccontextmanager
async def _restored(stage, load):
    """Snoozes mail, of which the backup knows nothing, and then goes back to that backup."""
    rng, installation = stage.random("restore"), stage.installation
    for mailbox, _ in stage.mailboxes:
        everything = {"mailbox": mailbox.handle, "query": "in:inbox", "expect": 100_000}
        while not await load.snooze(rng, mailbox, 86400, **everything):
            await asyncio.sleep(0.3)
    await asyncio.gather(*(asyncio.to_thread(replica.stop) for replica in stage.cluster.replicas))
    await installation.db.close()
    await restore_backup(installation.settings, stage.cluster.folder / "backup")
    await asyncio.to_thread(stage.cluster.heal)
    async with stage.cluster.installation() as stage.installation:
        yield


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
    columns = jobs.c.kind, jobs.c.state, jobs.c.args
    left = await db.read(lambda tx: tx.execute(select(*columns).where(unfinished)).all())
    stored = await db.read(drafts.in_states, get_args(drafts.State))
    # The lost copy of a detached draft is looked for until an hour has passed.
    lost = {draft.handle for draft in stored if draft.state == "detached" and draft.lost_copy}
    left = [
        (kind, state) for kind, state, args in left if not (kind == "keep_copy" and args["draft"] in lost)
    ]
    waiting = await db.read(snoozes.of, [mailbox.id for mailbox, _ in stage.mailboxes])
    snoozed = await db.read(
        states.headings, [each.message_id for each in waiting if each.until > time.time() + 60]
    )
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
        answered=load.answered,
        snoozed={each.subject for each in snoozed.values()},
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
