"""Reads the files of a database that is in use."""

import subprocess


def bytes_of(*files):
    """Read in another process. Closing a file here would drop SQLite's locks on it, and a command that then
    took itself for the only user would cut the shared memory short."""
    return subprocess.run(
        ["cat", *files], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True
    ).stdout
