"""What the owner chose for one mailbox. Stored as JSON, so a new field needs a default."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

from mailmcp.mime.safety.shared_domains import covers_the_public


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Identity(Stored):
    address: str
    name: str = ""
    signature: str = ""
    signature_digest: str = ""  # of its HTML form in signatures.py, if it has one


class OAuthClient(Stored):
    provider: Literal["google", "microsoft"]
    client_id: str
    tenant: str = "common"
    base_url: str = ""


class MailboxConfig(Stored):
    name: str = ""
    # Addresses to send from. The first is the mailbox's own.
    identities: list[Identity]

    imap: str
    smtp: str = ""
    graph: str = ""  # the address of Microsoft Graph, to send through in place of SMTP
    public_hosts: list[str] = []  # servers given on a page, which must not lead into a private network
    user: str
    smtp_user: str = ""
    oauth: OAuthClient | None = None  # in place of a password
    browser_sign_in: bool = False  # at Microsoft, in place of a device code
    ca_pem: str = ""
    plain_text: bool = False
    read_only: bool = False  # nothing is written to the provider at all
    files_sent: bool = False  # the provider puts submitted mail in Sent itself
    seen_filing: dict[str, bool] = {}  # `files_sent` as observed, by SMTP server; see outbox/filing.py
    authserv: str = ""  # the receiving server's name in Authentication-Results

    send: Literal["off", "approve", "auto"] = "approve"
    trust: list[str] = []
    allow: list[str] = []  # if any, all other recipients are refused
    mails_per_hour: int = 60
    recipients_per_mail: int = 50
    max_mail_bytes: int = 0  # the provider's limit; 0 where it is not known
    delay_seconds: int = 0
    trash_per_day: int = 50  # how many an agent moves to trash or junk unasked

    exclude_folders: list[str] = []
    since: int = 0  # mail that arrived before this time is not mirrored
    index_attachments: bool = True

    @field_validator("trust")
    @classmethod
    def _without_the_public(cls, patterns: list[str]) -> list[str]:
        """Drop patterns that cover a public mail domain. It runs on reading too, as that list grows."""
        return [each for each in patterns if not covers_the_public(each)]

    @property
    def can_send(self) -> bool:
        """Whether it has a way to send and may use it. The owner's policy is in `send`."""
        return bool(self.smtp or self.graph) and not self.read_only


class Credentials(Stored):
    """A mailbox's passwords and tokens. They are stored only encrypted."""

    password: str = ""
    smtp_password: str = ""
    client_secret: str = ""
    refresh_token: str = ""
    access_token: str = ""
    expires_at: float = 0  # of the access token
    graph_token: str = ""  # Microsoft's access tokens serve either IMAP and SMTP, or Graph
    graph_expires_at: float = 0

    def __repr_args__(self) -> list[tuple[str, object]]:
        return []
