"""`export_messages`, `mailmcp export` and `read_messages` with `files`, against the whole server."""

import csv
import io
import json
import random
import re
import zipfile
from email.utils import formatdate

import pytest
from selectolax.lexbor import LexborHTMLParser
from sqlalchemy import update

from mailmcp.admin import mail_history
from mailmcp.errors import NotFound, Unavailable
from mailmcp.mail.files import exporting, links
from mailmcp.store.auth.grants import CODES, FILES, SCOPES
from mailmcp.store.files.transfers import PIECE
from mailmcp.store.tables.files import transfer_pieces
from mailmcp.store.tables.mirror import messages
from mailmcp.worker import originals
from mailmcp.worker.sync.fetch import Fetcher
from tests import documents, mails
from tests.agent.test_codes import CODE, code_mail
from tests.mail.test_links import rows
from tests.proof import shell
from tests.servers.dovecot import letter
from tests.world import ToolError

MARCH = 1773489600  # 2026-03-14 12:00 UTC
SCAN = random.Random(2).randbytes(2 * PIECE + 5)
FORMULA = '=HYPERLINK("http://shop.example");+1 receipt'
PAGE = (
    '<style>@import "http://t.example/a.css";</style><script>fetch("http://t.example")</script>'
    '<body background="http://t.example/b.png"><p style="background:url(http://t.example/c.png)">Total 12 €'
    '</p><img src="http://t.example/d.png"><img src="cid:logo"><iframe src="http://t.example"></iframe>'
)


def bill(*parts, subject="Receipt", kind="mixed", day=0):
    headers = {"from": "Shop <shop@shop.example>", "date": formatdate(MARCH + day * 86400)}
    return re.sub(rb"\r?\n", b"\r\n", mails.multipart(*parts, kind=kind, subject=subject, **headers))


LOGO = mails.file(documents.image("PNG"), "logo.png", "image/png").replace(
    b'Content-Disposition: attachment; filename="logo.png"', b"Content-ID: <logo>"
)
RECEIPTS = [
    bill(mails.part("See <b>."), mails.file(SCAN, "../../Scan.PDF"), mails.file(b"two", "../../scan.pdf")),
    bill(mails.html(PAGE), LOGO, subject=FORMULA, kind="related", day=1),
]


@pytest.fixture
async def agent(world):
    world.account.fill(RECEIPTS)
    await world.connect(index_attachments=False)
    return await world.agent([*SCOPES, FILES])


def unzip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return files, list(csv.DictReader(io.StringIO(files.pop("index.csv").decode("utf-8-sig"))))


async def download(world, exported):
    got = await world.http.get(exported["url"])
    assert (got.status_code, len(got.content)) == (200, exported["size"])
    return unzip(got.content)


async def touches(world, handle):
    await world.replica.audit.flush()
    return [(each.who, each.did) for each in (await mail_history.of(world.owner, handle)).touches]


@pytest.mark.both_databases
async def test_an_export_holds_each_mail_its_page_its_files_and_an_index(world, agent):
    exported = await agent.export_messages(query="receipt", expect=2)
    assert exported["count"] == 2 and "left_out" not in exported
    files, (first, second) = await download(world, exported)
    assert (await world.http.get(exported["url"])).status_code == 404

    assert all(name.startswith("2026-03-1") and not set(name) & set('/\\:"') for name in files)
    assert len({name.casefold() for name in files}) == len(files) == 6
    assert [files[row["eml"]] for row in (first, second)] == RECEIPTS
    assert [files[name] for name in first["files"].split(" | ")] == [SCAN, b"two"]
    assert (first["eml"], first["from"]) == ("2026-03-14 Shop - Receipt.eml", "Shop <shop@shop.example>")
    assert second["subject"] == "'" + FORMULA.replace(";", ";'")

    assert "See <b>." in LexborHTMLParser(files[first["html"]]).body.text()
    page = LexborHTMLParser(files[second["html"]])
    assert "Total 12 €" in page.body.text() and FORMULA in page.body.text()
    assert "t.example" not in page.html and not page.css("script, iframe, style")
    assert [each.attributes["src"][:22] for each in page.css("img")] == ["data:image/png;base64,"]
    assert await touches(world, first["message"]) == [("agent 1", "exported it")]

    only = await agent.export_messages(query="receipt", expect=2, only_files=True)
    assert list((await download(world, only))[0].values()) == [SCAN, b"two"]
    assert only["left_out"] == [{"message": second["message"], "reason": "It has no attached file."}]


