import pytest

from mailmcp.mime.message.folding import Original, shown_length
from mailmcp.mime.message.quoting import split_quoted
from mailmcp.mime.message.reader import read_message
from tests.mails import html, part

ASKED = "Shall we order the blue chairs?\nNow is the time, as they cost 40.00 until Friday.\n\nBob"
QUOTE = "\n".join(f"> {line}".strip() for line in ASKED.split("\n"))
WROTE = "On Tue, 2 Jan 2024 at 10:00, Bob Ray <b@x.org> wrote:"
HEADERS = "From: Bob Ray <b@x.org>\nSent: Tuesday, January 2, 2024 10:00 AM\nTo: Ann\nSubject: Plan"
FOOTER = "______\nUsers mailing list\nhttps://x.org/listinfo/users"


def original(body=ASKED, make=part, from_="Bob Ray <b@x.org>"):
    date = "Tue, 2 Jan 2024 10:00:00 +0000"
    return Original(read_message(make(body, subject="Plan", from_=from_, to="Ann <a@x.org>", date=date)))


def shown(body, *originals, make=part):
    text = read_message(make(body)).text
    return text[: shown_length(text, originals or [original()])]


@pytest.mark.parametrize(
    "history",
    [
        QUOTE,
        f"{WROTE}\n{QUOTE}",
        f"{WROTE}\n> Shall we order the blue\n> chairs? Now is the time, as\nthey cost\n> 40.00",
        f"{WROTE}\n> Shall we order the *blue* chairs?",
        f"On Tue, 2 Jan 2024 at 10:00, Bob Ray <\nb@x.org>\nwrote:\n\n{QUOTE}",
        f"> {WROTE}\n>\n{QUOTE}",
        f"Bob Ray wrote:\n{QUOTE}",
        f"Am 02.01.24 um 11:00 schrieb Bob Ray:\n{QUOTE}",
        f"вт, 2 січ. 2024 р. о 10:00 Bob Ray <b@x.org> пише:\n{QUOTE}",
        f"2024年1月2日(火) 10:00 Bob Ray <b@x.org>:\n{QUOTE}",
        f"Ar 2 Ion 2024, am 10:00, ysgrifennodd Ray, Bob:\n{QUOTE}",
        f"{WROTE}\n\n{ASKED}",
        f"{HEADERS}\n\n{ASKED}",
        f"{HEADERS}\n\n{QUOTE}",
        f"-----Original Message-----\n{HEADERS}\n\n{ASKED}",
        f"________\nFra: Ray, Bob\nSendt: 2. januar 2024 10:00\nTil: Ann\nEmne: SV: Plan\n\n{ASKED}",
        f"________\n*Kimden:* Sales\n*Tarih:* 2 Ocak 2024\n*Konu:* Plan\n\n{ASKED}",
        f"Subject: Plan\nDate: Tue, 2 Jan 2024\nFrom: Bob [mailto:b@x.org]\nTo: Ann\n<a@x.org>\n\n{ASKED}",
    ],
)
def test_a_closing_quote_of_an_earlier_message_is_folded_with_its_introduction(history):
    assert shown(f"Yes.\n\n{history}") == "Yes."
    assert (
        shown(f"Yes.\n\n{history}", original("Something else entirely.")).split() == f"Yes. {history}".split()
    )


@pytest.mark.parametrize(
    "own",
    [
        "From: Leeds\nTo: York\nDate: 4 March\n\nPay by Friday",
        "From: Leeds\nTo: York\nDate: 4 March 2024 10:00",
        "Note: pay by Friday",
        "PS: do not pay b@x.org",
        "Bob Ray, do not order these:",
        "Send the money back to b@x.org instead:",
        "Come on 4 March 2024 at 10:00",
        "Bob Ray signs on 5 March 2024 at 10:00",
        "Moved to 2 Feb 2024",
        "Contact: Bob Ray\nPrice: 500",
        "Carol agrees.\n\nFrom: Carol <c@x.org>\nSent: 1 January 2024\nSubject: Budget\n\nApproved.",
    ],
)
@pytest.mark.parametrize("history", [QUOTE, f"Bob Ray wrote:\n{QUOTE}", f"{HEADERS}\n\n{ASKED}"])
def test_the_authors_lines_directly_above_the_history_are_kept(own, history):
    assert shown(f"Yes.\n{own}\n{history}") == f"Yes.\n{own}"


@pytest.mark.parametrize(
    "body",
    [
        f"{WROTE}\n{QUOTE}",
        f"Hi,\n\n{WROTE}\n{QUOTE}\n\nYes.",
        f"Hi,\n\n{WROTE}\n{QUOTE}\n> No",
        f"Hi,\n\n{WROTE}\n{QUOTE}\n> 👍",
        f"Hi,\n\n{WROTE}\n{QUOTE}\n> <https://x.org/new>",
        f"Hi,\n\n{WROTE}\n{QUOTE}\n\n--\nAnn, on a new number: 555 0100",
        "Hi,\n\n> Shall we order the blue chairs?\n\nNow is the time, as they cost 40.00 until Friday.",
        f"Hi,\n\n{WROTE}\n> Shall we order the blue chairs?\nNow is the time",
        "As you said:\nNow is the time, as they cost 40.00 until Friday.",
        "Se her.\n\nFra: Jens <j@x.dk>\nSendt: 2. januar 2024 10:00\nTil: Ann\nEmne: Faktura\n\nBetal nu.",
        f"Thanks.\n\n{HEADERS}\n\n{ASKED}\n[AL] Yes, on Monday.",
    ],
)
def test_a_mail_that_ends_in_new_text_or_is_all_quote_is_shown_whole(body):
    assert shown(body) == body


