"""The jobs that run rules: few, after callers' jobs, and done once."""

import asyncio

import pytest
from sqlalchemy import text

from mailmcp.admin import changes, rules
from mailmcp.admin.owner import Owner
from mailmcp.worker import jobs
from tests.agent.rules.steps import (
    NEWS,
    news,
    settled,
    subjects,
    unfinished,
    where,
)
from tests.cluster import BareAgent, Cluster
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import add_mailbox, synced


@pytest.mark.both_databases
async def test_a_backlog_is_filed_with_one_move_for_each_target_and_each_rule_is_undone_alone(
    world, owner, faulty
):
    account = world.account
    account.create_folder("Shops")
    mailbox = await world.connect(imap=faulty.server.url("imap"), plain_text=True)
    for n in range(6):
        await rules.add(owner, "", f"subject:shop{n}", ("Shops", "archive")[n % 2], read=True)
    async with world.stopped():
        account.fill([news(f"shop{n % 6} {n}") for n in range(180)])
        faulty.answer('UID MOVE .* "Archive"', "drop after", times=1)
    await eventually(lambda: not account.flags())
    await settled(world, mailbox)

    assert [len(subjects(account, each)) for each in ("Shops", "Archive")] == [90, 90]
    assert (len(faulty.sent("UID MOVE")), len(faulty.sent(r"UID STORE"))) == (2, 1)
    runs = (await changes.newest(owner)).changes
    assert [run.messages for run in runs] == [30] * 6 + [0] * 6  # and the making of each rule
    await changes.undo(owner, runs[0].change)
    assert {subject.split()[0] for subject in subjects(account, "INBOX")} == {"shop5"}
    assert list(account.flags().values()) == [set()] * 30


async def test_a_caller_goes_before_the_jobs_of_rules(world, owner, monkeypatch):
    world.account.append(letter("mine"))
    mailbox, agent = await world.connect(), await world.agent()
    mine = (await agent.find("mine"))["message"]
    for folder in ("archive", "junk"):
        await rules.add(owner, "", f"subject:{folder}", folder)
    done, run = [], jobs.run

    async def call_meanwhile(leased, job, handle):
        done.append(job.work.kind)
        if done == ["rules", "move"]:
            calls.append(asyncio.create_task(agent.flag_messages(messages=[mine], flagged=True)))
            await eventually(lambda: world.db.read(lambda tx: unfinished(tx) == 3))
        await run(leased, job, handle)

    calls = []
    async with world.stopped():
        world.account.fill([news("archive"), news("junk")])
        monkeypatch.setattr(jobs, "run", call_meanwhile)
    await eventually(lambda: len(done) >= 4)
    await calls[0]
    assert done[:4] == ["rules", "move", "flag", "move"]
    await settled(world, mailbox)


async def test_a_mailbox_without_an_active_rule_queues_nothing(world):
    await world.connect()
    agent = await world.agent()
    await agent.create_rule(query="note", read=True)
    world.account.append(letter("note"))
    await agent.find("note")
    assert not await world.db.read(
        lambda tx: tx.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"))
    )


async def test_each_message_is_moved_once_by_two_replicas_of_which_one_is_killed(
    bare_dovecot, smtp, postgres
):
    account = bare_dovecot.account()  # It has no MOVE, so a step done twice would leave a copy.
    wanted = sorted(f"news {n}" for n in range(150))
    with Cluster(postgres.new_database(), proxies=(), replicas=2) as cluster:
        async with cluster.installation() as installation, cluster.http() as http:
            await synced(installation, await add_mailbox(installation, account, smtp))
            owner, agent = await Owner.named(installation), await BareAgent.of(installation, http)
            terms = {"query": f"from:{NEWS}", "move_to": "archive", "read": True}
            made = await asyncio.gather(*(agent.call(at, "create_rule", **terms) for at in cluster.replicas))
            (handle,) = {each["rule"] for each in made}
            await rules.approve(owner, handle, (await rules.show(owner, handle)).entry.code)

            async def scalar(sql):
                return await installation.db.read(lambda tx: tx.scalar(text(sql)))

            async def finished():
                return not await installation.db.read(unfinished) and not subjects(account, "INBOX")

            pid = int((await scalar("SELECT holder FROM leases")).split(":")[1])
            account.fill([news(subject) for subject in wanted])
            await eventually(lambda: scalar("SELECT count(*) FROM jobs WHERE kind = 'move' AND attempts > 0"))
            next(each for each in cluster.replicas if each.process.pid == pid).kill()
            await eventually(finished, 120)

            assert subjects(account, "INBOX.Archive") == wanted
            assert sum(run.messages for run in (await changes.newest(owner)).changes) == len(wanted)
            await changes.undo_since(owner, await changes.agents_named(owner, agent.name), 0)
            assert where(account) == dict.fromkeys(wanted, ("INBOX", set()))
