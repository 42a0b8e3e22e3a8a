"""Inboxes of any size in Dovecot's mdbox format, which opens at once. A Maildir of a million takes 7 s."""

import imaplib
import os
import socket
from itertools import count

from tests.bench.mail import Inbox, date_of, expect
from tests.servers.dovecot import Dovecot

APPENDED_AT_ONCE = 2000


def dovecot_over(folder):
    """A Dovecot that keeps its mail in `folder`, where a later run finds it again."""
    location = f"mail_location = mdbox:{folder.resolve()}/%n"
    dovecot = Dovecot(settings=f"{location}\nmdbox_rotate_size = 64M\ndefault_vsz_limit = 4G")
    folder.mkdir(parents=True, exist_ok=True)
    os.chown(folder, dovecot.owner.pw_uid, dovecot.owner.pw_gid)
    return dovecot


class LargeInbox(Inbox):
    """Appends only the messages that an earlier run has not."""

    def __init__(self, dovecot, ham, size):
        self.ham, self.size = ham, size
        self.account = dovecot.account(f"inbox{size}@example.com")
        with self.account.session() as imap:
            present = int(imap.select("INBOX", readonly=True)[1][0])
        expect(present <= size, f"the inbox of {size:,} already has {present:,} messages")
        with (
            socket.create_connection(("127.0.0.1", dovecot.port)) as connection,
            connection.makefile("rb") as replies,
        ):
            tags = (b"t%d " % number for number in count())

            def command(line):
                tag = next(tags)
                connection.sendall(tag + line + b"\r\n")
                reply = next(each for each in replies if each.startswith(tag))
                expect(reply.startswith(tag + b"OK"), reply)

            command(f'LOGIN {self.account.address} "{self.account.password}"'.encode())
            for first in range(present, size, APPENDED_AT_ONCE):
                numbers = range(first, min(first + APPENDED_AT_ONCE, size))
                command(b"APPEND INBOX" + b"".join(map(self._literal, numbers)))

    def _literal(self, number):
        """One message of a MULTIAPPEND (RFC 3502), which imaplib cannot send."""
        raw, arrived = self.ham.copy(number), imaplib.Time2Internaldate(date_of(number))
        return b" %b {%d+}\r\n%b" % (arrived.encode(), len(raw), raw)
