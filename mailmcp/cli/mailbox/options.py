"""The flags that `mailbox add` and `mailbox set` share. None means that a flag was not given."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mailmcp.admin.mailboxes.choices import HIGHEST, LARGEST_CA_FILE, Choices, is_none
from mailmcp.errors import Invalid

# A lower-case word goes on from the n, as in CORP\nancy, unless it is an address that starts a line.
_LINE_BREAK = re.compile(r"\\n(?![a-zß-ÿ])|\\n(?=[\w.+-]+@|www\.|https?:|tel[.:])")


class Provider(StrEnum):
    google = "google"
    microsoft = "microsoft"


class Send(StrEnum):
    off = "off"
    approve = "approve"
    auto = "auto"


@dataclass(frozen=True)
class Options:
    name: Annotated[str | None, Option(help="A short name for the mailbox, such as work.")] = None
    display_name: Annotated[str | None, Option(help="Your name, as recipients see it in From.")] = None

    imap: Annotated[str | None, Option(metavar="URL", help="imaps://HOST, or imap://HOST for STARTTLS.")] = (
        None
    )
    smtp: Annotated[str | None, Option(metavar="URL", help="smtps://HOST, smtp://HOST, graph, or none.")] = (
        None
    )
    user: Annotated[str | None, Option(help="The login, if it is not the address.")] = None
    password_stdin: Annotated[bool, Option("--password-stdin", help="Read a line as the password.")] = False
    smtp_user: Annotated[str | None, Option(help="SMTP's own login, or none.")] = None
    smtp_password_stdin: Annotated[
        bool, Option("--smtp-password-stdin", help="Read the next line as SMTP's own password.")
    ] = False
    ca_file: Annotated[Path | None, Option(metavar="FILE", help="A certificate to trust, or none.")] = None
    plain_text: Annotated[bool | None, Option(help="No STARTTLS, for servers on this machine.")] = None

    oauth: Annotated[Provider | None, Option(case_sensitive=False, help="Sign in with OAuth.")] = None
    client_id: Annotated[str | None, Option(help="The id of your own OAuth client.")] = None
    client_secret: Annotated[str | None, Option(help="Its secret, which Google requires.")] = None
    tenant: Annotated[str | None, Option(help="Microsoft's tenant, for a single-tenant client.")] = None
    oauth_url: Annotated[str | None, Option(metavar="URL", help="Another sign-in service, or none.")] = None
    graph_url: Annotated[str | None, Option(metavar="URL", help="Another Microsoft Graph, or none.")] = None
    browser: Annotated[
        bool | None, Option("--browser/--device-code", help="How to sign in at Microsoft.")
    ] = None

    identity: Annotated[
        list[str] | None, Option(metavar="'NAME <ADDRESS>'", help="Add or rename an address to send from.")
    ] = None
    signature: Annotated[
        str | None, Option(help="For each --identity given, else for the mailbox's own address.")
    ] = None
    remove_identity: Annotated[list[str] | None, Option(metavar="ADDRESS", help="Forget an alias.")] = None

    read_only: Annotated[bool | None, Option(help="Change nothing at the provider, and send nothing.")] = None
    send: Annotated[
        Send | None, Option(case_sensitive=False, help="With approve, the default, you approve each mail.")
    ] = None
    trust: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Needs no approval: ADDRESS, *@DOMAIN, or none.")
    ] = None
    allow: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Refuse all other recipients. none lifts the limit.")
    ] = None
    mails_per_hour: Annotated[
        int | None,
        Option(metavar="N", min=1, max=HIGHEST["mails_per_hour"], help="The most in any hour. 60 at first."),
    ] = None
    recipients_per_mail: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=HIGHEST["recipients_per_mail"],
            help="To, Cc and Bcc together. 50 at first.",
        ),
    ] = None
    delay: Annotated[
        str | None, Option(metavar="TIME", help="Time in which a send can be cancelled: 2min, or none.")
    ] = None
    trash_per_day: Annotated[
        int | None,
        Option(metavar="N", min=0, max=10**9, help="Mail that goes to trash or junk unasked. 50 at first."),
    ] = None
    files_sent: Annotated[bool | None, Option(help="The provider puts sent mail in Sent itself.")] = None

    exclude_folder: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="Also leave this out of the mirror: a name or a role."),
    ] = None
    include_folder: Annotated[
        list[str] | None, Option(metavar="FOLDER", help="Mirror a folder again that was left out.")
    ] = None
    since: Annotated[
        str | None, Option(metavar="DATE", help="How far back to mirror: 2024-01-31, 2y, or all.")
    ] = None
    index_attachments: Annotated[
        bool | None, Option(help="Download attachments and make their text searchable. On at first.")
    ] = None
    authserv: Annotated[
        str | None, Option(metavar="NAME", help="The receiving server's name in Authentication-Results.")
    ] = None

    def choices(self) -> Choices:
        same = {each.name: getattr(self, each.name) for each in fields(Choices) if each.name in vars(self)}
        same["signature"] = self.signature and _LINE_BREAK.sub("\n", self.signature)
        ca_pem = None if self.ca_file is None else _read_ca_file(self.ca_file)
        return Choices(**same, use_password=self.password_stdin, ca_pem=ca_pem)


def _read_ca_file(path: Path) -> str:
    if is_none(str(path)):
        return ""
    try:
        with path.expanduser().open(encoding="ascii", errors="replace") as file:
            # An empty file is a mistake, and must not read as "none".
            return file.read(LARGEST_CA_FILE + 1) or "\n"
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}. Check the path given to --ca-file.") from None


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Options` as flags, in place of the command's `options` parameter."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = Options(**{field.name: given.pop(field.name) for field in fields(Options)})
        command(options=options, **given)

    address, _, *others = inspect.signature(command).parameters.values()
    flags = inspect.signature(Options).parameters.values()
    run.__dict__["__signature__"] = inspect.Signature([address, *flags, *others])
    return run
