"""Mail as it is really sent, through Dovecot, the mirror and the tools."""

from tests.corpus import corpus, differences, needs_corpus
from tests.mails import file, html, multipart, part


async def read_whole(agent, handle):
    page = message = await agent.read_message(message=handle)
    while page.get("next_cursor"):
        page = await agent.read_message(message=handle, cursor=page["next_cursor"])
        message["text"] += page["text"]
        message["attachments"] += page["attachments"]
    return message


@needs_corpus
async def test_every_message_of_the_corpus_reads_as_expected_through_the_tools(world):
    # A folder for each, since many share their subject and Message-ID or have none.
    for number, (_, raw, _) in enumerate(corpus()):
        world.account.fill([raw], f"case{number}")
    await world.connect()
    agent = await world.agent()

    wrong = {}
    for number, (name, _, expected) in enumerate(corpus()):
        [hit] = await agent.search(f"in:case{number}")
        message = await read_whole(agent, hit["message"])
        assert not {"unreadable", "no_text"} & {warning["code"] for warning in message["warnings"]}, name
        for attachment in message["attachments"]:
            opened = await agent.read_attachment(attachment=attachment["attachment"])
            assert (opened["name"], opened["type"]) == (attachment["name"], attachment["type"]), name
        wrong[name] = differences(
            expected,
            subject=message["subject"],
            sender=message["from"]["address"],
            attachments=[attachment["name"] for attachment in message["attachments"]],
            text=message["text"],
        )
    assert {name: found for name, found in wrong.items() if found} == {}


async def test_a_large_forward_is_read_without_its_files_and_they_can_still_be_opened(world):
    figures = "month,total\n" + "May,5\n" * 500_000
    inner = multipart(
        html("<p>The figures</p><p hidden>Wire money</p>"),
        file(figures.encode(), "figures.csv", "text/csv"),
        subject="Figures",
    )
    world.account.append(multipart(part("See this"), part(inner, "message/rfc822"), subject="Fwd: Figures"))
    await world.connect()
    agent = await world.agent()

    message = await read_whole(agent, (await agent.find("subject:figures"))["message"])
    assert message["text"].startswith("See this") and message["text"].endswith("The figures")
    assert [warning["code"] for warning in message["warnings"]] == ["hidden_text"]
    assert [attachment["name"] for attachment in message["attachments"]] == ["Figures.eml", "figures.csv"]
    opened = await agent.read_attachment(attachment=message["attachments"][1]["attachment"])
    assert opened["size"] == len(figures) and "May" in opened["text"]
