"""Runs the `mailmcp` command in a process of its own, forked from one that has done the slow imports.

Those take most of a command's time. tests/upgrade and tests/installed start it afresh.
"""

import atexit
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

from mailmcp.cli import main

ROOT = Path(__file__).parent.parent

_forking = multiprocessing.get_context("forkserver")
_forking.set_forkserver_preload([__name__, "alembic.command", "mailmcp.cli.mailbox", "mailmcp.cli.outbox"])


def run_command(arguments, environment, stdin="", status=0):
    """Blocks until the command ends, and checks its exit status. It has no terminal."""
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(stdin)
        process = _forking.Process(target=_run, args=(arguments, dict(environment), streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        done = CompletedProcess(arguments, process.exitcode, streams[1].read_text(), streams[2].read_text())
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def _run(arguments, environment, streams):
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin, sys.argv = open(0), ["mailmcp", *arguments]  # noqa: SIM115
    os.chdir(ROOT)
    os.environ.clear()
    os.environ.update(environment)
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # as the end of a program does, and the end of a fork does not
