"""Files in which audit entries wait for the database, so that a killed process loses none.

A replica appends to a file that it has locked. Any process takes in the files that are not locked.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from mailmcp.store.db.database import Database
from mailmcp.store.history import audit
from mailmcp.store.history.audit import Entry

LINES_AT_ONCE = 2000


class CallFiles:
    def __init__(self, home: Path, installation_id: str) -> None:
        self._folder = home / "calls"
        # Installations on PostgreSQL may share a data folder.
        self._suffix = f".{installation_id[:8]}"
        self._open: tuple[Path, int] | None = None  # our file, and its descriptor

    def append(self, entry: Entry) -> None:
        """Hand an entry to the kernel. Raises OSError if the disk is full or cannot be written."""
        while not self._open:
            self._start_file()
        # The line break comes first, so that a line which a full disk cut short spoils no other.
        line = f"\n{entry.at} {json.dumps(entry[1:])}".encode()
        while line:
            line = line[os.write(self._open[1], line) :]

    def _start_file(self) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self._folder / f"{time.time_ns()}-{os.urandom(4).hex()}{self._suffix}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Another process may have found it in the moment before it was locked.
            if _lock(descriptor) and os.fstat(descriptor).st_nlink:
                self._open = path, descriptor
        finally:
            if not self._open:
                os.close(descriptor)
                path.unlink(missing_ok=True)

    async def take_in(self, db: Database) -> None:
        """Move the entries of dead replicas' files, and then of ours, into the database.

        Ours is last, so that it grows while the database is down, and no further files pile up.
        """
        names = []
        with contextlib.suppress(OSError):
            names = os.listdir(self._folder)
        for path in (self._folder / name for name in names if name.endswith(self._suffix)):
            if not (self._open and path == self._open[0]):
                await _take_in(db, path, path)
        if ours := self._open:
            self._open = None
            await _take_in(db, *ours)


async def _take_in(db: Database, path: Path, source: Path | int) -> None:
    """Store the entries of a file that no other process has locked, and delete it.

    `source` is our descriptor, or the path of a file that someone may have begun to take in.
    """
    with contextlib.suppress(OSError), open(source, "rb") as file:
        if _lock(file.fileno()):
            file.seek(0)
            while lines := list(islice(file, LINES_AT_ONCE)):
                await db.write(audit.add_calls, _entries(lines), again=source is path)
            path.unlink()


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _entries(lines: Iterable[bytes]) -> list[Entry]:
    """Read the whole lines. Repeats of one call share an entry: its first time, and a count."""
    times: dict[bytes, list[bytes]] = {}
    for line in lines:
        at, _, call = line.rstrip().partition(b" ")
        times.setdefault(call, []).append(at)
    entries = []
    for call, each in times.items():
        with contextlib.suppress(ValueError):
            entries.append(Entry(float(each[0]), *json.loads(call.decode()))._replace(times=len(each)))
    return entries
