"""`mailmcp key`. tests/replicas/test_sqlite.py rotates the key file under four running replicas."""

import asyncio
import contextlib
import os

import pytest

from mailmcp.auth import tokens
from mailmcp.cli import key
from mailmcp.errors import Conflict
from mailmcp.settings import Settings, new_key
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Identity, MailboxConfig
from mailmcp.store.auth import keys
from mailmcp.store.db import key_values
from mailmcp.store.installation import open_installation
from mailmcp.vault import Vault, fingerprint
from mailmcp.worker import credentials
from mailmcp.worker.supervisor import Supervisor
from tests.waiting import eventually

OLD, NEW = new_key(), new_key()


async def store_secrets(installation):
    config = MailboxConfig(
        identities=[Identity(address="me@example.com")], imap="imaps://127.0.0.1", user="me"
    )
    await installation.db.write(key_values.put, "sealed.webhook", installation.vault.seal("a URL"))
    return await installation.db.write(
        mailboxes.add, "me@example.com", config, installation.vault.seal("a password")
    )


async def secrets_under(secret_key, db):
    vault = Vault(lambda: [secret_key])
    (mailbox,) = await db.read(mailboxes.every)
    return vault.unseal(mailbox.sealed), vault.unseal(await db.read(key_values.get, "sealed.webhook"))


@contextlib.asynccontextmanager
async def replica(**settings):
    """Runs only a replica's supervisor, which reports the keys that it holds."""
    async with open_installation(Settings(**settings)) as installation:
        supervisor = Supervisor(installation, [])
        running = asyncio.create_task(supervisor.run())
        await eventually(lambda: installation.db.read(keys.held))
        yield installation
        await supervisor.hand_over()
        running.cancel()
        await asyncio.wait([running])


@pytest.fixture
def rotate(monkeypatch):
    """The command in this process, where it need not wait long for a replica that will never follow."""
    monkeypatch.setattr(key, "PATIENCE_SECONDS", 0.2)
    return lambda: asyncio.to_thread(key.rotate)


@pytest.mark.both_databases
async def test_the_key_file_rotates_and_tokens_last_until_the_old_key_is_retired(installation, cli):
    await store_secrets(installation)
    token = await tokens.create(installation, "laptop")
    (old,) = installation.settings.keys()
    output = cli("key", "rotate").stdout
    new, kept = installation.settings.keys()
    assert new != old == kept and new not in output
    assert installation.settings.key_file.stat().st_mode & 0o777 == 0o600
    assert await secrets_under(new, installation.db) == ("a password", "a URL")
    assert (await tokens.verify(installation, token)).name == "laptop"

    cli("key", "retire")
    assert installation.settings.keys() == [new]
    with pytest.raises(tokens.BadToken):
        await tokens.verify(installation, token)
    async with open_installation(Settings()) as reopened:
        assert reopened.id == installation.id


async def test_two_rotations_at_once_lose_no_key(installation, rotate):
    await store_secrets(installation)
    await asyncio.gather(rotate(), rotate())
    assert len(set(installation.settings.keys())) == 3
    assert await secrets_under(installation.settings.keys()[0], installation.db) == ("a password", "a URL")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_root_leaves_the_key_file_to_its_owner(installation, rotate):
    os.chown(installation.settings.key_file, 1234, 1234)
    await rotate()
    assert installation.settings.key_file.stat().st_uid == 1234


async def test_a_replica_with_its_own_copy_of_the_key_stops_the_rotation(installation, rotate):
    before = installation.settings.keys()
    async with replica(secret_key=before[0]):
        with pytest.raises(Conflict, match="not the key file of the running replica"):
            await rotate()
    assert installation.settings.keys() == before


@pytest.mark.both_databases
async def test_keys_in_the_environment_rotate_once_every_replica_has_the_new_one(cli, rotate, monkeypatch):
    assert "openssl rand" in cli("key", "rotate", status=1, MAILMCP_SECRET_KEY=OLD).stderr
    monkeypatch.setenv("MAILMCP_SECRET_KEY", NEW)
    monkeypatch.setenv("MAILMCP_OLD_SECRET_KEYS", OLD)
    async with replica(secret_key=OLD, old_secret_keys=NEW) as installation:
        await store_secrets(installation)
        token = await tokens.create(installation, "laptop")
        with pytest.raises(Conflict, match="still uses another key"):
            await rotate()
        assert await secrets_under(OLD, installation.db) == ("a password", "a URL")
    async with replica() as installation:
        assert list((await installation.db.read(keys.held)).values()) == [
            [fingerprint(NEW), fingerprint(OLD)]
        ]
        await rotate()
        assert await secrets_under(NEW, installation.db) == ("a password", "a URL")
        assert (await tokens.verify(installation, token)).name == "laptop"
    cli("migrate", MAILMCP_OLD_SECRET_KEYS="")
    refused = cli("migrate", status=1, MAILMCP_SECRET_KEY=OLD, MAILMCP_OLD_SECRET_KEYS="")
    assert "key does not fit" in refused.stderr


@pytest.mark.parametrize("database", ["postgres"])
async def test_a_token_refresh_under_way_is_not_overwritten(installation, rotate):
    mailbox = await store_secrets(installation)
    refreshed = installation.vault.seal("a refreshed token")
    locked = asyncio.Event()

    def refresh(tx):
        mailboxes.get(tx, mailbox.id, lock=True)
        locked.set()
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        while not tx.exec_driver_sql(waiting).scalar():
            tx.exec_driver_sql("SELECT pg_sleep(0.05)")
        mailboxes.reseal(tx, mailbox.id, refreshed)

    refreshing = asyncio.create_task(installation.db.write(refresh))
    await eventually(locked.is_set)
    await rotate()
    await refreshing
    assert await secrets_under(installation.settings.keys()[0], installation.db) == (
        "a refreshed token",
        "a URL",
    )


async def test_a_worker_that_read_its_mailbox_before_the_key_was_retired_still_signs_in(world, cli):
    before = await world.connect()
    for command in ("rotate", "retire"):
        await asyncio.to_thread(cli, "key", command)
    assert (await credentials.current(world.installation, before)).password == world.account.password
