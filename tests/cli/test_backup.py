import asyncio
import os
import sqlite3
import time

import pytest
from sqlalchemy import text

from mailmcp import app
from mailmcp.admin import agents, outbox, restoring, rules
from mailmcp.auth import owner as passwords
from mailmcp.auth import tokens
from mailmcp.errors import Invalid, MailError, Refused, StorageUnavailable
from mailmcp.outbox import approval
from mailmcp.settings import Settings, new_key
from mailmcp.store.accounts import mailboxes
from mailmcp.store.auth import grants
from mailmcp.store.db import backup_files, key_values
from mailmcp.store.db.database import open_database
from mailmcp.store.db.migrations import HEAD
from mailmcp.store.installation import open_installation
from mailmcp.store.worker import replicas
from mailmcp.worker import credentials
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.web.browsing import PASSWORD
from tests.world import ToolError, World, add_mailbox, first_owner


@pytest.fixture
def shelf(tmp_path):
    """An empty folder for backups."""
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups"


@pytest.fixture
def pg_dump(tmp_path):
    """Gives a PATH on which pg_dump is this shell script."""

    def script(body):
        (tmp_path / "pg_dump").write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "pg_dump").chmod(0o755)
        return f"{tmp_path}:{os.environ['PATH']}"

    return script


@pytest.mark.both_databases
async def test_a_restored_backup_serves_the_same_mail_and_its_unsent_mail_waits_for_the_owner(
    installation, account, smtp, cli, shelf
):
    account.fill([letter("Lunch", "At noon?")])
    async with World(installation, account, smtp).running() as world:
        mailbox = await world.connect()
        agent = await world.agent()
        hit = await agent.find("noon")
        draft = await agent.create_draft(
            mailbox=mailbox.handle, to=["ann@example.org"], subject="Hi", body="Hi"
        )
        smtp.fail("rcpt", "stall")
        sending = asyncio.create_task(agent.send_draft(draft=draft["draft"], revision=draft["revision"]))
        await eventually(lambda: smtp.reached["rcpt"])
        await asyncio.to_thread(cli, "backup", shelf / "copy")
        smtp.release()
        await sending
        await agent.settled(draft["draft"], "sent")
        cursor = (await agent.wait_for_changes(mailbox=mailbox.handle))["cursor"]
    assert [(file.name, file.stat().st_mode & 0o777) for file in shelf.iterdir()] == [("copy", 0o600)]

    assert b"Lunch" not in (shelf / "copy").read_bytes()

    settings = installation.settings
    assert "agents are paused" in cli("restore", shelf / "copy", "--yes").stdout
    async with open_installation(settings) as restored, World(restored, account, smtp).running() as world:
        (paused,) = await restored.db.read(grants.agents)
        assert paused.grant.paused
        await agents.set_paused(first_owner(restored), paused.grant.id, False)
        agent = await world.agent(token=agent.token)
        assert (await agent.find("noon"))["message"] == hit["message"]
        with pytest.raises(ToolError, match="without a cursor"):
            await agent.wait_for_changes(mailbox=mailbox.handle, cursor=cursor, seconds=0)
        account.append(letter("Since"))
        await agent.find("since")
        held = await outbox.show(first_owner(restored), draft["draft"])
        assert (held.state, "backup" in held.problem.why) == ("awaiting_approval", True)
        assert len(smtp.received) == 1

        await approval.approve(restored, held.draft, held.code)
        # Only the first opening holds mail.
        async with open_installation(settings):
            await agent.settled(held.draft, "sent")
        assert len(smtp.received) == 2


async def test_a_backup_that_was_made_unasked_goes_after_30_days(installation, monkeypatch):
    monkeypatch.setattr(app, "FIRST_PRUNE_SECONDS", 0)
    home = installation.settings.home
    for name, days in [("before-upgrade", 29.9), ("before-restore", 30.1), ("mine", 99)]:
        (home / f"{name}.backup").touch()
        os.utime(home / f"{name}.backup", (time.time() - days * 86400,) * 2)
    async with app.Replica(installation).working():
        await eventually(lambda: not (home / "before-restore.backup").exists())
    assert {each.stem for each in home.glob("*.backup")} == {"before-upgrade", "mine"}


def test_an_unpacked_sqlite_file_can_be_shared_by_processes(cli, shelf):
    cli("backup", shelf / "copy")
    cli("restore", shelf / "copy", "--unpack-to", shelf / "plain")
    with sqlite3.connect(shelf / "plain") as copy:
        assert copy.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert copy.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_file_is_replaced_only_when_asked_and_never_one_in_use(cli, shelf):
    (shelf / "copy").write_text("older")
    assert "--replace" in cli("backup", shelf / "copy", status=1).stderr
    assert (shelf / "copy").read_text() == "older"
    cli("backup", shelf / "copy", "--replace")
    assert (shelf / "copy").read_bytes().startswith(b"mailmcp backup")
    for own in ("mailmcp.db", "secret.key"):
        assert "own files" in cli("backup", Settings().home / own, "--replace", status=1).stderr


