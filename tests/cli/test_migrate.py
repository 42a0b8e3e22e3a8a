import asyncio

import pytest
from sqlalchemy import text

from mailmcp.store.db.migrations import HEAD


@pytest.mark.both_databases
async def test_commands_that_start_together_set_up_one_database(cli):
    outputs = await asyncio.gather(*(asyncio.to_thread(cli, "migrate") for _ in range(3)))
    assert any(f"Set up the database, at revision {HEAD}." in done.stdout for done in outputs)
    assert "up to date" in cli("migrate").stdout


async def test_a_newer_schema_is_left_alone(db, cli):
    await db.write(lambda tx: tx.execute(text("UPDATE alembic_version SET version_num = '9999'")).close())
    assert "revision 9999, newer than" in cli("migrate").stdout
