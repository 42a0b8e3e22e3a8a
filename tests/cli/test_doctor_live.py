"""`mailmcp doctor --live` on Dovecot. tests/interop runs it on the other servers."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from mailmcp.admin.doctor import live, live_steps
from mailmcp.app import Replica
from mailmcp.errors import Refused
from mailmcp.store.auth import grants
from tests.servers.dovecot import letter
from tests.world import add_mailbox


class Delivering(list):
    """What an SMTP server has received, each of which it also delivers."""

    def __init__(self, deliver):
        self.deliver = deliver

    def append(self, mail):
        super().append(mail)
        self.deliver(mail.data)


async def examine(installation, mailbox, report):
    await live.examine(installation, mailbox, lambda copy: Replica(copy).working(), report)


async def test_it_asks_first_tries_everything_and_leaves_nothing(cli, installation, account, smtp):
    account.append(letter("Private"))
    before = account.everything(), account.folders()
    smtp.received = Delivering(account.append)
    await add_mailbox(
        installation, account, smtp, send="approve", allow=["ann@example.org"], delay_seconds=600
    )
    assert "--yes" in cli("doctor", "--live", status=1).stderr
    assert smtp.logins == []

    report = cli("doctor", "--live", "--yes", "--json").stdout
    assert {each["status"] for each in json.loads(report)} == {"ok"}
    tried = {each["check"] for each in json.loads(report)}
    assert tried >= {"push", "flag", "move", "undo", "draft copy", "Sent copy", "clean-up"}
    assert [mail.recipients for mail in smtp.received] == [[account.address]]
    assert (account.everything(), account.folders()) == before
    assert await installation.db.read(grants.agents) == []


async def test_a_failure_is_reported_without_private_words_and_cleaned_up(installation, account, smtp):
    account.create_folder("Divorce")
    before = account.everything(), account.folders()
    smtp.fail("rcpt", f"550 No Divorce for <{account.address}> with {smtp.password}")
    findings = []
    await examine(installation, await add_mailbox(installation, account, smtp), findings.append)
    [failure] = [each for each in findings if each.status != "ok"]
    assert failure.check == "send" and "550 No [private] for <[private]> with [private]" in failure.text
    assert "127.0.0.1" not in str(findings)
    assert (account.everything(), account.folders()) == before


async def test_a_provider_that_does_not_file_sent_after_all_is_noticed(
    installation, account, smtp, monkeypatch
):
    smtp.received = Delivering(account.append)
    findings = []

    def report(finding):
        findings.append(finding)
        if finding.check == "arrival":
            monkeypatch.setattr(live_steps, "STEP_SECONDS", 0)

    await examine(installation, await add_mailbox(installation, account, smtp, files_sent=True), report)
    [failure] = [each for each in findings if each.status != "ok"]
    assert failure.check == "Sent copy" and "--no-files-sent" in failure.text


async def test_on_gmail_the_test_mail_leaves_through_the_trash(installation, gmail, smtp, monkeypatch):
    def delete(session, name):
        del gmail.views[name]

    monkeypatch.setattr(gmail.RequestHandlerClass, "do_delete", delete, raising=False)
    private = gmail.deliver(letter("Private"))
    smtp.received = Delivering(lambda raw: gmail.deliver(raw, ["\\Inbox", "\\Sent"]))
    account = SimpleNamespace(**vars(gmail), url=gmail.server.url("imap"))
    mailbox = await add_mailbox(installation, account, smtp, plain_text=True, files_sent=True)
    findings = []
    await examine(installation, mailbox, findings.append)
    assert [each for each in findings if each.status != "ok"] == []
    assert {mail.raw for view in gmail.views.values() for mail in view.mail.values()} == {private.raw}


async def test_ctrl_c_still_cleans_up(installation, account, smtp):
    before = account.everything(), account.folders()
    mailbox = await add_mailbox(installation, account, smtp)
    task = asyncio.create_task(examine(installation, mailbox, lambda f: f.check == "flag" and task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (account.everything(), account.folders()) == before


async def test_a_read_only_mailbox_is_refused(installation, account, smtp):
    with pytest.raises(Refused, match="read-only"):
        live.plan(await add_mailbox(installation, account, smtp, read_only=True))
