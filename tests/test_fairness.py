"""One person, with however many tokens, calls or mailboxes, leaves the others their share."""

import asyncio
import contextlib
import contextvars
import random
import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import event, select
from sqlalchemy.engine import Engine

from mailmcp import fairness
from mailmcp.admin import alerts
from mailmcp.agent import feed
from mailmcp.auth import limits
from mailmcp.errors import Refused
from mailmcp.fairness import Turns
from mailmcp.mail.files import links
from mailmcp.outbox import notifications
from mailmcp.parsers.runner import Runner
from mailmcp.query.ranking import meaning
from mailmcp.store.accounts import people
from mailmcp.store.auth.grants import KNOWN_SCOPES, Grant
from mailmcp.store.db import database
from mailmcp.store.db.backend import OutOfTime
from mailmcp.store.history import events
from mailmcp.store.mirror import originals
from mailmcp.store.tables import mirror
from mailmcp.worker import large_mail
from mailmcp.worker.jobs import Later
from mailmcp.worker.sync import vectors
from tests import mails
from tests.agent.test_changes import raw_stream
from tests.parsers import faults
from tests.query.stored import Stored
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError


def start(person_id, work):
    context = contextvars.copy_context()
    context.run(fairness.person.set, person_id)
    return asyncio.create_task(work, context=context)


