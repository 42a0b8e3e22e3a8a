"""The login that a mailbox's worker shows to the provider."""

from typing import Literal

from mailmcp.remote.servers import Login, Server
from mailmcp.store.config import Credentials, MailboxConfig
from mailmcp.worker.shift import Shift

Protocol = Literal["imap", "smtp"]


def server_of(config: MailboxConfig, protocol: Protocol) -> Server:
    url = config.imap if protocol == "imap" else config.smtp
    return Server.parse(url, ca_pem=config.ca_pem, plain=config.plain_text)


async def login_for(shift: Shift, protocol: Protocol) -> Login:
    config = shift.mailbox.config
    secret = Credentials.model_validate_json(shift.site.vault.unseal(shift.mailbox.sealed))
    if protocol == "smtp":
        return Login(config.smtp_user or config.user, secret.smtp_password or secret.password)
    return Login(config.user, secret.password)
