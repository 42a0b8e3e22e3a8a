from tests.outbox.steps import approve, send
from tests.outbox.test_scenarios import BOUNCE
from tests.servers.dovecot import letter


async def held(world, agent, send_at=None, **fields):
    """A mail that waits for approval."""
    usual = {"mailbox": world.account.address, "to": ["old@example.org"], "subject": "Hi", "body": "Words."}
    draft = await agent.create_draft(**usual | fields)
    sent = await send(agent, draft, send_at=send_at)
    assert sent["state"] == "awaiting_approval"
    return draft | sent


async def bounce(world, agent, mail):
    """Approves a held mail, and has it come back."""
    await approve(world, mail)
    await agent.settled(mail["draft"], "sent")
    report = BOUNCE.format(world.smtp.received[-1].message["message-id"])
    kind = "multipart/report; report-type=delivery-status; boundary=b"
    world.account.append(letter("Returned", report, content_type=kind))
    await agent.find("subject:Returned")
    return mail
