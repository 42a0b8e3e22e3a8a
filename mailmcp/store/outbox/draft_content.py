"""What a draft says. Stored as JSON, so a new field needs a default."""

import hashlib
import json
import re
import secrets
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlsplit

from pydantic import Field

from mailmcp.mime.compose.serialize import OutgoingMail, compose, wire_address
from mailmcp.mime.message.content import Address, File
from mailmcp.store.accounts.config import Stored


class DraftFile(Stored):
    """A file of a draft. Its bytes are stored apart, under `digest`."""

    handle: str
    name: str
    type: str
    size: int
    digest: str
    source: int | None = None  # the mailbox that it was taken from


class DraftContent(Stored):
    sender: Address
    to: list[Address] = Field(default_factory=list)
    cc: list[Address] = Field(default_factory=list)
    bcc: list[Address] = Field(default_factory=list)
    subject: str = ""
    body: str = ""  # Markdown
    signature: str = ""
    quoted: str = ""
    files: list[DraftFile] = Field(default_factory=list)
    calendar: DraftFile | None = None
    in_reply_to: str = ""
    references: list[str] = Field(default_factory=list)
    source: int | None = None  # the mailbox of the message that this answers, forwards or adopts
    inherited: list[int] = Field(default_factory=list)  # the sources of our own mail that this draws on
    answers: int | None = None  # the id of the message to mark answered
    adopted: bool = False
    one_click: str = ""  # if set, no mail goes: this URL gets an RFC 8058 unsubscribe request

    @property
    def recipients(self) -> list[str]:
        """The envelope, each address once. A one-click request counts as a mail to its host's domain."""
        if self.one_click:
            return [f"*@{urlsplit(self.one_click).hostname}"]
        addresses = [wire_address(person.address) for person in (*self.to, *self.cc, *self.bcc)]
        return list({address.lower(): address for address in addresses}.values())

    @property
    def all_files(self) -> list[DraftFile]:
        return [*self.files, self.calendar] if self.calendar else self.files

    @property
    def sources(self) -> set[int]:
        """The mailboxes whose mail this discloses."""
        named = (self.source, *self.inherited, *(file.source for file in self.files))
        return {each for each in named if each is not None}

    @property
    def fingerprint(self) -> str:
        """Equal for two drafts that their recipients would take for the same mail."""
        people = sorted(address.lower() for address in self.recipients)
        files = sorted(file.digest for file in self.files)
        same = [people, self.subject, self.body.split(), files, self.one_click]
        return digest(json.dumps(same).encode())

    def new_message_id(self, mailbox_id: int) -> str:
        """It names the other sources, or forwarding the copy in Drafts or Sent would escape their rules."""
        marks = "".join(f".m{each}" for each in sorted(self.sources - {mailbox_id}))
        return f"<{secrets.token_hex(16)}{marks}@{wire_address(self.sender.address).rpartition('@')[2]}>"

    def composed(self, data: Mapping[str, bytes], message_id: str, date: datetime) -> bytes:
        """The whole mail, Bcc included. `data` holds the files by digest."""

        def whole(file: DraftFile) -> File:
            return File(file.name, file.type, data[file.digest])

        signed = self.body.rstrip().endswith(self.signature)
        closing = [] if signed else [f"-- \n{self.signature}"]
        letter = OutgoingMail(
            sender=self.sender,
            message_id=message_id,
            date=date,
            to=self.to,
            cc=self.cc,
            bcc=self.bcc,
            subject=self.subject,
            body=self.body,
            quoted="\n\n".join([*closing, self.quoted]),
            files=[whole(file) for file in self.files],
            in_reply_to=self.in_reply_to,
            references=self.references,
            calendar=whole(self.calendar) if self.calendar else None,
        )
        return compose(letter)


def sources_named(message_id: str) -> set[int]:
    """What `new_message_id` wrote. A forged one can only make the rules stricter."""
    found = re.match(r"<[0-9a-f]{32}((?:\.m[0-9]{1,9})+)@", message_id)
    return set(map(int, found[1].split(".m")[1:])) if found else set()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