def test_a_place_that_cannot_be_written_is_named(cli, shelf):
    assert "No such file or directory" in cli("backup", shelf / "absent/copy", status=1).stderr
    assert "is not a file" in cli("backup", shelf, status=1).stderr


@pytest.mark.parametrize("database", ["postgres"])
def test_a_dump_that_fails_halfway_leaves_the_older_backup(cli, shelf, pg_dump):
    (shelf / "copy").write_text("older")
    path = pg_dump(
        'for a; do case $a in --file=*) echo half >"${a#*=}";; esac; done; echo disk full >&2; exit 1'
    )
    assert "disk full" in cli("backup", shelf / "copy", "--replace", status=1, PATH=path).stderr
    assert [file.read_text() for file in shelf.iterdir()] == ["older"]
    assert "needs pg_dump" in cli("backup", shelf / "other", status=1, PATH=str(shelf)).stderr


@pytest.mark.parametrize("url", ["postgres://me:p%40ss@db/mail", "postgresql://me@db/mail?password=p%40ss"])
async def test_the_password_reaches_pg_dump_outside_its_command_line(url, shelf, pg_dump, monkeypatch):
    monkeypatch.setenv("PATH", pg_dump('echo "[$PGPASSWORD] $*" >&2; exit 1'))
    with pytest.raises(StorageUnavailable, match=r"\[p@ss\] [^@]* --dbname=postgresql://me@db/mail\)"):
        await open_database(Settings(database_url=url)).back_up(shelf / "copy")


async def restore(settings, file):
    async with open_installation(settings) as installation:
        with backup_files.private_scratch(settings) as plain:
            backup_files.unpack(settings, file, plain)
            return await restoring.restore(first_owner(installation), plain)


@pytest.mark.both_databases
async def test_what_the_owner_has_taken_away_since_stays_away(installation, account, dovecot, smtp, shelf):
    db, settings = installation.db, installation.settings
    await passwords.set_password(db, "the old password")
    kept, removed = [await add_mailbox(installation, each, smtp) for each in (account, dovecot.account())]
    stays, revoked = [await tokens.create(installation, name) for name in ("stays", "revoked")]
    session = await passwords.sign_in(db, "the old password", "here")
    await db.write(key_values.put, "trust_shell", "yes")
    await backup_files.write(settings, db, shelf / "copy")

    await db.write(grants.revoke, (await tokens.verify(installation, revoked)).id)
    await db.write(key_values.remove, "trust_shell")
    await passwords.set_password(db, PASSWORD)
    await db.write(mailboxes.edit, kept.id, kept.config.model_copy(update={"exclude_folders": ["Private"]}))
    await db.write(mailboxes.remove, removed.id)
    await tokens.create(installation, "later")
    done = await restore(settings, shelf / "copy")

    assert (done.paused, [each.id for each in done.without_login]) == (1, [removed.id])
    async with open_installation(settings) as restored:
        db = restored.db
        assert [(each.grant.name, each.grant.paused) for each in await db.read(grants.agents)] == [
            ("stays", True)
        ]
        assert (await tokens.verify(restored, stays)).paused
        assert not await passwords.signed_in_as(db, session.secret)
        assert await passwords.check_password(db, PASSWORD, "here")
        assert await db.read(key_values.get, "trust_shell") is None
        kept, back = await db.read(mailboxes.every)
        assert (kept.config.exclude_folders, back.state) == (["Private"], "needs_sign_in")
        logins = [credentials.unseal(restored.vault, each).password for each in (kept, back)]
        assert logins == [account.password, ""]

    # The restore itself can be taken back.
    assert (await restore(settings, done.previous)).paused == 1


@pytest.mark.both_databases
async def test_a_new_machine_needs_only_the_key_and_gets_the_backup_s_password(
    installation, request, database, tmp_path, shelf
):
    await passwords.set_password(installation.db, PASSWORD)
    await tokens.create(installation, "agent")
    await backup_files.write(installation.settings, installation.db, shelf / "copy")
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else ""
    fresh = {"home": tmp_path / "elsewhere", "database_url": url, "secret_key": new_key()}
    with pytest.raises(Invalid, match="another secret key"):
        backup_files.unpack(Settings(**fresh), shelf / "copy", shelf / "plain")

    settings = Settings(**fresh | {"secret_key": installation.settings.keys()[0]})
    assert await restore(settings, shelf / "copy") == restoring.Restored(1, [], None)
    async with open_installation(settings) as restored:
        assert restored.id == installation.id
        assert await passwords.check_password(restored.db, PASSWORD, "here")


