"""Our names for parts, against those of a real IMAP server."""

from mailmcp.mime.message import parts
from tests.corpus import corpus, needs_corpus
from tests.mails import file, html, multipart, part

INNER = multipart(part("inner"), file(b"deep", "deep.bin"), subject="Inner")
SHAPES = [
    part("alone"),
    multipart(multipart(part("plain"), html("<p>rich"), kind="alternative"), file(b"data", "a.bin")),
    multipart(part("outer"), part(INNER, "message/rfc822"), part(part("one part"), "message/rfc822")),
    part(INNER, "message/rfc822"),
    multipart(part(part("first"), kind=""), part(INNER, kind=""), kind="digest"),
    multipart(multipart(part("a"), part("b"), boundary="x"), part("c"), boundary="x"),
    multipart(multipart(part("a"), part("b"), boundary="x_inner"), part("c"), boundary="x"),
    multipart(multipart(part("a"), part("b"), boundary="x"), part("c"), boundary="x_outer"),
    multipart(multipart(part("a"), part("b"), boundary="in").replace(b"--in--", b""), part("c")),
    multipart(b"", part("after an empty part")),
]


def disagreements(account, messages):
    found = []
    for name, raw in messages:
        uid = account.append(raw)
        with account.session("INBOX") as imap:

            def fetched(section, uid=uid):
                return imap.uid("FETCH", str(uid), f"(BODY.PEEK[{section}])")[1][0][1]

            for one in parts.parse(fetched("")).root.walk():
                ours = one.raw[one.start : one.end]
                # A part without headers is all header to Dovecot, and text to us.
                has_headers = "content-type" in one.headers and not one.type.startswith("multipart/")
                if has_headers and ours.strip() and fetched(one.section).strip() != ours.strip():
                    found.append((name, one.section))
    return found


def test_parts_are_numbered_as_dovecot_numbers_them(account):
    assert disagreements(account, enumerate(SHAPES)) == []


@needs_corpus
def test_parts_of_the_corpus_are_numbered_as_dovecot_numbers_them(account):
    assert disagreements(account, [(name, raw) for name, raw, _ in corpus()]) == []
