"""Reads the files of a database that is in use, and counts what is written to them."""

import re
import subprocess
from pathlib import Path


def bytes_written():
    """Returns how many bytes this process has written so far, to any file."""
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def bytes_of(*files):
    """Returns the bytes of the files, read in another process.

    Closing a file here would drop SQLite's locks on it. A command would then take itself for the only user,
    and truncate the shared-memory file.
    """
    return subprocess.run(
        ["cat", *files], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True
    ).stdout