async def test_withheld_mail_is_never_exported(world, tmp_path):
    world.account.append(code_mail())
    world.account.append(letter("Lunch"))
    await world.connect()
    agent = await world.agent([*SCOPES, FILES])
    withheld = (await agent.find("from:acme"))["message"]
    with pytest.raises(ToolError, match=r"Nothing was exported.*sign-in code"):
        await agent.export_messages(messages=[withheld])
    assert await rows(world, transfer_pieces) == 0

    exported = await agent.export_messages(query="in:inbox", expect=2)
    assert exported["count"] == 1 and [each["message"] for each in exported["left_out"]] == [withheld]
    worked, said = await shell.run("export", "in:inbox", tmp_path / "mail.zip")
    assert worked and withheld in said
    for files, index in (await download(world, exported), unzip((tmp_path / "mail.zip").read_bytes())):
        assert len(files) == 2 and CODE not in repr((files, index))
        assert ["sign-in code" in row["problem"] for row in index].count(True) == 1
    assert not any("export" in did for _, did in await touches(world, withheld))

    trusted = await world.agent([*SCOPES, FILES, CODES])
    assert (await trusted.export_messages(messages=[withheld]))["count"] == 1


async def test_small_mail_is_fetched_together_and_one_that_is_gone_spoils_nothing(world, faulty):
    letters = [letter(f"Receipt {number}") for number in range(6)]
    world.account.fill(letters)
    await world.connect(imap=faulty.server.url("imap"), plain_text=True)
    agent = await world.agent([*SCOPES, FILES])
    faulty.commands.clear()
    faulty.rewrite(rb"\A(\* \d+ FETCH \(UID 3 BODY\[\]) .*", rb"\1 NIL)\r\n")
    exported = await agent.export_messages(query="receipt", expect=6)
    entries, _ = await download(world, exported)
    assert {data for name, data in entries.items() if name.endswith(".eml")} == {*letters} - {letters[2]}
    assert exported["left_out_count"] == 1
    assert len(faulty.sent(r"BODY\.PEEK\[\]")) == 2  # for all, and for that one


async def test_messages_without_text_do_not_stop_the_export(world, monkeypatch):
    world.account.fill(letter(f"Receipt {n}", date=MARCH + n) for n in range(exporting.STRIKES + 1))
    await world.connect()
    agent = await world.agent([*SCOPES, FILES])
    last = await agent.find(f'subject:"Receipt {exporting.STRIKES}"')
    lost = update(messages).where(messages.c.handle != last["message"]).values(version=0)

    async def in_vain(fetcher, ids):
        pass

    monkeypatch.setattr(Fetcher, "reread", in_vain)
    monkeypatch.setattr(exporting, "AT_ONCE", 1)
    await world.db.write(lambda tx: tx.execute(lost).close())
    exported = await agent.export_messages(query="in:inbox", expect=exporting.STRIKES + 1)
    assert exported["count"] == 1
    assert {each["reason"] for each in exported["left_out"]} == {"The mail server did not give this message."}


