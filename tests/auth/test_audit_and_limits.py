import asyncio
import sys
import time

import pytest

from mailmcp.auth import audit as buffering
from mailmcp.auth import limits
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.errors import Refused, StorageUnavailable
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Identity, MailboxConfig
from mailmcp.store.auth.grants import Grant
from mailmcp.store.history import audit, call_files
from mailmcp.store.history.audit import Entry, Filter
from mailmcp.store.installation import open_installation


async def down(*_, **__):
    raise StorageUnavailable("down")


async def add_mailbox(db, address="me@example.com"):
    config = MailboxConfig(identities=[Identity(address=address)], imap="imaps://imap.test", user=address)
    await db.write(mailboxes.add, address, config, "")


@pytest.fixture
def one_window(monkeypatch):
    monkeypatch.setattr(limits, "window_end", lambda now, seconds: 2**33)


@pytest.mark.both_databases
async def test_calls_are_written_later_and_when_the_replica_stops(installation, db):
    await add_mailbox(db)
    log = Audit(installation)
    running = asyncio.create_task(log.run())
    await asyncio.sleep(0)
    for _ in range(3):
        log.record("agent", "read_message", person_id=1, mailbox="me@example.com", target="msg_a")
    log.record("agent", "read_message", person_id=1, target="\x00\udc80" + "x" * 1000, outcome="refused")
    running.cancel()
    await asyncio.wait([running])
    refused, read = await db.read(audit.newest, 10)
    assert read[1:] == ("agent", "read_message", "me@example.com", "msg_a", "ok", 3, "", "", 1)
    assert refused.target == "\ufffd\ufffd" + "x" * 198


def files_of(installation):
    return list((installation.settings.home / "calls").iterdir())


KILLED = """
import os, sys, time
from pathlib import Path
from mailmcp.store.history.call_files import CallFiles, Entry
files = CallFiles(Path(sys.argv[1]), sys.argv[2])
for mailbox in ("me@example.com", "removed@example.com", ""):
    files.append(Entry(time.time(), "agent", "read_message", mailbox))
os.write(files._open[1], b'\\n1.5 ["cut sho')
print(flush=True)
time.sleep(600)
"""


@pytest.mark.both_databases
async def test_a_killed_replicas_entries_are_taken_in_once(installation, db):
    await add_mailbox(db)
    arguments = (sys.executable, "-c", KILLED, installation.settings.home, installation.id)
    replica = await asyncio.create_subprocess_exec(*arguments, stdout=asyncio.subprocess.PIPE)
    try:
        assert await replica.stdout.readline()
        await Audit(installation).flush()
        assert await db.read(audit.newest, 10) == []
    finally:
        replica.kill()
        await replica.wait()
    (file,) = files_of(installation)
    written = file.read_bytes()
    async with open_installation(installation.settings):
        taken = await db.read(audit.newest, 10)
    assert [entry.mailbox for entry in taken] == ["", "me@example.com"]

    file.write_bytes(written)  # as if whoever took it in was killed before deleting it
    await asyncio.gather(Audit(installation).flush(), Audit(installation).flush())
    assert await db.read(audit.newest, 10) == taken and files_of(installation) == []


async def test_entries_are_in_a_file_at_once_and_an_outage_loses_none(installation, db, monkeypatch):
    monkeypatch.setattr(buffering, "MOST_WAITING", 3)
    monkeypatch.setattr(call_files, "LINES_AT_ONCE", 4)
    log, targets = Audit(installation), [f"msg_{n}" for n in range(10)]
    with monkeypatch.context() as outage:
        outage.setattr(db, "write", down)
        for target in targets:
            log.record("agent", "read_message", person_id=1, target=target)
            assert any(target in file.read_text() for file in files_of(installation))
            await log.flush()
    assert len(files_of(installation)) == 2
    await log.flush()
    assert [entry.target for entry in await db.read(audit.newest, 20)] == targets[::-1]


