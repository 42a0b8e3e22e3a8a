"""Finding mail by what its attachments say."""

import asyncio
from random import Random

import pytest

from mailmcp.mime.documents.document import PAGES_AT_ONCE
from mailmcp.mime.message.content import Content
from mailmcp.parsers import runner
from mailmcp.query.index import tokens
from mailmcp.query.language import parser
from mailmcp.store.accounts import mailboxes
from mailmcp.store.mirror import ingest, parsed_message
from mailmcp.store.mirror.views import View
from mailmcp.store.search import files, newest_first
from tests import documents, mails
from tests.documents import samples
from tests.servers.dovecot import letter
from tests.waiting import eventually


def with_files(subject, **named):
    attached = [mails.file(data, name.replace("_", ".")) for name, data in named.items()]
    return mails.multipart(mails.part("See the contract."), *attached, subject=subject)


async def indexed(agent, query="content:the"):
    async def done():
        found = await agent.search_messages(query=query)
        return "still being read" not in found.get("incomplete", "") and found

    return await eventually(done, 60)


@pytest.mark.both_databases
async def test_words_inside_attachments_are_found_and_the_row_names_the_file(world):
    lease = documents.docx(documents.paragraph("The deposits are 4,250.00 euros, due in May."))
    world.account.fill([with_files("flat", notes_txt=b"The keys are upstairs.", lease_docx=lease)])
    world.account.fill([letter("plain", "The deposit is paid.")])
    mailbox = await world.connect()
    agent = await world.agent()

    [row] = (await indexed(agent, 'content:"4,250.00 euros"'))["messages"]
    assert (row["subject"], row["matched_in"]) == ("flat", "lease.docx") and "4,250.00" in row["snippet"]
    assert [file["name"] for file in row["attachments"]] == ["notes.txt", "lease.docx"]
    ranked = await agent.search("When is the deposit due?", sort="relevance")
    assert {row["subject"]: row.get("matched_in") for row in ranked} == {"flat": "lease.docx", "plain": None}
    assert len(await agent.search('"keys are upstairs"', sort="relevance")) == 1
    assert not await agent.search('content:"upstairs the"') + await agent.search("content:paid")

    assert "Only attachments have a match" in (await agent.search_messages(query="4,250.00"))["hint"]
    for query, more in {
        "euros": True,
        "contract euros": True,
        "paid euros": False,
        "contract": False,
    }.items():
        for tool in (agent.search_messages, agent.count_messages):
            assert ("inside attachments" in (await tool(query=query)).get("incomplete", "")) == more, query

    # A message that is indexed again gets its files' words back from their stored text.
    [id] = await world.db.read(newest_first.ids, View([mailbox]), parser.parse("flat"), 1)
    await world.db.write(ingest.reindex, [(id, parsed_message.prepare(Content(subject="flat")))])
    world.account.append(letter("wakes the worker"))
    assert len((await indexed(agent, "content:upstairs"))["messages"]) == 1

    off = mailbox.config.model_copy(update={"index_attachments": False})
    await world.db.write(mailboxes.edit, mailbox.id, off)

    async def forgotten():
        return not await world.db.read(files.texts, [id])

    await eventually(forgotten)
    found = await agent.search_messages(query="content:upstairs")
    assert not found["messages"] and "are not searched" in found["incomplete"]


async def test_a_file_that_stops_its_reader_holds_up_nothing_and_is_tried_once(world, monkeypatch):
    tried, crash = [], asyncio.Event()

    async def run(function, file, *arguments, **options):
        tried.append(file.name)
        await crash.wait()
        raise runner.Crashed

    async def reading():
        return tried

    monkeypatch.setattr(runner.files, "run", run)
    world.account.fill([with_files("old", old_pdf=b"%PDF-1"), with_files("new", new_pdf=b"%PDF-2")])
    await world.connect()
    agent = await world.agent()
    await eventually(reading)

    found = await agent.search_messages(query="contract", sort="relevance")
    assert "still being read" in found["incomplete"]
    await agent.flag_messages(messages=[found["messages"][0]["message"]], flagged=True)
    crash.set()
    await indexed(agent)
    await world.restart()
    world.account.append(with_files("late", late_pdf=b"%PDF-3"))
    await agent.find("late")
    await indexed(agent)
    assert tried == ["new.pdf", "old.pdf", "late.pdf"]


def test_files_share_the_room_and_a_long_one_keeps_its_last_words():
    terms, words = tokens.file_terms(["the same words again " * 5_000 + "zebra", "short note"], 5_000)
    assert len(terms.encode()) <= 5_000 and words == 20_003
    assert "_c_zebra" in terms.split() and "_c_short _c_note" in terms


async def test_what_a_document_shows_is_found_as_a_person_would_type_it(world):
    sheet, redline = samples.sheet(Random(1), False), samples.redline(Random(1), False)
    long = documents.pdf(*["Terms"] * PAGES_AT_ONCE, "Signed for 4,250.00")
    world.account.fill([with_files("all", a_xlsx=sheet.data, b_docx=redline.data, c_pdf=long)])
    await world.connect()
    agent = await world.agent()
    await indexed(agent)
    for typed in (
        "01234",
        "£4,250.50",
        "4250.50",
        "3 May 2026",
        "due on friday",
        "deposit is 3000",
        "4,250.00",
        "4250.00",
        "4250",
    ):
        assert await agent.search(f'content:"{typed}"'), typed
    assert not await agent.search("content:zqwhite OR content:1234")
