"""Faults that providers are reported to have, added to a real Dovecot by a proxy."""

import logging
from dataclasses import replace
from email.message import EmailMessage
from email.policy import SMTP

import pytest

from mailmcp.errors import SignInRefused, Unavailable
from mailmcp.mime.message.reader import read_message
from mailmcp.remote import imap
from mailmcp.remote.imap import structure, wire
from mailmcp.remote.imap.download import STRIKES, Downloader
from tests.servers.dovecot import letter


@pytest.fixture
async def connect(faulty, account):
    opened = []

    async def connect():
        opened.append(await imap.connect(faulty.server, account.login))
        await opened[-1].select("INBOX")
        return opened[-1]

    yield connect
    for connection in opened:
        connection.close()


async def download(connection, downloader=None):
    downloader = downloader or Downloader()
    return await downloader.download(
        connection, await downloader.describe(connection, await connection.uids())
    )


async def test_netease_gets_a_compact_id_before_any_folder_is_opened(faulty, connect):
    await connect()
    assert faulty.sent("^(ID|EXAMINE) ")[0] == 'ID ("name" "mailmcp")'


async def test_a_folder_that_is_open_for_writing_is_refreshed_unless_a_ping_just_did(faulty, connect):
    connection = await connect()
    await connection.select("INBOX", write=True)
    faulty.commands.clear()
    await connection.ping()
    await connection.select("INBOX", write=True)
    await connection.uids()
    await connection.select("INBOX", write=True)
    assert faulty.commands == ["NOOP", "UID SEARCH UID 1:*", "NOOP"]


async def test_id_is_not_sent_unless_offered(faulty, connect):
    faulty.hide("ID")
    await connect()
    assert faulty.sent("^ID ") == []


@pytest.mark.parametrize("reply", ["* BAD Unknown command", "TAG BAD no", "* BAD what\r\nTAG BAD what"])
async def test_broken_id_does_not_end_the_session(faulty, connect, reply):
    faulty.answer("^ID ", reply)
    assert await (await connect()).list_folders()


async def test_search_with_no_result_line_is_empty(faulty, connect):
    faulty.answer("SEARCH", "TAG OK done")
    assert await (await connect()).uids() == []


async def test_ignored_search_key_finds_no_wrong_message(faulty, connect, account):
    account.fill([letter(message_id="<a@b>"), letter()])
    faulty.answer("SEARCH", "* SEARCH 1 2\r\nTAG OK done")
    assert await (await connect()).find("<a@b>") == [1]


async def test_roles_are_read_without_special_use(faulty, connect):
    faulty.hide("SPECIAL-USE")
    faulty.answer("^LIST", '* LIST (\\Sent) "/" Outgoing\r\nTAG OK done')
    assert [folder.role for folder in await (await connect()).list_folders()] == ["inbox", "sent"]


async def test_roles_are_read_from_xlist_whose_inbox_is_translated(faulty, connect):
    faulty.rewrite(rb"(?<=\s)SPECIAL-USE", b"XLIST")
    faulty.answer("^LIST", '* LIST () "/" INBOX\r\n* LIST () "/" Out\r\nTAG OK done')
    faulty.answer("^XLIST", '* XLIST (\\Inbox) "/" Eingang\r\n* XLIST (\\Sent) "/" Out\r\nTAG OK done')
    found = await (await connect()).list_folders()
    assert [(folder.name, folder.role) for folder in found] == [("INBOX", "inbox"), ("Out", "sent")]


async def test_bye_in_place_of_idle_fails_at_once(faulty, connect):
    faulty.answer("^IDLE", "* BYE timeout")
    with pytest.raises(Unavailable, match="closed the connection"):
        await (await connect()).wait_for_news(600)


async def test_silent_connection_is_given_up(faulty, connect, monkeypatch):
    idle, busy = await connect(), await connect()
    monkeypatch.setattr(wire, "SILENCE_SECONDS", 0.1)
    faulty.go_silent()
    for waiting in (idle.wait_for_news(0.1), busy.uids()):
        with pytest.raises(Unavailable, match="stopped answering"):
            await waiting
    assert idle.closed and busy.closed


async def test_signed_in_but_not_connected_fails_the_login_check(faulty, account):
    faulty.answer("^LIST", "TAG BAD User is authenticated but not connected.")
    with pytest.raises(Unavailable, match="IMAP is turned on"):
        await imap.check_login(faulty.server, account.login)


async def test_short_throttling_is_sat_out_and_long_is_reported(faulty, connect):
    connection = await connect()
    faulty.answer("SEARCH", "TAG BAD Request is throttled. Suggested Backoff Time: 20 milliseconds", times=1)
    assert await connection.uids() == []
    faulty.answer("SEARCH", "TAG BAD Request is throttled. Suggested Backoff Time: 90000 milliseconds")
    with pytest.raises(imap.Throttled) as pause:
        await connection.uids()
    assert pause.value.seconds == 90


