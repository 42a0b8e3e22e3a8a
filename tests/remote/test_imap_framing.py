"""Bytes to responses to values, with no server."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailmcp.errors import Unavailable
from mailmcp.remote.imap import folders, framing, responses
from mailmcp.remote.imap.framing import Framer

WORDS = b'* |1 |FETCH |(|)|UID 7 |FLAGS |BODY[] |{3}\r\n|\r\n|"|\\|NIL |[|]|LIST |"/" |&|-|\xff|EMAILID '
noise = st.lists(st.sampled_from(WORDS.split(b"|")), max_size=30).map(b"".join)


def frame(data):
    return Framer().feed(data)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=40), max_size=5), st.integers(1, 30))
def test_packet_boundaries_change_nothing(bodies, step):
    stream = b"".join(b"* 1 FETCH (BODY[] {%d}\r\n%b)\r\n" % (len(body), body) for body in bodies)
    framer = Framer()
    found = [each for at in range(0, len(stream), step) for each in framer.feed(stream[at : at + step])]
    assert found == frame(stream)
    assert [each.literals for each in found] == [[body] for body in bodies]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.sampled_from([b"", b"* 1 FETCH (UID 7 ", b'* LIST () "/" ']), noise)
def test_no_response_makes_a_reader_raise(start, data):
    with suppress(Unavailable):
        found = frame(start + data + b")\r\n")
        assert all(uid > 0 for uid in [*responses.fetched(found), *responses.searched(found)])
        assert responses.selected(found).messages >= 0
        assert folders.listed(found)[0].role == "inbox"


def test_braces_at_the_end_of_a_status_line_are_text():
    assert len(frame(b"A1 NO No such folder: a {5}\r\n* OK {2}\r\n* 1 EXISTS\r\n")) == 3


@pytest.mark.parametrize(
    "data",
    [
        b"* 1 FETCH (BODY[] {%d}\r\n" % (framing.MAX_RESPONSE + 1),
        b"* SEARCH" + b" 1" * (framing.MAX_LINE // 2),
        b"* 1 FETCH (" + b"{0}\r\n" * (framing.MAX_LITERALS + 2),
    ],
    ids=["literal", "line", "literals"],
)
def test_a_response_past_a_cap_is_refused(data):
    with pytest.raises(Unavailable, match="larger"):
        frame(data)


def test_fetch_items_come_in_any_order_and_among_unasked_ones():
    found = responses.fetched(
        frame(
            b"* 1 FETCH (BODY[HEADER] {2}\r\nhi UID 7)\r\n* 7 FETCH (FLAGS (\\Deleted))\r\n"
            b'* 1 FETCH (uid 7 FLAGS (\\SEEN \\Recent 2024) INTERNALDATE " 2-Jan-1970 01:00:00 +0100")\r\n'
            b"* 2 FETCH (UID 8 FLAGS " + b"(" * 5000 + b")\r\n"
        )
    )
    assert found == {
        7: responses.Fetched(7, frozenset({"\\Seen", "2024"}), 86400, sections={"HEADER": b"hi"})
    }


def test_data_is_read_as_written():
    (response,) = frame(b'* X (007 NIL "NIL" "" "a \\"(" {1}\r\n) [x BODY[HEADER.FIELDS (A B)]<0> (()))\r\n')
    atoms = (b"007", None, b"NIL", b"", b'a "(', b")", b"[x", b"BODY[HEADER.FIELDS (A B)]<0>", ((),))
    assert responses.values(response, 4) == (atoms,)


def test_folder_names_come_as_atoms_strings_or_literals():
    listing = (
        b'* LIST () "/" Entw&APw-rfe\r\n* LIST () "/" "a \\"b\\" * c"\r\n* LIST () NIL {3}\r\n007\r\n'
        b'* LIST () "/" R&D\r\n* LIST () "/" "\xc3\xa9t\xc3\xa9"\r\n'
        b'* LIST (\\NoSelect) "/" x\r\n* LIST () "/" Inbox\r\n'
    )
    names = [folder.name for folder in folders.listed(frame(listing))]
    assert names == ["INBOX", "Entwürfe", 'a "b" * c', "007", "R&D", "été"]


def test_a_marked_role_beats_a_name_and_nested_names_have_none():
    listing = (
        b'* LIST () "." Sent\r\n* LIST (\\Sent) "." Out\r\n* LIST () "." Work.Trash\r\n'
        b'* LIST () "." INBOX.&BCcENQRABD0ENQRCBDoEOA-\r\n* LIST () "." SPAM\r\n* LIST () "." Junk\r\n'
    )
    roles = {folder.role: folder.name for folder in folders.listed(frame(listing)) if folder.role}
    assert roles == {"inbox": "INBOX", "sent": "Out", "drafts": "INBOX.Чернетки", "junk": "Junk"}


def test_uids_are_sent_as_ranges():
    assert responses.uid_set([7, 1, 3, 2, 2]) == "1:3,7"
