"""A download in pieces ends with the whole message, whatever a server makes of sizes and ranges."""

import random
import re

import pytest

from mailmcp.remote.imap import structure
from mailmcp.remote.imap.transfer import Transfer

SERVERS = {
    "exact": lambda data, start, length: {"": data[start : start + length]},
    "NIL past the end": lambda data, start, length: {"": piece} if (piece := data[start:][:length]) else {},
    "short pieces": lambda data, start, length: {"": data[start : start + min(length, 30)]},
    "no ranges": lambda data, start, length: {"": data},
}


@pytest.mark.parametrize(
    ("server", "stated"),
    [(name, 1) for name in SERVERS] + [("exact", 0.6), ("exact", 1.4), ("NIL past the end", 1.4)],
)
@pytest.mark.parametrize("size", [1, 99, 101, 300, 1234])
def test_pieces_add_up(server, stated, size):
    data = random.Random(size).randbytes(size)
    transfer = Transfer(structure.whole(max(1, int(size * stated))))
    for _ in range(size + 2):
        span = re.fullmatch(r"BODY\.PEEK\[\](?:<(\d+)\.(\d+)>)?", transfer.items(100))
        transfer.feed(SERVERS[server](data, int(span[1]), int(span[2])) if span[1] else {"": data})
        if transfer.done:
            break
    assert transfer.done and transfer.assemble() == data
