import asyncio
import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

from mailmcp.errors import NotFound, Unavailable
from mailmcp.mime.documents.document import is_pdf
from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.message.content import File
from mailmcp.mime.message.reader import extract, read_message
from mailmcp.parsers import files, parent, runner
from mailmcp.parsers.runner import Crashed, Runner, TooSlow
from tests.documents import docx, pdf, xlsx
from tests.mails import multipart, part
from tests.parsers import faults
from tests.waiting import eventually


def file(data):
    return File("file", "application/octet-stream", data)


@pytest.fixture
def started(monkeypatch):
    """The Pythons that start: resident parsers, and the parents of forks."""
    processes = []

    def recorded(*command, start=subprocess.Popen, **options):
        process = start(*command, **options)
        process.environment = options["env"]
        processes.append(process)
        return process

    monkeypatch.setattr(subprocess, "Popen", recorded)
    runner.files.close()
    return processes


def is_gone(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture
def forks(monkeypatch):
    """The id of each fork that starts, with how many were running beside it."""
    beside = {}

    def recorded(parent, pdf, fork=runner._Parent.fork):
        process = fork(parent, pdf)
        beside[process._id] = sum(not is_gone(other) for other in beside)
        return process

    monkeypatch.setattr(runner._Parent, "fork", recorded)
    return beside


@pytest.fixture
def resident():
    pool = Runner(resident=True)
    yield pool
    pool.close()


async def test_the_process_gives_what_the_reader_does_and_gets_no_secrets(started, monkeypatch):
    monkeypatch.setenv("MAILMCP_SECRET_KEY", "not for parsers")
    scanned = file(pdf("Cover", None))
    assert await files.read(scanned) == read_document(scanned)
    assert list(started[0].environment) == ["PYTHONPATH"]
    assert await files.start_of_text(scanned, 14) == "[Page 1]\nCover"


async def test_one_process_serves_call_after_call_and_is_replaced_if_it_dies(started, resident):
    raw = multipart(part("Привіт"), part(b"GIF", "image/gif"), from_="Ann <a@x.org>")
    assert await resident.run(read_message, raw) == read_message(raw)
    with pytest.raises(NotFound, match="no such attachment") as raised:
        await resident.run(extract, raw, "9")
    assert raised.value.problem.text("page") == "The message has no such attachment."
    assert "Call read_message" in raised.value.problem.text("agent")
    assert len(started) == 1
    started[0].kill()
    assert await resident.run(read_message, raw) == read_message(raw)


async def test_a_packed_file_is_taken_out_in_a_process_and_a_plain_one_in_place(
    started, resident, monkeypatch
):
    monkeypatch.setattr(runner, "messages", resident)
    raw = multipart(part(b"begin 644 a.csv\n#82QB\n`\nend\n"), part(b"GIF", "image/gif"))
    assert ((await files.take_out(raw, "2")).data, len(started)) == (b"GIF", 0)
    assert ((await files.take_out(raw, "1/1")).data, len(started)) == (b"a,b", 1)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [("a", b"%PDF-1", True), ("a.PDF", b"\n%PDF-1", True), ("a.txt", b"Starts with %PDF-1", False)],
)
def test_a_pdf_that_starts_late_needs_its_label(name, data, expected):
    assert is_pdf(File(name, "", data)) == expected


async def test_each_file_gets_a_fresh_fork_of_one_parent_which_is_replaced_if_it_dies(started, forks):
    assert [await runner.files.run(faults.leave_a_mark) for _ in range(2)] == [False, False]
    assert [await runner.files.run(faults.parent_id)] == [process.pid for process in started]
    assert len(forks) == 3 and all(map(is_gone, forks))
    started[0].kill()
    await eventually(lambda: started[0].returncode)
    assert await runner.files.run(faults.parent_id) == started[1].pid