async def test_with_no_file_and_no_database_some_entries_are_kept_and_the_rest_counted(
    installation, db, monkeypatch
):
    monkeypatch.setattr(buffering, "MOST_WAITING", 3)
    installation.settings.home.mkdir(exist_ok=True)
    (installation.settings.home / "calls").touch()
    log = Audit(installation)
    with monkeypatch.context() as outage:
        outage.setattr(db, "write", down)
        for n in range(10):
            log.record("agent", "read_message", person_id=1, target=f"msg_{n}")
            await log.flush()
    await log.flush()
    kept = {entry.target or entry.outcome: entry.times for entry in await db.read(audit.newest, 10)}
    assert kept == {"msg_0": 1, "msg_1": 1, "msg_2": 1, "entries lost": 7}


@pytest.mark.both_databases
async def test_retention_is_bounded_but_no_flood_pushes_out_a_decision(db, monkeypatch):
    monkeypatch.setattr(audit, "MOST_CALLS", 5)
    monkeypatch.setattr(audit, "PRUNED_AT_ONCE", 8)
    await db.write(audit.add, [Entry(time.time() - 91 * 86400, "owner", "reject")], True)
    await db.write(audit.write, "owner", "approve", person_id=1)
    await db.write(audit.add, [Entry(time.time(), "agent", f"call {n}") for n in range(20)])
    while await db.write(audit.prune):
        pass
    left = [entry.action for entry in await db.read(audit.newest, 50)]
    assert left == ["call 19", "call 18", "call 17", "call 16", "call 15", "approve"]


@pytest.mark.both_databases
async def test_each_filter_finds_its_entries_and_is_only_text(db):
    first = Entry(100, "Claude (claude.ai)", "send_draft", "a@example.com", "dft_a", "refused")
    second = Entry(200, "owner", "approve", "b@example.com", "dft_b")
    await db.write(audit.add, [first, second])
    for wanted, expected in [
        (Filter(who="claude"), [first]),
        (Filter(action="SEND"), [first]),
        (Filter(mailboxes=["b@example.com"]), [second]),
        (Filter(target="dft_b"), [second]),
        (Filter(failed=True), [first]),
        (Filter(since=200), [second]),
        (Filter(until=200), [first]),
        (Filter(who="%"), []),
    ]:
        assert await db.read(audit.newest, 10, wanted) == expected


async def test_removing_a_mailbox_erases_its_entries(db):
    mailbox = await db.write(
        mailboxes.add, "a@example.com", MailboxConfig(identities=[], imap="", user=""), ""
    )
    await db.write(
        audit.add, [Entry(1, "agent", "read", name) for name in ("a@example.com", "b@example.com")]
    )
    await db.write(mailboxes.remove, mailbox.id)
    assert [entry.mailbox for entry in await db.read(audit.newest, 10)] == ["b@example.com"]


@pytest.mark.both_databases
async def test_replicas_share_one_limit_for_each_token(db, one_window):
    replicas = [Limits(db, calls_per_minute=10) for _ in range(2)]
    grant = Grant("one", "one", frozenset())
    for replica in replicas:
        for _ in range(5):
            replica.check_token(grant)
        await replica.share()
    with pytest.raises(Refused, match="10 requests a minute"):
        replicas[1].check_token(grant)
    replicas[1].check_token(Grant("other", "other", frozenset()))


async def test_a_limit_holds_without_the_database_and_ends_with_the_minute(db, monkeypatch):
    monkeypatch.setattr(db, "write", down)
    monkeypatch.setattr(limits.time, "time", lambda: 6030.0)
    rates = Limits(db)
    rates.check("key", 1)
    await rates.share()
    with pytest.raises(Refused, match="in 31 seconds"):
        rates.check("key", 1)
    monkeypatch.setattr(limits.time, "time", lambda: 6060.0)
    rates.check("key", 1)


async def test_an_ipv6_network_and_a_crowd_each_count_as_one_address(db, one_window, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ADDRESSES", 2)
    rates = Limits(db)
    for first, second in [
        ("2001:db8::1", "2001:db8::2"),
        ("192.0.2.1", "::ffff:192.0.2.1"),
        ("192.0.2.2", "192.0.2.3"),
    ]:
        rates.check_address(first, per_minute=1)
        with pytest.raises(Refused):
            rates.check_address(second, per_minute=1)
