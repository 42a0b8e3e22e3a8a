import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.servers.dovecot import letter
from tests.waiting import eventually
from tests.world import ToolError


@pytest.fixture
def environment(environment, request, monkeypatch):
    monkeypatch.setenv("MAILMCP_METRICS", getattr(request, "param", "on"))
    return environment


@pytest.mark.parametrize("environment", [""], indirect=True)
async def test_metrics_are_off_unless_a_setting_turns_them_on(world):
    assert (await world.http.get("/metrics")).status_code == 404


async def test_metrics_count_calls_mailboxes_and_the_outbox_and_hold_no_mail(world):
    world.account.fill([letter("Quarterly figures")])
    mailbox = await world.connect(send="approve")
    agent = await world.agent()
    for _ in range(2):
        await agent.search("quarterly")
    with pytest.raises(ToolError):
        await agent.read_message(message="msg_aaaaaaaaaaaa")
    draft = await agent.create_draft(to=["ann@example.org"], subject="Quarterly", body="Yes.")
    await agent.send_draft(draft=draft["draft"], revision=1)
    await world.post("made/up")

    async def scraped():
        response = await world.http.get("/metrics", headers={"Host": "replica1:8081"})
        return response.text if "mailmcp_mailbox_lag_seconds{" in response.text else None

    text = await eventually(scraped)
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(metric, **labels):
        (found,) = [s.value for s in samples if s.name == metric and labels.items() <= s.labels.items()]
        return found

    assert value("mailmcp_calls_total", name="search_messages", outcome="ok") == 2
    assert value("mailmcp_calls_total", name="read_message", outcome="refused") == 1
    assert value("mailmcp_calls_total", name="other", status="401") == 1
    assert value("mailmcp_call_seconds_count", name="search_messages") == 2
    assert value("mailmcp_mailbox_state", mailbox=mailbox.handle, state="ready") == 1
    assert value("mailmcp_mailbox_state", mailbox=mailbox.handle, state="unreachable") == 0
    assert 0 <= value("mailmcp_mailbox_lag_seconds", mailbox=mailbox.handle) < 3600
    assert value("mailmcp_outbox_mails", state="awaiting_approval") == 1
    assert value("mailmcp_database_up") == 1
    assert not [word for word in ("@", "uarterly", "agent 1", "made/up") if word in text]

    proxied = await world.http.get("/metrics", headers={"X-Forwarded-For": "192.0.2.1"})
    assert proxied.status_code == 404
