"""A caller's slow reads end at a limit, and hold up nobody else."""

import asyncio

import pytest
from sqlalchemy import text

from mailmcp.errors import Refused
from mailmcp.store.db import database
from tests.waiting import eventually
from tests.world import ToolError

pytestmark = pytest.mark.both_databases

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


def endless(tx):
    return tx.scalar(text(ENDLESS if tx.dialect.name == "sqlite" else "SELECT pg_sleep(3600)"))


def one(tx):
    return tx.scalar(text("SELECT 1"))


async def test_slow_reads_take_no_reader_that_others_need(db, monkeypatch):
    monkeypatch.setattr(database, "QUICK_SECONDS", 0.05)
    monkeypatch.setattr(database, "READ_SECONDS", 4)
    greedy, started = db.for_caller("greedy"), []

    def counted(tx):
        started.append(tx)
        return endless(tx)

    slow = [asyncio.create_task(greedy.read(counted)) for _ in range(10)]
    await eventually(lambda: len(started) > len(slow))  # Each had its quick try, and one its slow one.

    def slow_once(tx, tries=[]):  # noqa: B006
        tries.append(tx)
        return endless(tx) if len(tries) == 1 else "done"

    assert await greedy.read(one) == await db.read(one) == await db.look_up(one) == await db.write(one) == 1
    assert await db.for_caller("other").read(slow_once) == "done"
    assert not all(task.done() for task in slow)

    for error in await asyncio.gather(*slow, return_exceptions=True):
        assert isinstance(error, Refused)
        assert "limit of 4 seconds" in str(error)
    assert await greedy.read(one) == 1


async def test_a_tool_names_the_limit(world, monkeypatch):
    await world.connect()
    agent = await world.agent()
    monkeypatch.setattr(database, "QUICK_SECONDS", 0.05)
    monkeypatch.setattr(database, "READ_SECONDS", 0.2)
    monkeypatch.setattr("mailmcp.store.search.counts.count", lambda tx, *_, **__: endless(tx))
    with pytest.raises(ToolError, match=r"limit of 0\.2 seconds for a read\. Narrow the query"):
        await agent.count_messages()
