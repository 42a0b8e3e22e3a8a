"""Taking over a draft that the owner began."""

from email.message import EmailMessage
from email.policy import SMTP

import pytest

from mailmcp.admin import changes
from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import DRAFT, READ, SCOPES, SEND
from mailmcp.store.outbox import drafts
from tests.outbox.steps import approve, edit, files, pass_time, send, text, write
from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError

HTML = '<style>b{color:red}</style><p>Grüße: 40*30*20 <b>cm</b><img src="cid:sig@me"></p>'


def owners_draft(account, subject="Begun"):
    message = EmailMessage(policy=SMTP)
    headers = {
        "From": f"My Own Name <{account.address}>",
        "To": "Team: bo@example.org;",
        "Bcc": "cy@example.org",
    }
    headers |= {"Subject": subject, "Message-ID": f"<{subject}@example.com>", "Reply-To": "desk@example.com"}
    for name, value in (headers | {"X-Mozilla-Draft-Info": "internal/draft"}).items():
        message[name] = value
    message.set_content("Grüße: 40*30*20 cm", charset="latin-1", cte="8bit")
    message.add_alternative(HTML, "html")
    message.get_body(["html"]).add_related(b"PNG", "image", "png", cid="<sig@me>")
    for name in ("a.pdf", "b.pdf"):
        message.add_attachment(name.encode(), "application", "pdf", filename=name)
    account.append(raw := message.as_bytes(), "Drafts", "\\Draft")
    return raw


async def adopt(agent, subject="Begun", **fields):
    found = await agent.find(f"in:drafts subject:{subject}")
    return await agent.create_draft(message=found["message"], mode="adopt", **fields)


def held_in(account, folder):
    return list(account.messages(folder).values())


async def test_the_owners_mime_goes_unchanged_until_its_body_is_edited(world):
    raw, *_ = [owners_draft(world.account, subject) for subject in ("Whole", "Files", "Body")]
    await world.connect()
    agent = await world.agent()

    await send(agent, await adopt(agent, "Whole", add_cc=["di@example.org"]))
    draft = await adopt(agent, "Files")
    kept = [each["attachment"] for each in draft["attachments"] if each["name"] != "a.pdf"]
    await send(
        agent, await edit(agent, draft, subject="New", attachments=[*kept, {"name": "c.txt", "text": "c"}])
    )
    await send(agent, await adopt(agent, "Body", body="**Other** words."))

    whole, refiled, rewritten = world.smtp.received
    head, _, body = whole.data.partition(b"\r\n\r\n")
    assert body == raw.partition(b"\r\n\r\n")[2]
    assert all(each in head for each in (b"My Own Name", b"To: Team: bo@", b"Reply-To: desk@", b"Cc: di@"))
    assert not any(each in head for each in (b"Mozilla", b"cy@example.org", b"<Whole@"))
    assert whole.recipients == ["bo@example.org", "di@example.org", "cy@example.org"]

    names = [part.get_filename() for part in refiled.message.walk() if part.get_filename()]
    assert (refiled.message["subject"], names) == ("New", ["b.pdf", "c.txt"])
    assert refiled.message.get_body(["html"]).get_content().strip() == HTML

    assert text(rewritten.message) == "**Other** words.\n" and "a.pdf" in files(rewritten.message)


async def test_mail_that_was_moved_or_delivered_to_drafts_is_not_the_owners(world):
    world.account.append(letter("Moved"))
    world.account.append(letter("Delivered", delivered_to="me+Drafts@example.com"), "Drafts")
    await world.connect()
    agent = await world.agent()
    await agent.move_messages(messages=[(await agent.find("moved"))["message"]], to="drafts")

    for subject in ("Moved", "Delivered"):
        with pytest.raises(ToolError, match="not the owner's draft"):
            await adopt(agent, subject)


@pytest.mark.parametrize(("scopes", "cap"), [([READ, DRAFT, SEND], 9), (SCOPES, 0)])
async def test_an_agent_that_may_not_trash_leaves_the_owners_draft_unless_it_goes(world, scopes, cap):
    raw = owners_draft(world.account)
    await world.connect(send="approve", trash_per_day=cap)
    agent = await world.agent(scopes)

    draft = await edit(agent, await adopt(agent), body="Blanked.")
    await send(agent, draft, send_at="in 1 hour")
    await approve(world, draft)
    assert "stays in the Drafts folder" in (await agent.discard_draft(draft=draft["draft"]))["problem"]
    assert (held_in(world.account, "Drafts"), held_in(world.account, "Trash")) == ([raw], [])

    draft = await adopt(agent)
    await send(agent, draft, send_at="in 1 hour")
    await approve(world, draft)
    await pass_time(world, 3600)
    await agent.settled(draft["draft"], "sent")
    assert (held_in(world.account, "Drafts"), held_in(world.account, "Trash")) == ([], [raw])
    assert len(world.smtp.received) == 1


async def test_discarded_drafts_count_against_the_daily_cap(world):
    first, second = owners_draft(world.account, "First"), owners_draft(world.account, "Second")
    await world.connect(trash_per_day=1)
    agent = await world.agent()

    for subject in ("First", "Second"):
        await agent.discard_draft(draft=(await adopt(agent, subject))["draft"])

    assert (held_in(world.account, "Trash"), held_in(world.account, "Drafts")) == ([first], [second])


@pytest.mark.both_databases
async def test_the_owner_sees_the_original_go_to_the_trash_and_can_undo_it(world):
    raw = owners_draft(world.account)
    await world.connect()
    agent = await world.agent()
    await agent.discard_draft(draft=(await adopt(agent, body="Blanked."))["draft"])
    await eventually(
        lambda: not held_in(world.account, "Drafts") and held_in(world.account, "Trash") == [raw]
    )

    (change,) = (await changes.newest(world.owner)).changes
    assert (change.agent, change.summary) == ("agent 1", "moved 1 message from Drafts to Trash")
    await changes.undo(world.owner, change.change)

    assert (held_in(world.account, "Drafts"), held_in(world.account, "Trash")) == ([raw], [])
    assert (await adopt(agent))["state"] == "draft"


async def test_the_draft_of_a_revoked_agent_can_be_adopted(world, agent):
    first, other = await write(agent), await world.agent()
    await world.db.write(grants.revoke, (await world.db.read(drafts.get, first["draft"])).grant_id)

    assert (await send(other, await adopt(other, "Hello")))["state"] == "sent"
    assert (await world.db.read(drafts.get, first["draft"])).state == "detached"
