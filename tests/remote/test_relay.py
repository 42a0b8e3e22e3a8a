"""The relay does what other tests rely on. Only lower bounds on time, which no load can break."""

import imaplib
import time

import pytest

from tests.servers.dovecot import MailProgram, letter
from tests.servers.relay import Relay


def test_replies_come_late_and_no_faster_than_the_link(account):
    account.fill([raw := letter(body="word \r\n" * 50_000)])
    with Relay(account.port) as relay:
        with MailProgram(relay.port, account.address, account.password).session("INBOX") as imap:
            began = time.monotonic()
            assert imap.fetch("1", "BODY.PEEK[]")[1][0][1] == raw
            assert time.monotonic() - began > 0.08 + len(raw) * 8 / 20e6
        assert relay.down.bytes > len(raw) > relay.up.bytes > 0


@pytest.mark.parametrize(
    ("fault", "error", "moved"),
    [
        (lambda relay: relay.go_silent(), TimeoutError, 0),
        (lambda relay: relay.lose_reply(b"UID MOVE"), TimeoutError, 1),
        (lambda relay: relay.lose_reply(b"UID MOVE", hang_up=True), imaplib.IMAP4.abort, 1),
    ],
)
def test_faults_leave_the_client_without_an_answer(account, fault, error, moved):
    account.fill([letter()])
    with Relay(account.port, round_trip=0) as relay:
        imap = imaplib.IMAP4("127.0.0.1", relay.port, timeout=60)
        imap.login(account.address, account.password)
        imap.select()
        loss = fault(relay)
        imap.socket().settimeout(0.2 if error is TimeoutError else 60)
        with pytest.raises(error):
            imap.uid("MOVE", "1", "Trash")
        while moved and not (loss.struck and account.flags("Trash")):
            time.sleep(0.02)
        imap.shutdown()
    assert len(account.flags("Trash")) == moved
