"""A release that knows no people never shares a database with a second one."""

import asyncio
import subprocess

import pytest

from tests.upgrade.releases import COMMITS, TODAY
from tests.upgrade.test_stored_work import upgrade  # noqa: F401


@pytest.mark.timeout(400)
@pytest.mark.both_databases
@pytest.mark.parametrize("commit", COMMITS)
async def test_a_second_person_waits_for_the_release_to_stop_and_then_shuts_it_out(upgrade):  # noqa: F811
    await upgrade.set_up_with_the_release()
    agent = await upgrade.pasted_token("pasted")
    with pytest.raises(AssertionError, match="older version"):
        await upgrade.command(TODAY, "person", "add", "Ann")
    await asyncio.to_thread(upgrade.old.stop)
    await upgrade.command(TODAY, "person", "add", "Ann")

    for command in (["mailbox", "list"], ["token", "create", "late"], ["serve", "--port", "0"], ["stdio"]):
        done = await asyncio.to_thread(
            subprocess.run,
            [upgrade.release.python, "-P", "-m", "mailmcp", *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode and not done.stdout and "too old" in done.stderr, command

    await upgrade.start(upgrade.new)
    (mailbox,) = (await agent.call(upgrade.new, "list_mailboxes"))["mailboxes"]
    assert mailbox["address"] == upgrade.account.address
