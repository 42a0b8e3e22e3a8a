"""The last step of deploy/install. tests/vps/run tries the whole script."""

import asyncio
import os
import runpy

import pytest

from mailmcp.admin import hosts
from mailmcp.auth.owner import set_password
from mailmcp.cli import serve
from mailmcp.errors import Invalid
from mailmcp.settings import Settings
from tests.cluster import ROOT
from tests.proof.shell import ASKS, run
from tests.web.browsing import PASSWORD
from tests.world import first_owner


async def test_it_prints_the_link_and_trusts_the_shell_unless_the_owner_has_said_no(db, monkeypatch, capsys):
    async def finish():
        await asyncio.to_thread(runpy.run_path, ROOT / "deploy/finish.py")
        return capsys.readouterr().out

    monkeypatch.setenv("MAILMCP_PUBLIC_URL", "https://mail.example.com")
    assert "https://mail.example.com/first-password?code=" in await finish()
    await set_password(db, PASSWORD)
    assert (await run("token", "create", "agent"))[0]
    await run("password", "--no-trust-shell")
    assert "first-password" not in await finish()
    assert ASKS in (await run("token", "create", "other"))[1]


async def test_the_link_is_not_written_to_the_journal(db, monkeypatch, capsys):
    stream = os.fstat(2)
    # A terminal can inherit the variable from the service that started it.
    for inode, printed in [(stream.st_ino, False), (stream.st_ino + 1, True)]:
        monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{inode}")
        await serve.set_up(Settings())
        assert ("first-password" in capsys.readouterr().err) == printed


async def test_a_host_is_not_told_to_start_a_program_that_has_its_own_user(installation, monkeypatch):
    desktop, owner = hosts.named("claude-desktop"), first_owner(installation)
    assert hosts.stdio_steps(desktop, owner)
    monkeypatch.setattr("sys.prefix", "/opt/mailmcp")
    with pytest.raises(Invalid, match="a user of its own"):
        hosts.stdio_steps(desktop, owner)