@pytest.mark.parametrize("text", ["[UNAVAILABLE] Later", "[ALERT] Too many simultaneous connections."])
async def test_busy_server_is_not_taken_for_a_wrong_password(faulty, connect, text):
    faulty.answer("^LOGIN", f"TAG NO {text}")
    with pytest.raises(Unavailable):
        await connect()


async def test_password_reaches_no_error_and_no_log(faulty, connect, account, caplog):
    caplog.set_level(logging.DEBUG)
    faulty.answer("^LOGIN", f"X9 OK stray\r\nTAG BAD cannot parse {account.password}")
    with pytest.raises(SignInRefused) as refusal:
        await connect()
    assert account.password not in str(refusal.value) + caplog.text


@pytest.mark.parametrize("fault", ["refused", "preauth"])
async def test_no_password_goes_out_without_starttls(faulty, account, fault):
    faulty.answer("^STARTTLS", "TAG NO not today")
    if fault == "preauth":
        faulty.rewrite(rb"\A\* OK", b"* PREAUTH")
    with pytest.raises(Unavailable, match="no password was sent"):
        await imap.connect(replace(faulty.server, security="starttls"), account.login)
    assert faulty.sent("LOGIN|AUTHENTICATE") == []


async def test_an_append_that_is_called_off_after_the_go_ahead_adds_nothing(faulty, connect, account):
    async def lost_the_lease():
        assert faulty.sent("APPEND")
        raise PermissionError

    connection = await connect()
    with pytest.raises(PermissionError):
        await connection.append("INBOX", letter(), confirm=lost_the_lease)
    assert connection.closed and account.messages() == {}


async def test_message_the_server_refuses_costs_only_itself(faulty, connect, account):
    account.fill([letter(f"n{n}") for n in range(4)])
    faulty.answer(r"FETCH (1:4|1:2|2) \(UID BODY.PEEK\[\]", "TAG NO [SERVERBUG] Server error")
    found = await download(await connect())
    assert [each.missing for each in found] == [False, True, False, False]
    assert read_message(found[1].raw).subject == "n1"


async def test_body_that_does_not_come_is_missing_not_empty(faulty, connect, account):
    account.fill([letter()])
    faulty.answer(r"BODY.PEEK\[\]", "* 1 FETCH (UID 1)\r\nTAG OK done")
    assert [each.missing for each in await download(await connect())] == [True]


async def test_message_that_ends_the_connection_is_passed_over(faulty, connect, account):
    account.fill([letter(), letter(), letter()])
    faulty.answer(r"FETCH (1:3|2:3|2) \(UID BODY.PEEK\[\]", "* BYE Internal error")
    downloader = Downloader()
    for _ in range(STRIKES):
        with pytest.raises(Unavailable):
            await download(await connect(), downloader)
    assert [each.missing for each in await download(await connect(), downloader)] == [False, True, False]


def large_message():
    inner = EmailMessage()
    inner["Subject"] = "Inner"
    inner.set_content("inner words")
    inner.add_attachment(bytes(300_000), "image", "png", filename="inner.png")
    outer = EmailMessage()
    outer["Subject"] = "Outer"
    outer.set_content("plain words")
    outer.add_alternative("<p>plain words</p>", "html")
    outer.add_attachment(bytes(900_000), "application", "pdf", filename="Звіт.pdf")
    outer.add_attachment("a,b\n" * 50_000, "csv", filename="table.csv")
    outer.add_attachment(inner)
    return outer.as_bytes(policy=SMTP)


async def test_large_message_reads_the_same_without_its_attachments(faulty, connect, account):
    account.fill([raw := large_message()])
    (found,) = await download(await connect())
    partial, whole = read_message(found.raw, found.omitted), read_message(raw)
    assert faulty.received < 20_000
    assert partial.text == whole.text
    assert [(a.part, a.name, a.type) for a in partial.attachments] == [
        (a.part, a.name, a.type) for a in whole.attachments
    ]


async def test_large_message_with_a_broken_structure_is_read_from_its_start(faulty, connect, account):
    account.fill([raw := large_message()])
    faulty.answer("BODYSTRUCTURE", '* 1 FETCH (UID 1 BODYSTRUCTURE (("x") NIL))\r\nTAG OK done')
    assert [each.raw for each in await download(await connect())] == [raw]


async def test_endless_text_is_cut_and_says_so(connect, account, monkeypatch):
    monkeypatch.setattr(structure, "MAX_TEXT", 1000)
    account.fill([letter(body="word\r\n" * 100_000)])
    (found,) = await download(await connect())
    assert found.shortened and len(found.raw) < 2000
