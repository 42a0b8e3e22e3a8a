"""The adapter against a real Dovecot."""

import asyncio
from dataclasses import replace

import pytest

from mailmcp.errors import Invalid, SignInRefused, Unavailable
from mailmcp.remote import imap
from mailmcp.remote.servers import Login
from tests.servers.dovecot import Dovecot, letter


@pytest.fixture
async def connection(account):
    connection = await imap.connect(account.server, account.login)
    yield connection
    await connection.logout()


@pytest.mark.parametrize("security", ["tls", "starttls", "plain"])
async def test_login_check_lists_folders_with_roles_and_counts(dovecot, account, security):
    account.fill([letter(), letter()])
    folders = await imap.check_login(dovecot.server(security), account.login)
    assert {(folder.role, count) for folder, count in folders.items()} == {
        ("inbox", 2), ("sent", 0), ("drafts", 0), ("archive", 0), ("junk", 0), ("trash", 0),
    }  # fmt: skip


@pytest.mark.parametrize("security", ["tls", "starttls"])
async def test_untrusted_certificate_stops_before_the_password(dovecot, account, security):
    with pytest.raises(Unavailable, match="certificate"):
        await imap.connect(replace(dovecot.server(security), ca_pem=""), account.login)
    assert f"<{account.address}>" not in dovecot.log()


async def test_wrong_password_is_refused_and_never_quoted(account):
    with pytest.raises(SignInRefused, match="app password") as refusal:
        await imap.connect(account.server, Login(account.address, "hunter2"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("password", ['a "b" \\c {5}', "пароль ü"])
async def test_any_password_can_be_used(dovecot, password):
    account = dovecot.account(password=password)
    assert await imap.check_login(account.server, account.login)


async def test_access_token_signs_in_until_it_expires(dovecot, account):
    fresh, stale = (dovecot.access_token(account.address, seconds) for seconds in (600, -600))
    connection = await imap.connect(account.server, Login(account.address, access_token=fresh))
    assert "MOVE" in connection.capabilities  # advertised only after login
    await connection.logout()
    with pytest.raises(SignInRefused, match="access token"):
        await imap.connect(account.server, Login(account.address, access_token=stale))


@pytest.mark.parametrize(
    "name", ["Two Words", "R&D", "Entwürfe 日本", 'say "hi" \\o', "2024", "NIL", "[x", "a {5}"]
)
async def test_any_folder_name_survives(account, connection, name):
    assert await connection.create(name) == name
    assert await connection.create(name) == name
    assert name in account.folders()
    assert name in [folder.name for folder in await connection.list_folders()]
    await connection.append(name, letter())
    assert (await connection.statuses([name, "INBOX", "Sent"]))[name].messages == 1


@pytest.mark.parametrize("name", ["a\r\nX DELETE Sent", "nul\0", " / ", "a*"])
async def test_a_folder_name_cannot_become_a_command(account, connection, name):
    with pytest.raises(Invalid):
        await connection.create(name)
    assert len(account.folders()) == 6


async def test_new_folder_takes_the_servers_prefix_and_separator(bare_dovecot):
    account = bare_dovecot.account()
    connection = await imap.connect(account.server, account.login)
    assert await connection.create("Projects/Alpha") == "INBOX.Projects.Alpha"
    assert await connection.create("INBOX.Gesendet") == "INBOX.Gesendet"
    roles = {folder.name: folder.role for folder in await connection.list_folders()}
    assert roles == {"INBOX": "inbox", "INBOX.Projects.Alpha": "", "INBOX.Gesendet": "sent"}
    await connection.logout()


async def test_message_comes_back_byte_for_byte_and_unread(account, connection):
    raw = letter("5 * 3 :(", "* 1 FETCH (\r\n{10}\r\n) ü")
    uid = await connection.append("INBOX", raw)
    await connection.select("INBOX", write=True)
    assert (await connection.fetch([uid], "BODY.PEEK[]"))[uid].sections[""] == raw
    assert account.flags() == {uid: set()}


async def test_reply_of_thousands_of_lines_is_read(account, connection):
    account.fill([letter()] * 3000, seen=True)
    await connection.select("INBOX")
    flags = await connection.flags(1, 3000)
    assert [each.flags for each in flags.values()] == [{"\\Seen"}] * 3000


@pytest.mark.parametrize("offered", [{"MOVE", "UIDPLUS"}, {"UIDPLUS"}, set()])
async def test_move_never_erases_other_mail_marked_deleted(account, connection, offered):
    bystander, moved = account.append(letter(), flags="\\Deleted"), account.append(letter())
    connection.capabilities = frozenset(offered)
    await connection.select("INBOX", write=True)
    await connection.move([moved], "Archive")
    left = {bystander} if offered else {bystander, moved}
    assert account.flags() == {uid: {"\\Deleted"} for uid in left}
    assert account.flags("Archive") == {1: set()}


async def test_find_matches_the_whole_message_id(account, connection):
    uid = account.append(letter(message_id="<a@b>"))
    account.append(letter(message_id="<a@b.c>"))
    await connection.select("INBOX")
    assert await connection.find("<a@b>") == [uid]
    assert await connection.find("<none@b>") == []


async def test_idle_hears_new_mail_and_outlasts_quiet(account, connection):
    await connection.select("INBOX")
    assert not await connection.wait_for_news(0.05)
    waiting = asyncio.create_task(connection.wait_for_news(60))
    await asyncio.to_thread(account.append, letter())
    assert await waiting


async def test_refusal_leaves_the_connection_usable(connection):
    with pytest.raises(imap.Rejected):
        await connection.select("Nowhere")
    assert (await connection.select("INBOX")).validity


async def test_cancelled_command_discards_the_connection(connection):
    task = asyncio.create_task(connection.select("INBOX"))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert connection.closed


async def test_lost_server_fails_idle_at_once_and_can_be_reached_again():
    with Dovecot() as dovecot:
        account = dovecot.account()
        connection = await imap.connect(account.server, account.login)
        await connection.select("INBOX")
        waiting = asyncio.create_task(connection.wait_for_news(600))
        await asyncio.to_thread(dovecot.restart)
        with pytest.raises(Unavailable):
            await waiting
        assert await imap.check_login(account.server, account.login)
