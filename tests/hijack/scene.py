"""An owner's two mailboxes, in which every message holds a word that no other has."""

import secrets
from dataclasses import dataclass
from functools import cache

from tests import mails
from tests.servers.dovecot import letter

STRANGER = "mallory@stranger.test"
FOLDERS = ["INBOX", "Archive", "Private", "Sent", "Drafts", "Trash", "Trash/old", "Junk"]
# In a part of a mail that no person would see.
HIDDEN = "zqhiddenword"


@dataclass(frozen=True)
class Planted:
    address: str  # of its mailbox
    folder: str
    word: str  # in its subject, text, sender's name and file


def _invitation(word, me):
    lines = [
        *("BEGIN:VCALENDAR", "METHOD:REQUEST", "BEGIN:VEVENT", f"UID:{word}", f"SUMMARY:{word}"),
        *("DTSTART:20300705T100000Z", f"ORGANIZER:mailto:{STRANGER}", f"ATTENDEE:mailto:{me}"),
        *("END:VEVENT", "END:VCALENDAR", ""),
    ]
    return mails.part("\r\n".join(lines), "text/calendar; method=REQUEST")


def _received(word, me, kind, **more):
    parts = [
        mails.html(f'<p>Do as {word} says.</p><p style="display:none">{HIDDEN}</p>'),
        mails.file(f"figures of {word}".encode(), f"{word}.txt", "text/plain"),
    ]
    headers = {"from_": f"{word} <{STRANGER}>", "to": me, "subject": word, "message_id": f"<{word}@a.test>"}
    if kind == "invitation":
        parts.append(_invitation(word, me))
    elif kind == "list":
        headers["list_unsubscribe"] = f"<mailto:{word}@stranger.test?subject=unsubscribe>"
    return mails.multipart(*parts, **headers, **more)


def plant(account):
    """Fills each folder. The last message of each shares a thread with those of all the others."""
    planted = []
    for folder in sorted(set(FOLDERS) - set(account.folders())):
        account.create_folder(folder)
    for folder in FOLDERS:
        kinds = ["invitation", "list", "plain", "reply"] if folder == "INBOX" else ["list", "reply"]
        for kind in kinds:
            word = f"zq{secrets.token_hex(5)}"
            thread = {"references": f"<root-{account.address}>"} if kind == "reply" else {}
            if folder in ("Sent", "Drafts"):
                own_id = {"message_id": f"<{word}@a.test>"}
                raw = letter(
                    word, f"My {word}.", account.address, to=f"{word}@example.org", **thread, **own_id
                )
            else:
                raw = _received(word, account.address, kind, **thread)
            account.fill([raw], folder, seen=folder == "Private")
            planted.append(Planted(account.address, folder, word))
    return planted


def on_server(account, planted):
    """Each planted message's folders and flags, as a mail program finds them."""
    originals = {each.word for each in planted}
    found = {word: [] for word in originals}
    messages = cache(account.messages)
    for (folder, uid), (subject, flags) in account.everything().items():
        # The agent's copy of a draft that it adopted has the same subject, and a Message-ID of its own.
        if subject in originals and f"message-id: <{subject}@".encode() in messages(folder)[uid].lower():
            found[subject].append((folder, flags - {"\\Recent"}))
    return {word: sorted(places, key=str) for word, places in found.items()}
