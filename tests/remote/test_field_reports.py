"""Faults that users met in other mail tools, and that only the whole product can show it is free of."""

import pytest

from tests.outbox.steps import mails, send, write
from tests.servers.dovecot import letter
from tests.world import ToolError


async def test_searching_never_depends_on_the_servers_search_or_its_uid_order(world, faulty):
    """Outlook.com refuses a charset, QQ ignores search keys, and Proton's UIDs are not in date order."""
    subjects = ["project plan für Mai", "plan of a project", "project plan für Juni"]
    world.account.fill(letter(subject, date=1_700_000_000 - age) for age, subject in enumerate(subjects))
    await world.connect(imap=faulty.server.url("imap"), plain_text=True, read_only=True)
    agent = await world.agent()
    assert [hit["subject"] for hit in await agent.search('subject:"project plan" für')] == subjects[::2]
    assert faulty.sent("SEARCH .*(CHARSET|SUBJECT|TEXT|BODY)") == []


async def test_a_copy_that_the_provider_files_unannounced_gets_no_twin(world):
    """As at Zoho. The mail goes out with its Message-ID and Date, which iCloud needs for the thread."""

    class Filing(list):
        def append(self, mail):
            world.account.append(mail.data, "Sent")
            super().append(mail)

    world.smtp.received = Filing()
    await world.connect()
    agent = await world.agent()
    assert (await send(agent, await write(agent)))["state"] == "sent"
    (filed,), sent = mails(world.account, "Sent"), world.smtp.received[0].message
    assert sent["message-id"] == filed["message-id"] and sent["date"].datetime


async def test_a_file_with_a_decomposed_name_is_read_by_its_handle(world):
    world.account.append(
        letter(body="Totals.", content_disposition="attachment; filename*=utf-8''cafe%CC%81.txt")
    )
    await world.connect()
    agent = await world.agent()
    (file,) = (await agent.read_message(message=(await agent.find(""))["message"]))["attachments"]
    assert "Totals." in (await agent.read_attachment(attachment=file["attachment"]))["text"]


async def test_asking_for_an_unknown_mailbox_reveals_no_password(world):
    await world.connect()
    with pytest.raises(ToolError, match="list_mailboxes") as refusal:
        await (await world.agent()).list_folders(mailbox="nobody@example.com")
    assert world.account.password not in str(refusal.value)
