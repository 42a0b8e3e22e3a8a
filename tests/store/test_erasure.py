"""Erased mail leaves no word in the SQLite files, nor in a later backup."""

import asyncio
import random
import secrets
import sqlite3
import time
import types
import zlib

import pytest
from sqlalchemy import text

from mailmcp.store.db import key_values
from mailmcp.store.db.sqlite import backend, scrubbing
from mailmcp.store.mirror import maintenance
from tests.bench.erasing import hide_first
from tests.on_disk import bytes_of, bytes_written
from tests.servers.dovecot import letter
from tests.waiting import eventually

# FTS5 stores only the part of a word that differs from the word before it, so the tests seek the ending.
SECRET = "qzxw" + "vkjpqzvkjpqz"


def stored(*files):
    return SECRET[4:].encode() in bytes_of(*files)


@pytest.fixture
async def private(world):
    """A mirrored mailbox whose folder Private holds the secret, in more mail than the inbox has."""
    world.account.create_folder("Private")
    world.account.fill([letter("Kept", "Lunch on Friday.")])
    filler = " ".join(secrets.token_hex(4) for _ in range(400))
    world.account.fill([letter("Diary", f"{filler} {SECRET}") for _ in range(5)], "Private")
    mailbox = await world.connect()
    assert stored(*world.installation.settings.home.glob("mailmcp.db*"))
    return mailbox


async def is_gone(world):
    await eventually(lambda: not stored(*world.installation.settings.home.glob("mailmcp.db*")))
    agent = await world.agent()
    assert await agent.search(f"in:anywhere {SECRET}") == []
    world.account.append(letter("Later", "Lunch on Monday."))
    await agent.find("monday")
    assert len(await agent.search("lunch")) == 2


async def test_the_words_of_an_excluded_folder_leave_the_file(world, private, cli):
    await asyncio.to_thread(cli, "mailbox", "set", private.address, "--exclude-folder", "Private")
    await is_gone(world)


async def test_purged_mail_is_in_no_backup_even_before_the_file_is_scrubbed(world, private, tmp_path):
    agent = await world.agent()
    world.account.delete("1:5", "Private")

    async def hidden():
        return not await agent.search(SECRET)

    await eventually(hidden)
    await world.stop()
    await world.db.write(
        lambda tx: tx.execute(text("UPDATE messages SET hidden_since = hidden_since - 31 * 86400"))
    )
    assert await world.db.write(maintenance.purge, private.id, 0, 100) == 5
    await world.db.back_up(tmp_path / "backup")
    assert stored(*world.installation.settings.home.glob("mailmcp.db*"))
    assert not stored(tmp_path / "backup")
    found = sqlite3.connect(tmp_path / "backup").execute(
        "SELECT count(*) FROM words WHERE words MATCH 'lunch'"
    )
    assert found.fetchone() == (1,)

    await world.db.scrub()
    assert not stored(*world.installation.settings.home.glob("mailmcp.db*"))


@pytest.fixture
async def many(world, monkeypatch):
    """100 mails of many words, and no replica. The oldest holds the secret."""
    monkeypatch.setattr(backend, "PAUSE_SECONDS", 0)
    dice = random.Random(1)
    texts = [" ".join(dice.randbytes(5).hex() for _ in range(300)) for _ in range(100)]
    world.account.fill([letter("Diary", SECRET), *(letter("Note", each) for each in texts[1:])])
    mailbox = await world.connect()
    await world.stop()
    # So that no merge or checkpoint that the sync left due is counted.
    await world.db.write(key_values.put, scrubbing.DUE, "")
    await world.db.scrub()
    return mailbox


async def erase_next(world, mailbox, hidden_since=1, since=0):
    """Erases one more mail, long gone from the server, and scrubs. Returns the bytes that it wrote."""
    before = bytes_written()
    await world.db.write(hide_first, mailbox.id, hidden_since)
    assert await world.db.write(maintenance.purge, mailbox.id, since, 100) == 1
    await world.db.scrub()
    return bytes_written() - before


def in_file(world):
    return stored(*world.installation.settings.home.glob("mailmcp.db*"))


async def test_the_index_is_copied_once_for_many_erased_mails(world, many):
    written = [await erase_next(world, many) for _ in range(10)]
    assert not in_file(world)
    # The index is copied whenever a twentieth of the mail has been erased, so twice here.
    assert sum(each > max(written) / 2 for each in written) == 2, written


async def test_one_erased_mail_is_in_no_backup_and_leaves_the_file_in_a_week(
    world, many, monkeypatch, tmp_path
):
    await erase_next(world, many)
    await world.db.back_up(tmp_path / "backup")
    assert not stored(tmp_path / "backup")
    for days, left in [(6, True), (7, False)]:
        clock = types.SimpleNamespace(time=lambda days=days: time.time() + days * 86400)
        monkeypatch.setattr(scrubbing, "time", clock)
        await erase_next(world, many)  # which does not put the first one off again
        assert in_file(world) == left


@pytest.mark.parametrize("by", ["excluding", "since"])
async def test_one_mail_that_the_owner_had_erased_does_not_wait(world, many, by):
    await erase_next(world, many, *((0, 0) if by == "excluding" else (time.time(), 2**31 - 1)))
    assert not in_file(world)


async def test_every_word_index_is_scrubbed(db):
    indexes = "SELECT name FROM sqlite_master WHERE sql LIKE '%USING fts5(%'"
    assert set(await db.read(lambda tx: tx.scalars(text(indexes)).all())) == set(scrubbing.INDEXES)


@pytest.mark.parametrize("seed", range(20))
def test_an_index_that_changes_while_it_is_copied_ends_right(seed, monkeypatch):
    monkeypatch.setattr(scrubbing, "BATCH", 4)
    monkeypatch.setattr(scrubbing, "INDEXES", {"words": ("documents", "message_id")})
    dice, db, truth = random.Random(seed), sqlite3.connect(":memory:"), {}
    db.executescript(
        "CREATE TABLE key_values (name, value);"
        "CREATE TABLE documents (message_id INTEGER PRIMARY KEY, terms);"
        "CREATE VIRTUAL TABLE words USING fts5(terms, content='', columnsize=0, detail=none)"
    )

    def change():
        id = dice.randrange(-5, 40)
        if id in truth:
            db.execute("DELETE FROM documents WHERE message_id = ?", [id])
            db.execute("INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)", [id, truth.pop(id)])
        if dice.random() < 0.7:
            truth[id] = " ".join(dice.sample("abcdef", 2))
            db.execute("INSERT INTO documents VALUES (?, ?)", [id, zlib.compress(truth[id].encode())])
            db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", [id, truth[id]])

    for _ in range(2):
        db.execute("INSERT INTO key_values VALUES (?, '')", [scrubbing.DUE])
        while scrubbing.is_due(db):
            for _ in range(10):
                change()
            scrubbing.step(db)
        for word in "abcdef":
            found = {id for (id,) in db.execute("SELECT rowid FROM words WHERE words MATCH ?", [word])}
            assert found == {id for id, terms in truth.items() if word in terms}
