from email import message_from_bytes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailmcp.mime.message.bounces import read_bounces
from mailmcp.mime.message.content import Bounce

ID = "<sent-1@example.com>"
ORIGINAL = (
    f"Received: by mx\nFrom: me@example.com\nTo: bo@example.org, fine@example.org\nMessage-ID:\n {ID}\n"
)
FAILED = """Final-Recipient: rfc822; <bo@example.org>
Action: failed
Status: 5.1.1
Diagnostic-Code: smtp; 550 5.1.1 No such
    user here
"""


def report(*recipients, returned="message/rfc822", status="message/delivery-status", headers=""):
    blocks = "\n".join(recipients)
    return f"""From: Mail Delivery System <MAILER-DAEMON@example.com>
Content-Type: multipart/report; report-type=delivery-status; boundary=b
{headers}
--b

Your mail could not be delivered.
--b
Content-Type: {status}

Reporting-MTA: dns; mx.example.com

{blocks}
--b
Content-Type: {returned}

{ORIGINAL}
--b--
"""


def prose(subject, text, headers="", sender="MAILER-DAEMON@example.com"):
    return f"From: {sender}\nTo: me@example.com\nSubject: {subject}\n{headers}\n{text}\n\n{ORIGINAL}"


def read(text):
    return read_bounces(message_from_bytes(text.replace("\n", "\r\n").encode()))


@pytest.mark.parametrize("returned", ["message/rfc822", "text/rfc822-headers", "message/global-headers"])
def test_a_report_is_tied_to_the_mail_that_it_returns(returned):
    assert read(report(FAILED, returned=returned)) == [
        Bounce(ID, "bo@example.org", "550 5.1.1 No such user here")
    ]


def test_a_report_that_returns_nothing_is_tied_by_in_reply_to():
    assert read(report(FAILED, returned="image/png", headers="In-Reply-To: <x@y>\n"))[0].message_id == "<x@y>"
    assert read(report(FAILED, returned="image/png")) == []


def test_only_failed_recipients_bounce_under_the_address_that_we_wrote_to():
    bounces = read(
        report(
            "Final-Recipient: rfc822; slow@example.org\nAction: delayed\nStatus: 4.2.2\n",
            "Final-Recipient: rfc822; fine@example.org\nAction: delivered\nStatus: 2.0.0\n",
            "Original-Recipient: rfc822;al@example.org\nFinal-Recipient: rfc822;al@home.example\n"
            "Action: Failed\nStatus: 5.2.2\n",
        )
    )
    assert bounces == [Bounce(ID, "al@example.org", "5.2.2 the mailbox is full")]


def test_an_international_report_keeps_its_address():
    failed = FAILED.replace("rfc822; <bo@", "utf-8; <олена@")
    assert read(report(failed, status="message/global-delivery-status"))[0].recipient == "олена@example.org"


def test_a_forwarded_report_is_not_a_bounce():
    assert read(f"From: postmaster@example.com\nContent-Type: message/rfc822\n\n{report(FAILED)}") == []


@pytest.mark.parametrize(
    "text",
    [
        prose(
            "Mail delivery failed: returning message to sender",
            "The following address(es) failed:\n\n  bo@example.org\n    host mx\n    550 Unknown user"
            "\n\n------ This is a copy of the message, including all the headers. ------",
            "X-Failed-Recipients: bo@example.org\n",
        ),
        prose(
            "failure notice",
            "I wasn't able to deliver your message.\n\n<bo@example.org>:\n550 Unknown user\n\n"
            "--- Below this line is a copy of the message.",
        ),
        prose(
            "Undeliverable: Flight delayed",
            "Delivery has failed to these recipients or groups:\n\nbo@example.org<mailto:bo@example.org>\n"
            "550 Unknown user\nFor help contact help@example.org.\n\nOriginal message headers:",
            sender="postmaster@example.org",
        ),
        prose("Returned mail: Hello", "550 Unknown user: <bo@example.org>"),
    ],
    ids=["exim", "qmail", "exchange", "reason first"],
)
def test_a_bounce_in_prose_gives_its_recipient_and_reason(text):
    [bounce] = read(text)
    assert (bounce.message_id, bounce.recipient) == (ID, "bo@example.org")
    assert "550 Unknown user" in bounce.reason
    assert "Received" not in bounce.reason


def test_each_recipient_in_prose_has_its_own_reason():
    bounces = read(prose("failure notice", "<a@example.org>:\nFull.\n\n<b@example.org>:\nUnknown."))
    assert [(b.recipient, b.reason) for b in bounces] == [
        ("a@example.org", "Full."),
        ("b@example.org", "Unknown."),
    ]


@pytest.mark.parametrize(
    "text",
    [
        prose("Warning: message 1x delayed 24 hours", "Could not be delivered to bo@example.org yet."),
        prose("Delivery report", "Not delivered to bo@example.org. It will be retried for 4 days."),
        prose("Your quota", "bo@example.org is nearly full.", sender="postmaster@example.com"),
        prose("Undeliverable?", "My mail to bo@example.org was not delivered.", sender="ada@example.org"),
    ],
)
def test_delays_and_mail_from_people_are_not_bounces(text):
    assert read(text) == []


@settings(max_examples=200)
@given(
    st.sampled_from([report(FAILED), prose("failure notice", "<a@b.c>: no")]),
    st.integers(0, 600),
    st.integers(0, 30),
    st.binary(max_size=8),
)
def test_no_damage_makes_the_reader_raise(text, at, cut, junk):
    raw = text.encode()
    for bounce in read_bounces(message_from_bytes(raw[:at] + junk + raw[at + cut :])):
        assert "\0" not in bounce.reason
        assert f"{bounce.message_id}{bounce.recipient}{bounce.reason}".encode()
