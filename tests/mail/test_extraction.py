import asyncio
import signal

import pytest

from mailmcp.errors import Unavailable
from mailmcp.mail.extraction import Extraction
from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.message.content import File
from tests.documents import docx, image, pdf, xlsx


def file(data):
    return File("file", "application/octet-stream", data)


@pytest.fixture
def started(monkeypatch):
    """The processes that extraction starts, each with how many were running beside it."""
    processes = []
    start = asyncio.create_subprocess_exec

    async def recorded(*command, **options):
        process = await start(*command, **options)
        process.beside = sum(other.returncode is None for other in processes)
        process.environment = options["env"]
        processes.append(process)
        return process

    monkeypatch.setattr(asyncio, "create_subprocess_exec", recorded)
    return processes


async def test_the_process_gives_what_the_reader_does_and_gets_no_secrets(started, monkeypatch):
    monkeypatch.setenv("MAILMCP_SECRET_KEY", "not for parsers")
    scanned = file(pdf("Cover", None))
    assert await Extraction().read(scanned) == read_document(scanned)
    assert list(started[0].environment) == ["PYTHONPATH"]


async def test_a_file_past_the_time_cap_is_stopped(started):
    document = await Extraction(seconds=0.001).read(file(bytes(5_000_000)))
    assert "took too long" in document.warnings[0].text
    assert started[0].returncode == -signal.SIGKILL


async def test_a_file_past_the_memory_cap_costs_only_its_own_answer():
    extraction = Extraction(memory=150_000_000)
    for data in (docx("<w:p/>" * 4_000_000), xlsx({"Sparse": {"A1": 1, "XFD5000": 2}})):
        assert [warning.code for warning in (await extraction.read(file(data))).warnings] == ["too_large"]
    assert (await extraction.read(file(b"still here"))).text == "still here"


async def test_cancelling_ends_the_process_and_frees_its_place(started):
    extraction = Extraction(at_once=1)
    reading = asyncio.create_task(extraction.read(file(image("PNG"))))
    while not started:
        await asyncio.sleep(0)
    reading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await reading
    assert started[0].returncode == -signal.SIGKILL
    assert (await extraction.read(file(b"next"))).text == "next"


async def test_only_so_many_run_at_once_and_the_same_bytes_are_read_once(started):
    extraction = Extraction(at_once=2)
    documents = await asyncio.gather(*(extraction.read(file(b"%d" % n)) for n in range(4)))
    assert [document.text for document in documents] == ["0", "1", "2", "3"]
    assert max(process.beside for process in started) <= 1
    assert (await extraction.read(file(b"3"))).text == "3"
    assert len(started) == 4


async def test_large_mail_waits_its_turn_and_small_mail_does_not(monkeypatch):
    monkeypatch.setattr("mailmcp.mail.extraction.WAIT_SECONDS", 0.01)
    extraction = Extraction()
    async with extraction.room_for(25_000_000), extraction.room_for(100_000):
        with pytest.raises(Unavailable, match="again soon"):
            await extraction.room_for(25_000_000).__aenter__()