async def test_a_backup_opens_under_an_earlier_key_but_not_once_it_is_altered(installation, shelf):
    settings = installation.settings
    await backup_files.write(settings, installation.db, shelf / "copy")
    rotated = Settings(secret_key=new_key(), old_secret_keys=settings.keys()[0])
    backup_files.unpack(rotated, shelf / "copy", shelf / "plain")
    assert (shelf / "plain").read_bytes().startswith(b"SQLite")

    whole = (shelf / "copy").read_bytes()
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    cases = [(each, "damaged") for each in (flipped, whole[:-1], whole[:60], whole + b"x")]
    for data, words in [*cases, (b"", "not a backup"), (b"Dear Ann", "not a backup")]:
        (shelf / "bad").write_bytes(data)
        with pytest.raises(Invalid, match=words):
            backup_files.unpack(settings, shelf / "bad", shelf / "plain")


@pytest.mark.both_databases
async def test_a_restore_that_fails_leaves_all_as_it_was(installation, database, shelf):
    db, settings = installation.db, installation.settings
    token = await tokens.create(installation, "agent")
    await db.back_up(shelf / "whole")
    (shelf / "cut").write_bytes((shelf / "whole").read_bytes()[:-9000])
    (shelf / "other kind").write_bytes(backup_files.PLAIN["postgresql" if database == "sqlite" else "sqlite"])
    setting = text("UPDATE alembic_version SET version_num = :number")
    await db.write(lambda tx: tx.execute(setting, {"number": "9999"}).close())
    await db.back_up(shelf / "later")
    await db.write(lambda tx: tx.execute(setting, {"number": HEAD}).close())

    for name, words in [
        ("cut", "Nothing was restored"),
        ("other kind", "other kind"),
        ("later", "later release"),
    ]:
        with pytest.raises(MailError, match=words):
            await restore(settings, shelf / name)
        async with open_installation(settings) as same:
            assert not (await tokens.verify(same, token)).paused


async def test_nothing_is_restored_beside_a_replica(world, shelf):
    await backup_files.write(world.installation.settings, world.db, shelf / "copy")
    await eventually(lambda: world.db.read(replicas.running))
    with pytest.raises(Refused, match=f"process {os.getpid()} on"):
        await restore(world.installation.settings, shelf / "copy")


def test_the_command_needs_a_yes_and_the_password_and_says_what_to_do_with_a_damaged_database(cli, shelf):
    cli("password", "--password-stdin", stdin=PASSWORD)
    cli("backup", shelf / "copy")
    assert "add --yes" in cli("restore", shelf / "copy", status=1).stderr
    assert "No such file" in cli("restore", shelf / "absent", "--yes", status=1).stderr
    for option in (["--yes"], ["--unpack-to", shelf / "plain"]):
        refused = cli("restore", shelf / "copy", *option, status=1, MAILMCP_PASSWORD="")
        assert "owner's password" in refused.stderr
    assert [each.name for each in shelf.iterdir()] == ["copy"]

    (Settings().home / "mailmcp.db").write_bytes(b"noise" * 1000)
    assert "move mailmcp.db*" in cli("restore", shelf / "copy", "--yes", status=1).stderr
    (Settings().home / "mailmcp.db").unlink()
    assert "is restored" in cli("restore", shelf / "copy", "--yes", MAILMCP_PASSWORD="").stdout


async def test_a_deleted_rule_stays_deleted_and_no_rule_takes_mail_a_second_time(
    installation, account, smtp, shelf
):
    async with World(installation, account, smtp).running() as world:
        await world.connect()
        kept, deleted = [await rules.add(world.owner, "", word, flagged=True) for word in ("offer", "sale")]
    back_then = text("UPDATE rules SET active_since = active_since - 600")
    await installation.db.write(lambda tx: tx.execute(back_then).close())
    await backup_files.write(installation.settings, installation.db, shelf / "copy")
    await installation.db.write(
        lambda tx: tx.execute(text("DELETE FROM rules WHERE handle = :it"), {"it": deleted}).close()
    )
    account.append(letter("Offer seen before"), arrived=time.time() - 60)
    await restore(installation.settings, shelf / "copy")

    async with open_installation(installation.settings) as restored, World(restored, account, smtp).running():
        assert await restored.db.read(lambda tx: tx.scalars(text("SELECT handle FROM rules")).all()) == [kept]
        account.append(letter("Offer new"))
        starred = await eventually(
            lambda: [name for name, flags in account.everything().values() if "\\Flagged" in flags]
        )
        assert starred == ["Offer new"]
