import asyncio
import contextlib

import pytest
from sqlalchemy import text

from mailmcp.errors import Refused
from mailmcp.settings import Settings, new_key
from mailmcp.store.db import backup_files, migrations
from mailmcp.store.db.backup_files import BEFORE_UPGRADE as BACKUP
from mailmcp.store.db.database import open_database
from mailmcp.store.db.migrations import HEAD
from mailmcp.store.db.upgrading import upgrade
from mailmcp.store.worker import replicas
from mailmcp.vault import Vault, WrongKey
from tests.cluster import Replica


@pytest.mark.both_databases
async def test_commands_that_start_together_set_up_one_database(cli):
    outputs = await asyncio.gather(*(asyncio.to_thread(cli, "migrate") for _ in range(3)))
    assert any(f"Set up the database, at revision {HEAD}." in done.stdout for done in outputs)
    assert "up to date" in cli("migrate").stdout


@pytest.fixture
async def earlier(environment, monkeypatch):
    """A database at the last released revision, which holds one value."""
    settings = Settings()
    settings.prepare_home()
    db = open_database(settings)
    sealed = {"sealed": Vault(settings.keys).seal("its id")}
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "HEAD", "0017")
        await db.migrate(migrations.apply)
    await db.write(
        lambda tx: tx.execute(text("INSERT INTO facts VALUES ('sealed.id', :sealed)"), sealed).close()
    )
    yield db
    await db.close()


@pytest.mark.both_databases
async def test_commands_that_start_together_leave_one_backup_from_before(earlier, database, cli, tmp_path):
    home = Settings().home
    (home / BACKUP).write_text("of an upgrade long ago")
    assert "0017" in cli("migrate", "--check", status=3).stdout
    outputs = await asyncio.gather(*(asyncio.to_thread(cli, "person", "list") for _ in range(3)))
    assert sum(str(home / BACKUP) in done.stderr for done in outputs) == 1
    assert {each.name for each in home.iterdir() if "mailmcp.db" not in each.name} == {BACKUP, "secret.key"}
    backup_files.unpack(Settings(), home / BACKUP, tmp_path / "plain")
    await earlier.load(tmp_path / "plain")
    assert "from revision 0017" in cli("migrate", "--no-backup").stdout


@pytest.mark.parametrize("database", ["postgres"])
async def test_without_a_backup_nothing_is_migrated(earlier, cli, tmp_path):
    refusal = cli("token", "list", status=1, PATH=str(tmp_path)).stderr
    assert "needs pg_dump" in refusal and "--no-backup" in refusal
    assert await earlier.read(migrations.revision) == "0017"
    assert "Migrated" in cli("migrate", "--no-backup", PATH=str(tmp_path)).stdout


async def test_with_the_wrong_key_nothing_is_migrated_and_the_last_backup_stays(earlier):
    (Settings().home / BACKUP).write_text("the last")
    with pytest.raises(WrongKey):
        await upgrade(Settings(secret_key=new_key()), earlier)
    assert await earlier.read(migrations.revision) == "0017"
    assert (Settings().home / BACKUP).read_text() == "the last"


async def test_a_replica_that_starts_during_the_backup_stops_the_migration(earlier, monkeypatch):
    async def starts(*_):
        row = text("INSERT INTO replicas (name, expires, fingerprints) VALUES ('laptop:41:ab', 1e11, '')")
        await earlier.write(lambda tx: tx.execute(row).close())

    monkeypatch.setattr(backup_files, "write", starts)
    with pytest.raises(Refused, match="process 41 on laptop"):
        await upgrade(Settings(), earlier)
    assert await earlier.read(migrations.revision) == "0017"


@pytest.mark.both_databases
async def test_a_later_schema_is_refused_and_stops_a_replica_that_slept_through(
    db, environment, cli, tmp_path
):
    def migrate_further(tx):
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        replicas.forget_all(tx)

    with contextlib.closing(Replica(tmp_path, "replica", environment)) as replica:
        replica.start()
        await asyncio.to_thread(replica.wait_until_healthy)
        await db.write(migrate_further)
        assert await asyncio.to_thread(replica.process.wait, 60) == 1
        assert "A later release" in replica.log
    assert "A later release" in cli("token", "list", status=1).stderr


@pytest.mark.parametrize("database", ["postgres"])
async def test_a_replica_that_starts_during_a_migration_sees_its_result(db):
    begun = asyncio.Event()

    def migrate_slowly(tx):
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        replicas.forget_all(tx)
        begun.set()
        tx.execute(text("SELECT pg_sleep(0.5)"))

    migrating = asyncio.create_task(db.write(migrate_slowly))
    await begun.wait()
    with pytest.raises(migrations.TooOld):
        await db.write(replicas.report, "late:1", [])
    await migrating