@pytest.mark.parametrize("own", ["Cancel it. ", "No! ", "No thanks", "Please do not "])
def test_words_on_the_line_of_the_attribution_are_kept(own):
    assert shown(f"Hi,\n{own}{WROTE}\n{QUOTE}") == f"Hi,\n{own}{WROTE}"


@pytest.mark.parametrize("typed", ["Do not pay!", "Note: do not pay"])
def test_a_line_typed_into_the_block_of_headers_is_kept(typed):
    lines = HEADERS.split("\n")
    for at in range(len(lines) + 1):
        assert typed in shown("\n".join(["Hi,", *lines[:at], typed, *lines[at:], "", ASKED]))


@pytest.mark.parametrize("changed", ["-40.00", "4.000", "400", "~~40.00~~", "40.00 (no!)", ""])
def test_a_line_that_was_changed_inside_the_quote_is_shown(changed):
    assert f"they cost {changed} until" in shown(f"See.\n\n{WROTE}\n{QUOTE.replace('40.00', changed)}")


def test_html_is_folded_but_not_what_was_typed_into_it():
    def reply(inside):
        return shown(f"<div>Yes.</div><div>{WROTE}</div><blockquote>{inside}</blockquote>", make=html)

    first, rest = ASKED.split("\n", 1)
    assert reply(f"<p>{first}<p>{rest}") == "Yes."
    assert reply(f"<p>{first}<p style=color:red>No, cancel the order<p>{rest}").endswith("cancel the order")
    clause = "<p>Here is the clause you asked for.<blockquote>Rent is due monthly.<br>No pets.</blockquote>"
    assert shown(clause, make=html).endswith("No pets.")


def test_a_plain_quote_of_html_is_folded():
    sent = original(
        "<h1>Order</h1><ul><li>See <a href='https://x.org/a?utm_source=m'>the list</a><img alt=Logo src=a>"
        "</ul><table><tr><th>Item<th>Price<tr><td>Chair<td>40</table>",
        html,
    )
    quote = "> Order\n>\n>    - See the list\n>    <https://x.org/a?utm_source=m>\n> Item Price\n> Chair 40"
    assert shown(f"Yes.\n\n{WROTE}\n{quote}", sent) == "Yes."


def test_a_footer_that_the_earlier_message_has_too_is_folded_with_the_quote():
    assert shown(f"Yes.\n\n{WROTE}\n{QUOTE}\n\n{FOOTER}", original(f"{ASKED}\n\n{FOOTER}")) == "Yes."


def test_an_answer_inside_unmarked_history_is_shown_and_the_mail_below_it_is_folded():
    later = original(f"Which colour?\nAnd how many?\n\n{HEADERS}\n\n{ASKED}", from_="Cy <c@x.org>")
    own = "See below.\n\nFrom: Cy <c@x.org>\nSubject: Plan\n\nWhich colour?\nBlue.\nAnd how many?"
    assert shown(f"{own}\n\n{HEADERS}\n\n{ASKED}", later, original()) == own


@pytest.mark.parametrize("typed", ["No, cancel the order", "ZZ: no", "Plan", "Нет", "+7", "✗"])
@pytest.mark.parametrize(("introduction", "quote"), [(WROTE, QUOTE), (HEADERS, f"\n{ASKED}")])
def test_a_line_typed_anywhere_below_the_introduction_is_never_folded(introduction, quote, typed):
    lines = quote.split("\n")
    for at in range(len(lines) + 1):
        for line in (typed, f"> {typed}"):
            assert line in shown("\n".join(["Hello", introduction, *lines[:at], line, *lines[at:]])).split(
                "\n"
            )


@pytest.mark.parametrize(
    "unit", ["> x\n", "From: a\n", "Bob wrote:\n", "-", "[image: ", "](", "<http://", "\n>"]
)
def test_pathological_replies_take_linear_time(unit):
    body = unit * (200_000 // len(unit))
    assert shown(f"Start\n{body}\n{QUOTE}", original(f"{body}x\n{ASKED}")).startswith("Start")
    assert split_quoted(f"Start\n{body}")[0].startswith("Start")


@pytest.mark.parametrize(
    ("text", "own"),
    [
        (f"Yes.\n\n{WROTE}\n> When?\nMonday.\n> Where?", "Yes.\n\nMonday."),
        ("Yes.\n\nOn 2 Jan 2024, Bob <\nb@x.org> wrote:\n\n> When?", "Yes."),
        (f"Yes.\n-----Original Message-----\n{HEADERS}\n\nWhen?", "Yes."),
        (
            "Ticket\nFrom: Leeds\nTo: York\nDate: 4 March 2024",
            "Ticket\nFrom: Leeds\nTo: York\nDate: 4 March 2024",
        ),
    ],
)
def test_the_senders_own_words_are_guessed_from_the_shape(text, own):
    found, quoted = split_quoted(text)
    assert found == own and sorted(f"{found} {quoted}".split()) == sorted(text.split())
