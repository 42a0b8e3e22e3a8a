import asyncio

import pytest

from mailmcp.errors import SignInRefused, Unavailable
from mailmcp.remote.servers import Login, Server
from mailmcp.remote.smtp import OutcomeUnknown, Rejected, check, connect
from tests.servers.smtp import SmtpServer
from tests.waiting import eventually

MAIL = b"Subject: Hello\r\n\r\nHello.\r\n"
LINE = b"." + b"x" * 897 + b"\r\n"
LARGE = MAIL + LINE * 28_000  # 25 MB, far more than the sockets buffer


async def send(smtp, raw=MAIL, to=("ada@example.org",), login=None, **limits):
    async with connect(smtp.server, login or smtp.login(), **limits) as session:
        await session.envelope("owner@example.com", to, raw)
        return await session.data(raw)


@pytest.mark.parametrize("security", ["tls", "starttls", "plain"])
async def test_a_mail_arrives_as_it_was_sent(security):
    with SmtpServer(security) as smtp:
        assert await send(smtp, to=["ada@example.org", "bo@example.org"]) == "250 2.0.0 Queued"
    [mail] = smtp.received
    assert (mail.user, mail.sender, mail.data) == ("owner@example.com", "owner@example.com", MAIL)
    assert mail.recipients == ["ada@example.org", "bo@example.org"]


async def test_dots_and_bare_line_ends_cannot_end_the_mail_early(smtp):
    await send(smtp, b".\r\nA: b\n\n.\nMAIL FROM:<x@y>\r.\r..\r\nend")
    assert [mail.data for mail in smtp.received] == [
        b".\r\nA: b\r\n\r\n.\r\nMAIL FROM:<x@y>\r\n.\r\n..\r\nend\r\n"
    ]


async def test_a_large_mail_goes_in_slices_that_leave_the_event_loop_free(smtp):
    async with connect(smtp.server, smtp.login()) as session:
        await session.envelope("owner@example.com", ["ada@example.org"], LARGE)
        protocol, writes = session._client.protocol, []
        write, turn = protocol.write, 0
        protocol.write = lambda piece: (writes.append((turn, len(piece))), write(piece))
        sending = asyncio.create_task(session.data(LARGE))
        while len(writes) < 20:
            turn += 1
            await asyncio.sleep(0)
        await sending
    assert smtp.received[0].data == LARGE
    assert max(size for _, size in writes) < 200_000
    assert len({turn for turn, _ in writes[:20]}) == 20


@pytest.mark.parametrize("how", ["drop", "451 4.3.0 Later"])
@pytest.mark.parametrize("step", ["greeting", "ehlo", "auth", "mail", "rcpt", "data", "body"])
async def test_a_failure_before_the_final_dot_may_be_retried(smtp, step, how):
    smtp.fail(step, how)
    with pytest.raises(Unavailable):
        await send(smtp, LARGE)
    await send(smtp)
    assert [mail.data for mail in smtp.received] == [MAIL]


@pytest.mark.parametrize("step", ["greeting", "auth", "rcpt", "body"])
async def test_silence_before_the_final_dot_may_be_retried(smtp, step):
    smtp.fail(step, "stall")
    with pytest.raises(Unavailable, match="did not answer in time"):
        await send(smtp, LARGE, step_seconds=0.5)
    assert smtp.received == []


@pytest.mark.parametrize("step", ["mail", "rcpt", "data", "body", "dot"])
async def test_a_5xx_is_final_and_quotes_the_server(smtp, step):
    smtp.fail(step, "554 5.7.1 No \x1b[31mthanks")
    with pytest.raises(Rejected, match=r"554 5.7.1 No \[31mthanks"):
        await send(smtp, LARGE if step == "body" else MAIL)
    assert smtp.received == []


async def test_a_4xx_after_the_final_dot_may_be_retried(smtp):
    smtp.fail("dot", "452 Disk full")
    with pytest.raises(Unavailable, match="452 Disk full"):
        await send(smtp)


@pytest.mark.parametrize("how", ["drop", "stall", "what?", "999 what?"])
async def test_no_clear_answer_after_the_final_dot_is_unknown(smtp, how):
    smtp.fail("dot", how)
    with pytest.raises(OutcomeUnknown):
        await send(smtp, data_seconds=2)
    assert len(await eventually(lambda: smtp.received)) == 1


async def test_one_refused_recipient_stops_the_mail_for_all_and_is_named(smtp):
    smtp.refused_recipients["typo@example.org"] = "550 5.1.1 No such user"
    with pytest.raises(Rejected, match=r"typo@example.org \(550 5.1.1 No such user\)"):
        await send(smtp, to=["ada@example.org", "typo@example.org"])
    assert smtp.reached["data"] == 0


@pytest.mark.parametrize(
    "address", ["a@b.org\r\nRCPT TO:<c@d.org>", "a@b.org, c@d.org", "a@b.org> X=1", "a", ""]
)
async def test_a_recipient_is_exactly_one_address(smtp, address):
    with pytest.raises(Rejected, match="not one mail address"):
        await send(smtp, to=[address])
    assert smtp.reached["mail"] == 0


async def test_international_addresses_use_what_the_server_offers(smtp):
    await send(smtp, to=["олена@example.org"])
    smtp.smtputf8 = False
    await send(smtp, to=["ada@straße.example"])
    with pytest.raises(Rejected, match="only ASCII"):
        await send(smtp, to=["олена@example.org"])
    assert [mail.recipients for mail in smtp.received] == [
        ["олена@example.org"],
        ["ada@xn--strae-oqa.example"],
    ]


async def test_the_size_limit_is_reported_and_checked_before_the_upload(smtp):
    smtp.size_limit = 1000
    assert await check(smtp.server, smtp.login()) == (smtp.server, 1000)
    with pytest.raises(Rejected, match="at most 1,000"):
        await send(smtp, MAIL + LINE * 2)
    assert smtp.reached["mail"] == 0


async def test_a_wrong_password_is_tried_once_and_never_shown(smtp):
    with pytest.raises(SignInRefused) as refused:
        await check(smtp.server, Login("owner", "hunter2"))
    assert smtp.logins == [("owner", False)]
    assert "hunter2" not in str(refused.value)


async def test_xoauth2_is_accepted_and_refused(smtp):
    smtp.access_tokens.add("fresh")
    await send(smtp, login=Login("owner", access_token="fresh"))
    with pytest.raises(SignInRefused):
        await send(smtp, login=Login("owner", access_token="stale"))
    assert [mail.user for mail in smtp.received] == ["owner"]


@pytest.mark.parametrize(
    ("offered", "asked", "words"),
    [
        ("tls", "tls", "certificate"),
        ("starttls", "starttls", "certificate"),
        ("plain", "starttls", "does not offer STARTTLS"),
        ("starttls", "tls", "does not start with TLS"),
    ],
)
async def test_no_password_goes_over_an_unchecked_connection(offered, asked, words):
    with SmtpServer(offered) as smtp, pytest.raises(Unavailable, match=words):
        await check(Server("127.0.0.1", smtp.port, asked), smtp.login())
    assert smtp.reached["auth"] == 0
