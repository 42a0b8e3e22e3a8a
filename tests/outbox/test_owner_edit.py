"""The owner corrects a held mail and sends it in one step."""

import pytest

from mailmcp.errors import Conflict, Invalid, Refused
from mailmcp.outbox.owner_edit import edit_and_approve
from mailmcp.store.outbox import drafts
from tests.outbox.steps import files, mails, pass_time, send, text, write


async def held(world, **arguments):
    await world.connect(send="approve", allow=["*@example.org"])
    agent = await world.agent()
    draft = await write(agent, bcc=["spy@example.org"], attachments=[{"name": "a.txt", "text": "a"}])
    await send(agent, draft, **arguments)
    return agent, draft, (await world.db.read(drafts.get, draft["draft"])).code


@pytest.mark.both_databases
async def test_the_owners_version_goes_once_at_its_time_and_the_agent_sees_it(world):
    agent, draft, code = await held(world, send_at="in 1 hour")
    changes = {"body": "Better.\r\n", "subject": "New", "to": ["Bo <bo@example.org>"], "bcc": []}

    for _ in range(2):
        assert await edit_and_approve(world.installation, draft["draft"], code, **changes) == "scheduled"

    assert (await send(agent, draft))["warnings"][0]["code"] == "edited_by_owner"
    await pass_time(world, 3600)
    seen = await agent.settled(draft["draft"], "sent")
    assert (seen["body"], seen["subject"], seen["bcc"], seen["revision"]) == ("Better.\n", "New", [], 2)
    (mail,) = world.smtp.received
    assert (mail.recipients, mail.message["subject"]) == (["bo@example.org"], "New")
    assert (text(mail.message), files(mail.message)) == ("Better.\n", {"a.txt": b"a"})
    assert mails(world.account, "Drafts") == []


async def test_a_refused_edit_leaves_the_mail_held_as_it_was(world):
    agent, draft, code = await held(world)
    before = await world.db.read(drafts.get, draft["draft"])

    for error, given, changes in [
        (Conflict, "0" * 12, {"body": "Unseen."}),
        (Refused, code, {"to": ["bo@elsewhere.example"]}),
        (Invalid, code, {"to": [], "bcc": []}),
        (Invalid, code, {"subject": "a\nBcc: b@example.org"}),
    ]:
        with pytest.raises(error):
            await edit_and_approve(world.installation, draft["draft"], given, **changes)
        assert await world.db.read(drafts.get, draft["draft"]) == before

    await edit_and_approve(world.installation, draft["draft"], code, body="Hi.\n", subject="Hello")
    assert "warnings" not in await agent.settled(draft["draft"], "sent")
    with pytest.raises(Conflict, match="no longer waiting"):
        await edit_and_approve(world.installation, draft["draft"], code, body="Too late.")