async def test_a_call_past_the_time_limit_is_stopped(started, forks, monkeypatch):
    with pytest.raises(TooSlow):
        await Runner(resident=True, seconds=0.2).run(faults.hang)
    monkeypatch.setattr(runner, "files", Runner(resident=False, seconds=0.001))
    assert "took too long" in (await files.read(file(bytes(5_000_000)))).warnings[0].text
    assert started[0].returncode == -signal.SIGKILL
    assert list(map(is_gone, forks)) == [True]


async def test_a_file_past_the_memory_limit_costs_only_its_own_answer(monkeypatch):
    monkeypatch.setattr(runner, "files", Runner(resident=False, memory=150_000_000))
    for data in (docx("<w:p/>" * 4_000_000), xlsx({"Long": {"A1": "x" * 100_000_000}})):
        assert [warning.code for warning in (await files.read(file(data))).warnings] == ["too_large"]
    assert (await files.read(file(b"still here"))).text == "still here"


async def test_only_data_of_the_promised_type_comes_back(resident, tmp_path):
    with pytest.raises(Crashed):
        await resident.run(faults.wrong_type)
    await resident.run(faults.answer_with, pickle.dumps(faults.Touch(tmp_path / "ran")))
    with pytest.raises(Crashed):
        await resident.run(faults.process_id)
    assert not (tmp_path / "ran").exists()


async def test_a_process_that_cannot_start_is_not_blamed_on_the_mail(monkeypatch, resident):
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(RuntimeError, match="does not start"):
        await resident.run(read_message, b"")
    with pytest.raises(RuntimeError, match="does not start"):
        await Runner(resident=False).run(read_message, b"")


async def test_background_work_holds_up_no_caller_and_cancelling_ends_it(started, resident, monkeypatch):
    monkeypatch.setattr(runner, "SPARE_SECONDS", 0)
    slow = asyncio.create_task(resident.run(faults.hang, background=True))
    await eventually(lambda: started)
    assert await resident.run(faults.process_id) == started[1].pid != os.getpid()
    slow.cancel()
    await eventually(lambda: started[0].returncode == -signal.SIGKILL)
    await asyncio.gather(*(resident.run(faults.process_id, background=each) for each in (False, True)))
    await eventually(lambda: sum(process.returncode is None for process in started) == 1)


async def test_wide_calls_run_in_two_processes_and_no_more(started, monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "WIDE", 2)
    monkeypatch.setattr(runner, "SPARE_SECONDS", 600)
    pool = Runner(resident=True, seconds=170)
    narrow = pool.run(faults.meet, tmp_path, background=True)
    ids = await asyncio.gather(*(pool.run_wide(faults.meet, tmp_path) for _ in range(4)), narrow)
    pool.close()
    assert len(started) == 2 and set(ids) == {process.pid for process in started}


async def test_a_parent_loads_pdfium_with_the_first_pdf(started):
    await files.read(file(b"Not a PDF"))
    assert not await runner.files.run(faults.has_imported, "pypdfium2")
    await files.read(file(pdf("The first")))
    assert await runner.files.run(faults.has_imported, "pypdfium2")


def test_the_sample_that_a_parent_reads_has_text_to_draw():
    assert read_document(file(parent._SAMPLE)).text == "[Page 1]\nA sample"


async def test_only_so_many_run_at_once_and_the_same_bytes_are_read_once(forks):
    texts = [f"{number} {time.time()}" for number in range(4)]
    documents = await asyncio.gather(*(files.read(file(text.encode())) for text in texts))
    assert [document.text for document in documents] == texts
    assert max(forks.values()) <= 1
    assert (await files.read(file(texts[3].encode()))).text == texts[3]
    assert len(forks) == 4


async def test_a_call_that_has_queued_too_long_is_refused(monkeypatch, resident):
    monkeypatch.setattr(runner, "WAIT_SECONDS", -1)
    with pytest.raises(Unavailable, match="again soon"):
        await resident.run(faults.process_id)
