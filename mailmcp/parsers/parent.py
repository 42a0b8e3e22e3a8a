"""The fork server: it loads the file readers and forks once for each file. It reads no attachment itself.

Its standard input is a socket. A request with two pipes is answered with the id of a fork that serves them.
A request that is such an id collects that fork: until then no other process can get the id.
"""

import gc
import os
import socket
import sys
from contextlib import suppress
from functools import cache

from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.message.content import File
from mailmcp.parsers import child

ID_BYTES = 8
FORK, FORK_FOR_PDF = 0, 1
IDLE_SECONDS = 20  # after which it gives its memory back
# Reading it loads PDFium, its fonts and Pillow, which would take each fork longer than a small file does.
# They take 10 MB, so that waits for the first PDF.
_SAMPLE = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 90 30]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 35>> stream
BT /F 12 Tf 9 9 Td (A sample) Tj ET
endstream endobj
trailer <</Root 1 0 R>>"""


def main(memory: int, niceness: int) -> None:
    os.nice(niceness)
    forks: set[int] = set()
    with socket.socket(fileno=0) as replica, suppress(TimeoutError, ConnectionError):
        while True:
            replica.settimeout(None if forks else IDLE_SECONDS)
            request, pipes, _, _ = socket.recv_fds(replica, ID_BYTES, 2)
            if not request:
                return  # the replica has gone
            if pipes:
                if int.from_bytes(request) == FORK_FOR_PDF:
                    _load_pdfium()
                gc.freeze()  # or a fork's first collection would copy every page
                forks.add(id := _fork(pipes, memory))
            else:
                forks.remove(id := os.waitpid(int.from_bytes(request), 0)[0])
            replica.sendall(id.to_bytes(ID_BYTES))


@cache
def _load_pdfium() -> None:
    read_document(File("sample.pdf", "application/pdf", _SAMPLE))


def _fork(pipes: list[int], memory: int) -> int:
    if not (id := os.fork()):
        try:
            # The first pipe takes the socket's place, so a fork can reach no other file's pipes.
            for standard, pipe in enumerate(pipes):
                os.dup2(pipe, standard)
                os.close(pipe)
            child.main(memory)
        finally:
            os._exit(0)
    os.setpgid(id, id)
    for pipe in pipes:
        os.close(pipe)
    return id


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
