"""Fuzzes IMAP framing and the readers of responses. Not part of the test run; it needs `pip install atheris`.

python -m tests.fuzz.imap -max_total_time=120 -timeout=5 -max_len=300 [CORPUS_FOLDER]
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["mailmcp", "imapclient"]):
    from mailmcp.errors import Unavailable
    from mailmcp.remote.imap import folders, responses, structure
    from mailmcp.remote.imap.framing import Framer

TEXT = b'("text" "plain" NIL NIL NIL "7bit" 9 1 NIL ("inline" NIL))'
# A byte above 127 stands for one of these, so that random input is mostly syntax.
WORDS = [
    *(
        b"\r\n",
        b")\r\n",
        b"{0}\r\n",
        b"{3}\r\nabc",
        b"{3}\r\n",
        b" NIL",
        b'""',
        b"\xff",
        b"\xc2\xb2",
        b"9" * 19,
    ),
    *(b"* 1 FETCH (UID 7", b" FLAGS (", b"\\Seen", b" RFC822.SIZE ", b" EMAILID ", b" BODY[", b"]<0> "),
    *(b' INTERNALDATE "17-Jul-1996 02:44:25 -0700"', b" X-GM-MSGID ", b" X-GM-THRID ", b" X-GM-LABELS ("),
    *(
        b" BODYSTRUCTURE ",
        TEXT,
        b' "mixed" ("boundary" "b"))',
        b'("message" "rfc822" NIL NIL NIL NIL 9000 () ',
    ),
    *(b'* LIST (\\Sent) "/" ', b"* STATUS ", b" (MESSAGES ", b"* SEARCH ", b"* CAPABILITY ", b"* 3 EXISTS"),
    *(b"* OK [UIDVALIDITY ", b"A1 NO ", b"+ ", b"INBOX", b"&2D3-", b"&AAA-", b"&BD8-", b"&-"),
]
# The first byte chooses what surrounds the rest, which takes the fuzzer past the start of a response.
FRAMES = [
    b"%b",
    b"* 1 FETCH (UID 7 %b)",
    b"* 1 FETCH (UID 7 BODYSTRUCTURE (%b))",
    b"* 1 FETCH (UID 7 BODYSTRUCTURE (" + TEXT + b' "mixed" (%b)))',
    b'* 1 FETCH (UID 7 BODYSTRUCTURE ("text" "plain" NIL NIL NIL "7bit" %b))',
    b'* 1 FETCH (UID 7 INTERNALDATE "17-Jul-%b")',
    b'* LIST () "/" %b',
]


def frame(stream, step):
    framer = Framer()
    with suppress(Unavailable):
        return [each for at in range(0, len(stream), step) for each in framer.feed(stream[at : at + step])]
    return None


def storable(text):
    assert b"\0" not in text.encode()


def read(data):
    middle = b"".join(bytes([byte]) if byte < 128 else WORDS[byte % len(WORDS)] for byte in data[1:])
    stream = FRAMES[sum(data[:1]) % len(FRAMES)] % middle + b"\r\n"
    found = frame(stream, len(stream))
    assert found == frame(stream, len(data) % 16 + 1), "packet boundaries changed the responses"
    found = found or []
    assert sum(each.size for each in found) <= len(stream)
    for each in found:
        assert len(each.lines) == len(each.literals) + 1
        storable(folders.decode_name(folders.status_name(each)))
        assert all(0 <= number < 2**63 for number in vars(responses.status(each)).values())
    assert all(0 <= number < 2**63 for number in vars(responses.selected(found)).values())
    assert all(0 < uid < 2**63 for uid in responses.searched(found))
    responses.capabilities(found)
    for folder in folders.listed(found):
        storable(folder.name)
    for message in responses.fetched(found).values():
        for text in (message.identity, message.thread, *(message.flags or ()), *(message.labels or ())):
            storable(text)
        with suppress(*responses.UNREADABLE):
            plan = structure.outline(message.structure)
            assert plan.kept >= 0 and all(size >= 0 for size in plan.omitted.values())


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
