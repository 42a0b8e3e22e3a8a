"""Each limit just under and far over. Input that took quadratic time would run into the suite's timeout."""

import tracemalloc

import pytest

from mailmcp.mime.html.css import MAX_CSS
from mailmcp.mime.html.tree import MAX_NESTING, MAX_TAGS
from mailmcp.mime.message.body import MAX_SOURCE, MAX_TEXT
from mailmcp.mime.message.parts import MAX_DEPTH, MAX_HEADER, MAX_PARTS
from mailmcp.mime.message.reader import MAX_SUBJECT, extract, read_message
from tests.mails import codes, file, html, multipart, nested, part


def padded(size):
    return b"Subject: Kept\n" + b"X-Pad: 12345678\n" * (size // 16 - 1) + b"\nEnd"


def styled(rules):
    return "<style>" + "".join(f".c{number}{{color:red}}" for number in range(rules)) + "</style>"


LIMITS = {
    "nesting": (nested, MAX_DEPTH, 1_000),
    "forwards": (lambda depth: b"Content-Type: message/rfc822\n\n" * depth + part("End"), MAX_DEPTH, 1_000),
    "parts": (lambda count: multipart(*[part("")] * (count - 2), part("End")), MAX_PARTS, 100),
    "text": (lambda size: part("a" * (size - 3) + "End"), MAX_TEXT, 20),
    "source": (lambda size: html(f"<img src={'A' * (size - 13)}>End"), MAX_SOURCE, 3),
    "tags": (lambda count: html("<!---->" * count + "End"), MAX_TAGS, 7),
    "html nesting": (lambda depth: html("<div>" * depth + "<!---->" * 4_000 + "End"), MAX_NESTING, 1_000),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_message_at_a_limit_is_read_whole(name):
    make, limit, _ = LIMITS[name]
    content = read_message(make(limit))
    assert content.text.endswith("End") and not content.warnings


@pytest.mark.parametrize("name", LIMITS)
def test_a_message_far_over_a_limit_says_so(name):
    make, limit, times = LIMITS[name]
    content = read_message(b"Subject: Kept\n" + make(limit * times))
    assert (content.subject, codes(content)) == ("Kept", ["over_limit"])
    assert len(content.text) <= MAX_TEXT and len(content.attachments) <= MAX_PARTS


@pytest.mark.parametrize(("size", "warnings"), [(MAX_HEADER, []), (50 * MAX_HEADER, ["over_limit"])])
def test_oversized_headers_cost_neither_the_first_fields_nor_the_body(size, warnings):
    content = read_message(padded(size))
    assert (content.subject, content.text, codes(content)) == ("Kept", "End", warnings)


@pytest.mark.parametrize(("rules", "warnings"), [(1_000, []), (30_000, ["over_limit"])])
def test_style_sheets_too_large_to_check_are_named(rules, warnings):
    content = read_message(html(styled(rules) + "<br>" * 3_000 + "End"))
    assert (content.text, codes(content)) == ("End", warnings)


def test_text_after_more_inline_styles_than_are_read_is_not_let_through():
    content = read_message(html(f"Seen<p style='/*{'x' * MAX_CSS}*/display:none'>Secret"))
    assert (content.text, codes(content)) == ("Seen", ["over_limit"])


def test_a_subject_and_a_file_name_are_cut():
    content = read_message(multipart(file(b"x", "a" * 9_000 + ".exe"), subject="s" * 100_000))
    name = content.attachments[0].name
    assert (len(content.subject), len(name), name[-4:]) == (MAX_SUBJECT, 255, ".exe")


@pytest.mark.parametrize(
    "source",
    [
        "<p " + " ".join(f"a{number}" for number in range(400_000)) + ">End",
        "<p>" + "".join(f"<b a={number}>" for number in range(400)) + "<p>x" * 3_000 + "End",
        f"<p><b a={'x' * 1_000_000}>" + "<p>x" * 3_000 + "End",
        "<style>" + "* " * 100 + "p {color:red}</style>" + "<div>" * 300 + "<p>End",
        "<style>" + "/*(" * 300_000 + "</style>End",
        "<style>" + "a{" * 100_000 + "</style><style>" + "(" * 100_000 + "{}</style>End",
        f"<p style='width:{'9' * 9_000}px;color:{'a(' * 50_000}'>End",
        "<a" * 500_000 + ">End",
    ],
    ids=["attributes", "unclosed", "long unclosed", "backtracking", "comments", "rules", "values", "names"],
)
def test_html_that_makes_parsers_explode_is_read(source):
    assert read_message(html(source)).text.endswith("End")


@pytest.mark.parametrize("unit", ["(", '"\\', "<", "=?a?q?", " a", ";", "a=b c", "[", "a@b "])
def test_pathological_headers_are_read(unit):
    for name in ("From", "Subject", "References", "Authentication-Results", "Content-Disposition"):
        raw = f"{name}: {unit * (100_000 // len(unit))}\n\nEnd".encode()
        assert read_message(raw).text == "End"


def test_a_bounce_with_a_pathological_type_is_read():
    raw = part("End", 'text/plain; a="' + ";" * 250_000, from_="mailer-daemon@x.org")
    assert read_message(raw).text == "End"


@pytest.mark.parametrize("unit", ["> x\n", " ", "From: a\n", "wrote:\n", "begin 644 A\n", "-", "[", "\u200d"])
def test_pathological_replies_are_read(unit):
    content = read_message(part(f"Start\n{unit * (500_000 // len(unit))}\n> a\n> b", subject="Re: x"))
    assert content.text.startswith("Start") and not content.warnings


def test_extracting_a_large_file_takes_little_more_memory_than_the_file():
    data = bytes(range(250)) * 100_000
    raw = multipart(part("Text"), file(data, "large.bin"))
    tracemalloc.start()
    try:
        extracted = extract(raw, "2")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert extracted.data == data
    assert peak < 1.3 * len(data)