async def stop(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
async def ann(db):
    return (await db.write(people.add, "Ann")).id


async def test_turns_go_round_the_people_and_none_is_lost_to_a_cancelled_wait():
    turns, order, holding = Turns(1), [], []

    async def work():
        async with turns.turn():
            order.append(fairness.person.get())
            await asyncio.sleep(0)

    await asyncio.gather(*(start(who, work()) for who in [1, 1, 1, 1, 2, 2, 3]))
    assert order == [1, 2, 3, 1, 2, 1, 1]

    turns, dice = Turns(3, each=2), random.Random(1)

    async def hold():
        async with turns.turn():
            holding.append(who := fairness.person.get())
            try:
                assert len(holding) <= 3 and holding.count(who) <= 2
                await asyncio.sleep(0)
            finally:
                holding.remove(who)

    tasks = [start(dice.choice([1, 1, 1, 2, 3]), hold()) for _ in range(400)]
    while live := [task for task in tasks if not task.done()]:
        dice.choice(live[:8]).cancel()
        await asyncio.sleep(0)
    assert not any(task.exception() for task in tasks if not task.cancelled())
    assert await asyncio.wait_for(asyncio.gather(*(start(n, turns.acquire()) for n in (1, 1, 2))), 30)


async def test_more_tokens_raise_only_a_lone_owners_rate(db, monkeypatch):
    monkeypatch.setattr(limits, "window_end", lambda *_: 4_000_000_000)
    first, second = limits.Limits(db, 4), limits.Limits(db, 4)

    def passed(replica, token, person_id=1):
        count = 0
        with contextlib.suppress(Refused):
            while count < 3:
                replica.check_token(Grant(token, token, frozenset(), person_id=person_id))
                count += 1
        return count

    assert passed(first, "a") == 3
    await first.share()
    assert [passed(first, token) for token in "bc"] == [3, 3]
    ann = (await db.write(people.add, "Ann")).id
    await first.share()
    second.check_address("192.0.2.1")
    await second.share()
    assert [passed(first, token) for token in "def"] == [3, 1, 0]
    assert passed(second, "hers", ann) == 3
    await first.share()
    await second.share()
    passed(second, "g")  # A replica learns a count when it has added to it.
    await second.share()
    assert (passed(second, "h"), passed(second, "hers too", ann)) == (0, 1)


async def test_a_call_does_not_wait_behind_another_persons_crowd_of_calls(world, ann, monkeypatch):
    monkeypatch.setattr(limits, "window_end", lambda *_: 4_000_000_000)
    his, hers = await world.token(), await world.token(person_id=ann)
    for token in (his, his, hers):
        await world.post("tools/list", token=token)
    await eventually(lambda: world.replica.limits._several_people)
    turns, real, order = world.replica.limits._turns, limits.Limits.wait_for_turn, []

    async def wait_for_turn(self, token):
        await real(self, token)
        order.append(fairness.person.get())

    monkeypatch.setattr(limits.Limits, "wait_for_turn", wait_for_turn)
    async with turns.turn():
        calls = [asyncio.create_task(world.post("tools/list", token=his)) for _ in range(20)]
        await eventually(lambda: len(turns._waiting.get(1, ())) == 20)
        calls.append(asyncio.create_task(world.post("tools/list", token=hers)))
        await eventually(lambda: ann in turns._waiting)
    assert {each.status_code for each in await asyncio.gather(*calls)} == {200}
    assert order == [1, ann] + [1] * 19


@pytest.mark.parametrize("database", ["postgres"])
async def test_look_ups_go_round_the_people(db, monkeypatch):
    order = []

    async def read(*_):
        order.append(fairness.person.get())

    monkeypatch.setattr(db.backend, "read", read)
    await asyncio.gather(*(start(who, db.look_up(people.several)) for who in [1] * 20 + [2]))
    assert order.index(2) < 5


@pytest.mark.both_databases
async def test_one_persons_agents_leave_a_slow_reader_free(world, ann, monkeypatch):
    await world.connect()
    backend, real, slow = world.db.backend, world.db.backend.read, []
    done = asyncio.Event()

    async def read(step, seconds):
        if seconds == database.QUICK_SECONDS:
            raise OutOfTime
        if seconds and fairness.person.get() != ann:
            slow.append(step)
            await done.wait()
        return await real(step, seconds)

    agents = [await world.agent() for _ in range(4)]
    hers = await world.agent(token=await world.token(person_id=ann))
    monkeypatch.setattr(backend, "read", read)
    calls = [asyncio.create_task(agent.list_drafts()) for agent in agents]
    try:
        await eventually(lambda: len(slow) >= 2)
        assert (await hers.list_drafts())["drafts"] == []
        assert len(slow) == 2
    finally:
        done.set()
    await asyncio.gather(*calls)


async def test_files_that_hang_leave_another_person_a_parser_and_the_background_goes_round():
    pool, order = Runner(resident=True, seconds=600), []
    hanging = [start(1, pool.run(faults.hang)) for _ in range(6)]
    try:
        assert await asyncio.wait_for(start(2, pool.run(faults.process_id)), 100)
        assert not any(task.done() for task in hanging)
    finally:
        await stop(hanging)

    async def index():
        await pool.run(faults.process_id, background=True)
        order.append(fairness.person.get())

    await asyncio.gather(*(start(who, index()) for who in [1, 1, 1, 1, 2]))
    pool.close()
    assert order == [1, 2, 1, 1, 1]


async def test_a_worker_parses_as_its_mailboxs_person(world, ann, monkeypatch):
    world.account.fill([mails.multipart(mails.part("See."), mails.file(b"zebra", "a.txt", "text/plain"))])
    real, seen = Runner.run, set()

    def run(self, function, *arguments, **options):
        seen.add((function.__name__, fairness.person.get()))
        return real(self, function, *arguments, **options)

    monkeypatch.setattr(Runner, "run", run)
    await world.connect(person_id=ann)
    await (await world.agent(token=await world.token(person_id=ann))).find("content:zebra")
    assert {("parse_sources", ann), ("read_document", ann)} <= seen
    assert {who for _, who in seen} == {ann}


async def test_vectors_are_made_in_turns_and_no_worker_waits_for_one(monkeypatch):
    order, go = [], threading.Event()

    def made(model, packed):
        order.append(fairness.person.get())
        go.wait(100)
        return packed

    async def read(*_):
        return {1: b""}, 0

    monkeypatch.setattr(vectors, "_made", made)
    monkeypatch.setattr(vectors, "_turns", Turns(1))
    monkeypatch.setattr(meaning, "model", lambda _: SimpleNamespace(ready=lambda _: True))
    installation = SimpleNamespace(settings=SimpleNamespace(meaning_model="any"))
    leased = SimpleNamespace(
        installation=installation, db=SimpleNamespace(read=read), mailbox=SimpleNamespace(id=1)
    )
    wakeups = []
    for who in [1, 1, 1, 2]:
        wakeups.append(asyncio.Event())
        maker = vectors.Vectors(leased, wakeups[-1])
        assert await start(who, maker.step()) and not await maker.step()
    go.set()
    await asyncio.gather(*(wakeup.wait() for wakeup in wakeups))
    assert order == [1, 2, 1, 1]


async def test_large_calls_do_not_shut_out_another_persons_large_mail(monkeypatch):
    monkeypatch.setattr(large_mail, "KEPT_SECONDS", 100)
    large, order = large_mail.LARGE_BYTES + 1, []

    async def call():
        async with large_mail.turn(large):
            order.append("call")
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def job():
        while "job" not in order:
            with contextlib.suppress(Later):
                async with large_mail.job_turn(large):
                    order.append("job")
            await asyncio.sleep(0.01)

    await asyncio.gather(*(start(1, call()) for _ in range(20)), start(2, job()))
    assert order.index("job") == 1

    # A job that never comes back loses its place.
    monkeypatch.setattr(large_mail, "KEPT_SECONDS", 0)
    async with large_mail.turn(large):
        with pytest.raises(Later):
            await large_mail.job_turn(large).__aenter__()
    await call()


async def test_in_a_full_replica_the_person_with_most_streams_gives_way(world, ann, monkeypatch):
    monkeypatch.setattr(feed, "STREAMS_PER_REPLICA", 4)
    async with contextlib.AsyncExitStack() as stack:

        async def opened(person_id):
            stream = raw_stream(world, await world.token(person_id=person_id), toolsListChanged=True)
            response, messages = await stack.enter_async_context(stream)
            if response.headers["content-type"] == "text/event-stream":
                await anext(messages)
                return messages
            return None

        his = [await opened(1) for _ in range(5)]
        assert list(map(bool, his)) == [True] * 4 + [False]
        for newest in (his[3], his[2]):
            assert await opened(ann)
            assert ["result" in each async for each in newest] == [True]
        assert not await opened(ann) and not await opened(1)


@pytest.mark.both_databases
@pytest.mark.parametrize("limit", [("CACHE_BYTES", 400), ("CACHE_MESSAGES", 4)])
async def test_the_cache_drops_from_the_person_who_holds_most(world, ann, dovecot, monkeypatch, limit):
    accounts = [world.account, dovecot.account()]
    for account in accounts:
        account.fill(letter(f"Note {number}") for number in range(6))
    boxes = [
        await world.connect(account, person_id=id) for account, id in zip(accounts, (1, ann), strict=True)
    ]
    m = mirror.messages.c
    his, hers = [
        await world.db.read(lambda tx, box=box: tx.scalars(select(m.id).where(m.mailbox_id == box.id)).all())
        for box in boxes
    ]
    monkeypatch.setattr(originals, *limit)

    async def cached_after(ids):
        for id in ids:
            await world.db.write(originals.put, id, b"x" * 100)
        return await world.db.read(lambda tx: set(tx.scalars(select(mirror.originals.c.message_id))))

    assert await cached_after([hers[0], *his]) == {hers[0], *his[-3:]}
    assert await cached_after(hers[1:]) == {*hers[-2:], *his[-2:]}


async def test_a_persons_agents_share_one_limit_of_uploads(world, ann, monkeypatch):
    monkeypatch.setattr(links, "MOST_WAITING", 1)
    await (await world.agent(KNOWN_SCOPES)).create_upload(name="a")
    with pytest.raises(ToolError, match="At most 1 unused"):
        await (await world.agent(KNOWN_SCOPES)).create_upload(name="a")
    await (await world.agent(token=await world.token(KNOWN_SCOPES, person_id=ann))).create_upload(name="a")


@pytest.mark.both_databases
async def test_a_change_wakes_only_those_who_wait_for_its_mailbox(installation, db):
    mailbox_id = (await Stored.mailbox(installation)).id
    watch = db.signals.watch
    with (
        watch("changes", mailbox_id) as own,
        watch("changes", mailbox_id + 1) as other,
        watch("changes") as every,
    ):
        await db.write(events.log, mailbox_id, [events.Event("mailbox")])
        assert [each.is_set() for each in (own, other, every)] == [True, False, True]
        db.signals.fire(["changes"])  # as SQLite says it
        assert other.is_set()


async def test_looking_for_trouble_costs_no_query_for_each_person(installation):
    async def queries_with(names):
        for name in names:
            person = await installation.db.write(people.add, name)
            await installation.db.write(notifications.store, person.id, "sealed")
        statements = []

        def count(*arguments):
            statements.append(arguments[2])

        event.listen(Engine, "before_cursor_execute", count)
        try:
            await alerts.look(installation)
        finally:
            event.remove(Engine, "before_cursor_execute", count)
        return len(statements)

    assert 0 < await queries_with("a") == await queries_with("bcdef")
