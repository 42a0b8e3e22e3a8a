import pytest

from mailmcp.mime.message.reader import read_message
from tests.mails import html, multipart, part

WROTE = "On Tue, 2 Jan 2024 at 10:00, Bob <b@x.org> wrote:"
OUTLOOK = "From: Bob <b@x.org>\nSent: Tuesday, January 2, 2024 10:00 AM\nTo: Ann\nSubject: Plan\n\nShall we?"


def shown(body, subject="Re: Plan", make=part):
    content = read_message(make(body, subject=subject, from_="Ann Lee <a@x.org>"))
    return content.text[: content.history_at]


@pytest.mark.parametrize(
    "history",
    [
        f"{WROTE}\n> Shall we?\n>\n>> Earlier",
        "On Tue, 2 Jan 2024 at 10:00, Bob <\nb@x.org>\nwrote:\n\n> Shall we?",
        f"> {WROTE}\n>\n> Shall we?",
        "Am 02.01.2024 um 10:00 schrieb Bob:\n> Wollen wir?",
        "вт, 2 січ. 2024 р. о 10:00 Bob <b@x.org> пише:\n> Так?",
        "2024年1月2日(火) 10:00 Bob <b@x.org>:\n> はい",
        f"{WROTE}\n> Shall we?\n\n-- \nAnn Lee",
        f"{WROTE}\n> Shall we?\n\n______\nUsers mailing list\nhttps://x.org/listinfo/users",
        f"{WROTE}\n\nShall we?",
        OUTLOOK,
        f"-----Original Message-----\n{OUTLOOK}",
        "________\nVon: Bob\nGesendet: 2. Januar 2024 10:00\nAn: Ann\nBetreff: Plan\n\nWollen wir?",
    ],
)
def test_trailing_history_is_folded_and_kept_in_the_full_text(history):
    content = read_message(part(f"Yes.\n\n{history}", subject="[users] Re: Plan"))
    assert content.text[: content.history_at] == "Yes."
    assert content.text.split() == f"Yes. {history}".split()


def test_history_is_folded_in_html():
    assert (
        shown(f"<div>Yes.</div><div>{WROTE}</div><blockquote><p>Shall<p>we?</blockquote>", make=html)
        == "Yes."
    )
    assert (
        shown("<p>Yes.<hr><div>" + OUTLOOK.replace("<b@x.org>", "").replace("\n", "<br>"), make=html)
        == "Yes."
    )


def test_only_the_quote_after_the_last_inline_answer_is_folded():
    answered = f"{WROTE}\n> When?\n\nMonday.\n\n> Where?\n\nHere."
    assert shown(f"{answered}\n\n> Regards,\n> Bob") == answered


@pytest.mark.parametrize(
    "body",
    [
        f"{WROTE}\n> Shall we?\n\nYes.",
        f"Hi,\n\n{WROTE}\n> When?\nMonday.\n> Where?\nHere.",
        f"{WROTE}\n> Nothing but a quote",
        f"Yes.\n\n{WROTE}\n> Shall we?\n\n--\nAnn\nPS: bring the keys",
        f"Yes.\n\n{WROTE}\n> Shall we?\n\n-----\nAnd one more thing.",
        "It fails with:\n> No such file\n> Giving up",
        "This is what our lawyer wrote:\n> Do not sign\n> before May",
        f"My answers are below, in red.\n\n{OUTLOOK}\nYes, on Monday.",
        f"Thanks.\n\n{OUTLOOK}\n[AL] Yes, on Monday.",
        "Thanks.\n\n" + OUTLOOK.replace("Shall we?", "> Shall we?\nYes.\n> When?\nMonday."),
        f"Look.\n\n---------- Forwarded message ---------\n{OUTLOOK}",
        "Look.\n\nBegin forwarded message:\n\n> From: Bob\n> Shall we?",
        "Look.\n\n> Begin forwarded message:\n>\n> From: Bob\n> Shall we?",
    ],
)
def test_answers_and_forwards_are_never_folded(body):
    assert shown(body) == body


@pytest.mark.parametrize("subject", ["FW: Plan", "[users] Fwd: Re: Plan", "WG: Plan", "Plan"])
def test_the_mail_under_a_forward_is_its_content(subject):
    assert shown(f"Look.\n\n{OUTLOOK}", subject).endswith("Shall we?")


def test_a_mail_pasted_above_the_history_is_kept():
    own = "Carol agrees.\n\n" + OUTLOOK.replace("Plan", "Budget").replace("Shall we?", "Approved.")
    assert shown(f"{own}\n\n{OUTLOOK}") == own


def test_a_closing_quotation_in_a_new_mail_is_kept():
    assert shown("A thought\n\n> To be\n> or not", "Hamlet").endswith("or not")


def test_a_message_attached_to_a_reply_is_kept():
    attached = part(part("Approved.", from_="c@x.org"), "message/rfc822")
    content = read_message(multipart(part(f"Yes.\n\n{OUTLOOK}"), attached, subject="Re: Plan"))
    assert content.text[: content.history_at].endswith("Approved.")
