"""Rewords a mailbox's errors for the pages, which have a field or a button where the CLI has a flag."""

import re

_PHRASES = [
    (r" ?The owner must run `[^`]* --sign-in` on the server\.", ""),
    (r" Change it with `mailmcp mailbox set`\.", ""),
    (r" ?(For sending through Graph|If it blocks device codes)[^.]*--browser[^.]*\.", ""),
    (r"--smtp graph sends", "you can send"),
    (r"give them: --imap \S+ --smtp \S+\.", "give them under Servers."),
    (r"--smtp none", "“Do not send”"),
    (r"Give --ca-file one", "Paste one"),
    (r"with --ca-file|as --ca-file", "under Servers, as “Certificate to trust”"),
    (r" ?\(or use --oauth google\)", ""),
    (r"Sign in with --oauth, or use", "Use"),
    (r"--user gives the user", "that goes under “Login”"),
    (r"as --user", "under Servers, as “Login”"),
    (r"--tenant", "“Tenant”"),
    (r"--delay", "The delay"),
    (r"--name", "name"),
]


def for_page(text: str) -> str:
    for pattern, replacement in _PHRASES:
        text = re.sub(pattern, replacement, text)
    return text
