"""Lists in a terminal."""

import sys

from mailmcp import handles
from mailmcp.cli.terminal import print_table


def test_a_handle_stays_whole_in_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    draft = handles.mint("dft")
    row = (draft, "awaiting_approval", "you@example.com", "olena@example.org", "Re: the lease, once more")
    print_table(("Draft", "State", "Mailbox", "To", "Subject"), [row])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 2 and draft in lines[1]
