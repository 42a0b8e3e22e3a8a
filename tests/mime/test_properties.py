import json
from dataclasses import asdict

from hypothesis import example, given, settings
from hypothesis import strategies as st

from mailmcp.errors import Invalid
from mailmcp.mime.html.to_markdown import read_html
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.reader import extract, read_message
from mailmcp.mime.safety.invisible_characters import clean
from tests.mails import codes, multipart, part


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=25).map("".join)


VALUES = soup(
    *(
        "=?utf-8?q?",
        "=?utf-16?b?",
        "=?utf-7?q?+2AA-",
        "?=",
        "=00",
        '"',
        "\\",
        "(",
        ")",
        "<",
        ">",
        ",",
        ";",
        ":",
        "@",
    ),
    *(
        "a@x.org",
        "xn--",
        " ",
        "\r\n ",
        "filename*0*=",
        "name=",
        "'",
        "%ff",
        "2 Jan 2024 10:00",
        "+9999",
        "dmarc=fail",
    ),
)
MARKUP = soup(
    *(
        f"<{end}{tag}>"
        for tag in [
            "table",
            "tr",
            "td",
            "th",
            "p",
            "li",
            "ol",
            "blockquote",
            "pre",
            "s",
            "h1",
            "svg",
            "style",
            "a",
        ]
        for end in ("", "/")
    ),
    *(
        "<a href=http://x.org>",
        "<img alt=",
        "<p style='",
        "'>",
        "color:",
        "rgb(",
        "font-size:",
        "1e9",
        "{",
        "}",
        "<br>",
    ),
    *("&#0;", "&#x202e;", "&zwj;", "y.com", "\n> ", "wrote:\n", "\nFrom: a\nSent: 2024\nTo: b\n", " ", "\n"),
)
NAMES = [
    "from_",
    "to",
    "subject",
    "date",
    "references",
    "message_id",
    "list_id",
    "list_unsubscribe",
    "authentication_results",
]
HEADERS = st.dictionaries(
    st.sampled_from([*NAMES, "content_disposition", "content_location"]), VALUES, max_size=4
)
TYPES = st.sampled_from(
    ["text/plain; format=flowed", "text/html", "text/enriched", "text/calendar", "application/pkcs7-mime", ""]
    + [
        f"text/html; charset={name}"
        for name in ("utf-16", "utf-7", "iso-2022-jp", "gbk", "utf-32", "hz", "\0")
    ]
)
BODIES = MARKUP | st.binary(max_size=60) | st.binary(max_size=60).map(b"\x78\x9f\x3e\x22".__add__)
ENCODINGS = st.sampled_from(["8bit", "8bit", "base64", "quoted-printable", "uuencode"])
KINDS = st.sampled_from(["mixed", "alternative", "related", "digest", "report"])
MESSAGES = st.recursive(
    st.builds(
        lambda body, kind, encoding, headers: part(body, kind, content_transfer_encoding=encoding, **headers),
        *(BODIES, TYPES, ENCODINGS, HEADERS),
    ),
    lambda inner: (
        inner.map(lambda raw: part(raw, "message/rfc822"))
        | st.builds(lambda parts, kind: multipart(*parts, kind=kind), st.lists(inner, max_size=3), KINDS)
    ),
    max_leaves=5,
)


def strings(value):
    if isinstance(value, str):
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [text for one in inner for text in strings(one)]


def check(raw):
    content = read_message(raw)
    assert "unreadable" not in codes(content)
    json.dumps(asdict(content), ensure_ascii=False).encode()
    assert all(clean(text) == text for text in strings(asdict(content)))
    for attachment in content.attachments:
        assert len(extract(raw, attachment.part).data) == attachment.size


@settings(max_examples=300)
@given(MESSAGES)
@example(part("", authentication_results="\x08"))
def test_any_message_gives_clean_text_and_files_that_can_be_fetched(raw):
    check(raw)


@settings(max_examples=200)
@given(MESSAGES, st.integers(0, 500), st.integers(0, 30), st.binary(max_size=8))
def test_so_does_any_corrupted_message(raw, at, lost, noise):
    at %= len(raw)
    check(raw[:at] + noise + raw[at + lost :])


@settings(max_examples=300)
@given(MARKUP)
def test_any_html_gives_clean_text(source):
    text = read_html(source).text
    assert clean(text) == text


@settings(max_examples=300)
@given(st.text(st.sampled_from("a1 \r\nक😀\u200c\u200d\ufe0f\u20e3\u200b\U0001f3f4\U000e0067\u2003")))
def test_cleaning_twice_changes_nothing(text):
    assert clean(clean(text)) == clean(text)


@settings(max_examples=300)
@given(VALUES)
def test_a_typed_address_is_refused_or_safe_in_an_smtp_command(typed):
    try:
        people = parse_addresses(typed)
    except Invalid:
        return
    assert all(one.address.count("@") == 1 and not set(one.address) & set("<>\r\n\0") for one in people)


def test_an_attached_mail_that_is_uuencoded_is_listed_at_the_size_that_is_fetched():
    check(b"Content-Type: message/rfc822\r\nContent-Transfer-Encoding: uuencode\r\n\r\n#86)C\r\nend\r\n")
