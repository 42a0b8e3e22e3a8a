"""The owner's mail program in a fault run, which remembers what it did."""

import imaplib
import itertools

from tests.servers.dovecot import letter

# Agents move mail to these.
FOLDERS = ("INBOX", "Archive", "Junk", "Trash")
# Only the owner files mail in these, and a message in each once at most.
OWN_FOLDERS = ("Filed 1", "Filed 2", "Filed 3")
RULED = "bulletin"  # the word for which each mailbox has an agent's rule
NEWEST = 10  # of a folder: the mail that agents are busy with too


class Owner:
    """Three messages in four are traced: `alone` says how each would be, had no agent ever acted.

    That can be told only if the owner keeps to folders and flags that agents do not use, since IMAP does not
    say who did what. To the fourth message the owner does anything.
    """

    def __init__(self):
        self.received = set()  # subjects of the mail that the owner has not deleted
        self.alone = {}  # subject -> (folder, flags)
        self._serial = itertools.count(1)

    def set_up(self, account, count):
        for folder in OWN_FOLDERS:
            account.create_folder(folder)
        numbers = list(itertools.islice(self._serial, count))
        account.fill([letter(f"message {number}") for number in numbers])
        for number in numbers:
            self._note_arrival(number)

    def act(self, rng, account):
        """Does one thing, and returns its name. None if Dovecot is down, or an agent was quicker."""
        folder = rng.choice(FOLDERS + OWN_FOLDERS[:-1])
        action = rng.choices(["receive", "flag", "move", "copy", "delete"], [2, 4, 5, 1, 1])[0]
        try:
            if action == "receive":
                account.append(
                    letter(f"message {(number := next(self._serial))}", rng.choice(["Words.", RULED]))
                )
                self._note_arrival(number)
                return action
            with account.session(folder) as imap:
                return action if self._change_one(rng, imap, action) else None
        except (OSError, imaplib.IMAP4.error, AssertionError):
            return None

    def _note_arrival(self, number):
        self.received.add(f"message {number}")
        if number % 4:
            self.alone[f"message {number}"] = ("INBOX", frozenset())

    def _change_one(self, rng, imap, action):
        if not (uids := _run(imap, "SEARCH", "ALL").split()):
            return False
        uid = rng.choice(uids[-NEWEST:])
        if not isinstance(found := _run(imap, "FETCH", uid, "(BODY.PEEK[HEADER.FIELDS (SUBJECT)])"), tuple):
            return False
        subject = found[1].decode().partition(":")[2].strip()
        if subject in self.alone:
            return action in ("flag", "move") and self._change_traced(rng, imap, action, uid, subject)
        if action == "flag":
            flag = rng.choice(["\\Seen", "\\Flagged", "\\Answered", "Later"])
            _run(imap, "STORE", uid, rng.choice(["+FLAGS", "-FLAGS"]), f"({flag})")
        elif action == "delete":
            if subject.startswith("Re: "):
                return False  # Nobody can know of an answer that is erased before any sync.
            self.received.discard(subject)
            _run(imap, "STORE", uid, "+FLAGS", "(\\Deleted)")
            _run(imap, "EXPUNGE", uid)
        else:
            _run(imap, action, uid, rng.choice(FOLDERS))
        return True

    def _change_traced(self, rng, imap, action, uid, subject):
        folder, flags = self.alone[subject]
        if action == "move" and folder == OWN_FOLDERS[-1]:
            return False
        del self.alone[subject]  # for good, if the server dies before it answers
        if action == "move":
            to = OWN_FOLDERS[OWN_FOLDERS.index(folder) + 1 if folder in OWN_FOLDERS else 0]
            _run(imap, "MOVE", uid, f'"{to}"')
            done = imap.response("COPYUID")[1] != [None]
            self.alone[subject] = (to if done else folder, flags)
        else:
            # Not \Answered, since an undo leaves answered mail read.
            flag = rng.choice(["Work", "Later"])
            _run(imap, "STORE", uid, "-FLAGS" if flag in flags else "+FLAGS", f"({flag})")
            imap.noop()
            # If it has left the folder, it may have gone with the flag or without.
            if done := bool(_run(imap, "SEARCH", "UID", uid)):
                self.alone[subject] = (folder, flags ^ {flag})
        return done


def _run(imap, *command):
    status, data = imap.uid(*command)
    assert status == "OK", data
    return data[0] or b""