async def test_what_cannot_be_fetched_is_named_and_a_dead_server_is_not_asked_for_all(
    world, agent, monkeypatch
):
    world.account.fill([letter(f"Receipt {number}") for number in range(6)])
    await agent.find("receipt 5")
    fetch, asked = originals.fetch, []

    async def failing(*arguments):
        asked.append(arguments)
        if len(asked) == 1:
            return await fetch(*arguments)
        raise NotFound("It is gone.") if len(asked) == 2 else Unavailable("No answer.")

    monkeypatch.setattr(originals, "fetch", failing)
    monkeypatch.setattr(exporting, "AT_ONCE", 1)
    exported = await agent.export_messages(query="receipt", expect=8)
    assert (exported["count"], exported["left_out_count"], len(asked)) == (1, 7, 2 + exporting.STRIKES)
    _, index = await download(world, exported)
    assert [row["problem"] for row in index] == ["", *(each["reason"] for each in exported["left_out"])]
    assert index[1]["problem"] == "It is gone."


async def test_an_export_keeps_to_its_limits_and_its_link_to_the_grant(world, agent, monkeypatch):
    for module, name, value, refusal in (
        (exporting, "MOST_MESSAGES", 1, "Split this one"),
        (exporting, "MOST_BYTES", PIECE, "Split this one"),
        (links, "MOST_EXPORT_BYTES", 2 * PIECE, "export less"),
    ):
        with monkeypatch.context() as patch, pytest.raises(ToolError, match=refusal):
            patch.setattr(module, name, value)
            await agent.export_messages(query="receipt", expect=2)
        assert await rows(world, transfer_pieces) == 0
    with pytest.raises(ToolError, match="No mail matches"):
        await agent.export_messages(query="absent", expect=2)

    limited = await world.agent([*SCOPES, FILES], folders=["inbox"])
    exported = await limited.export_messages(query="receipt", expect=2)
    assert (await world.http.head(exported["url"])).status_code == 200
    await agent.move_messages(messages=[(await agent.find("receipt"))["message"]], to="archive")
    assert (await world.http.get(exported["url"])).status_code == 404


async def test_the_command_writes_a_private_file_and_is_in_the_record(world, agent, tmp_path):
    target = tmp_path / "out" / "receipts.zip"
    assert "Cannot write" in (await shell.run("export", "receipt", target))[1]
    target.parent.mkdir()
    assert "No mail matches" in (await shell.run("export", "absent", target))[1]
    assert "must end in .zip" in (await shell.run("export", target, "receipt"))[1]
    worked, said = await shell.run("export", "receipt", target)
    assert worked and "Wrote 2 messages" in said
    assert list(target.parent.iterdir()) == [target] and target.stat().st_mode & 0o777 == 0o600
    files, index = unzip(target.read_bytes())
    assert [files[row["eml"]] for row in index] == RECEIPTS
    assert await touches(world, index[0]["message"]) == [("You", "exported it")]
    assert "already exists" in (await shell.run("export", "receipt", target))[1]


async def test_read_messages_gives_the_text_of_files_and_pages_rather_than_cut_a_bill(world):
    lines = "An item of no interest.\n" * 150
    bills = [mails.file(f"{lines}Total {day}".encode(), "bill.txt", "text/plain") for day in range(10)]
    others = mails.file(documents.pdf("Total 99"), "a.pdf"), mails.file(lines.encode() * 20, "long.txt")
    world.account.fill([bill(mails.part("See."), file, day=day) for day, file in enumerate(bills)])
    world.account.fill([bill(mails.part("See."), *others, mails.file(b"\0\1", "odd.bin"), day=20)])
    await world.connect(index_attachments=False)
    agent = await world.agent()
    wanted = [row["message"] for row in await agent.search("receipt")]
    plain = await agent.read_messages(messages=wanted)
    assert not any("text" in file for each in plain["messages"] for file in each["attachments"])

    first = await agent.read_messages(messages=wanted, files=True)
    rest = await agent.read_messages(messages=wanted, files=True, cursor=first["next_cursor"])
    assert len(json.dumps(first)) < 40_000 and "next_cursor" not in rest
    (pdf, long, odd), *small = (each["attachments"] for each in first["messages"] + rest["messages"])
    assert "Total 99" in pdf["text"] and "has_more" not in pdf
    assert long["has_more"] and odd["warnings"] and "text" not in odd
    assert [file["text"].split()[-1] for (file,) in small] == list("9876543210")
