"""From flags as the owner typed them to a checked configuration."""

import re
import unicodedata
from collections.abc import Collection
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

from mailmcp.cli.mailbox.options import Options
from mailmcp.errors import Invalid
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.content import Address
from mailmcp.query.dates import duration, moment
from mailmcp.remote import imap
from mailmcp.remote.providers import presets
from mailmcp.remote.servers import Protocol, Server, verifying_context
from mailmcp.settings import split_list
from mailmcp.store.accounts.config import Identity, MailboxConfig, OAuthClient
from mailmcp.store.mirror.folders import ROLE_WORDS
from mailmcp.worker.imap.folder_list import VIEWS

LONGEST_LINE = 300
LONGEST_SIGNATURE = 10_000
LONGEST_DELAY = 7 * 86400
LARGEST_CA_FILE = 1_000_000
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]++-----END CERTIFICATE-----")


def apply(old: MailboxConfig, options: Options, zone: tzinfo) -> MailboxConfig:
    """Folders to leave out are not checked here, since that takes the server's list."""
    readers: dict[str, tuple[Any, Any]] = {
        "name": (options.name, _line),
        "user": (options.user, lambda typed: _line(typed) or old.identities[0].address),
        "smtp_user": (options.smtp_user, _line),
        "authserv": (options.authserv, _line),
        "ca_pem": (options.ca_file, _certificates),
        "plain_text": (options.plain_text, bool),
        "read_only": (options.read_only, bool),
        "files_sent": (options.files_sent, bool),
        "trust": (options.trust, _patterns),
        "allow": (options.allow, _patterns),
        "mails_per_hour": (options.mails_per_hour, int),
        "recipients_per_mail": (options.recipients_per_mail, int),
        "trash_per_day": (options.trash_per_day, int),
        "exclude_folders": (options.exclude_folder, lambda names: [n for n in names if not is_none(n)]),
        "delay_seconds": (options.delay, _delay),
        "since": (options.since, lambda typed: _since(typed, zone)),
    }
    chosen = {field: read(typed) for field, (typed, read) in readers.items() if typed is not None}
    new = old.model_copy(update=chosen)
    new = new.model_copy(update=_servers(new, options))
    return new.model_copy(
        update={
            "identities": _identities(old.identities, options),
            "oauth": _oauth(old.oauth, options),
            "send": _send(old, new, options),
        }
    )


def one_address(typed: str) -> Address:
    found = parse_addresses(typed)
    if len(found) != 1:
        raise Invalid("Give one address, as in ann@example.com or 'Ann Lee <ann@example.com>'.")
    return found[0]


def names_folders(options: Options) -> bool:
    return not all(map(is_none, options.exclude_folder or ()))


def folder_names(typed: list[str], folders: Collection[imap.ListedFolder]) -> list[str]:
    """The server's exact names. A misspelt one would leave private mail in the mirror, so it is refused."""
    real = [folder for folder in folders if folder.role not in VIEWS]
    # A folder that holds only folders is not listed.
    parents = [f.name.rpartition(f.separator)[0] for f in real if f.separator and f.separator in f.name]
    there = list(dict.fromkeys([*(folder.name for folder in real), *parents]))
    names = []
    for name in typed:
        loose = _loosely(name)
        matches = (
            [each for each in there if each == name]
            or [folder.name for folder in real if folder.role == ROLE_WORDS.get(loose)]
            or [each for each in there if _loosely(each) == loose]
        )
        if not matches:
            raise Invalid(
                f"The server has no folder called {name!r} to leave out. "
                f"Give one flag for each folder, among: {', '.join(there)}."
            )
        names += matches
    return list(dict.fromkeys(names))


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().rstrip("/").casefold()


def is_none(typed: str) -> bool:
    return typed.strip().lower() in ("", "none")


def _servers(config: MailboxConfig, options: Options) -> dict[str, Any]:
    def parsed(url: str, protocol: Protocol) -> Server:
        return Server.parse(url, protocol, plain=config.plain_text)

    incoming = parsed(config.imap if options.imap is None else options.imap, "imap")
    smtp = config.smtp if options.smtp is None else options.smtp
    if is_none(smtp):
        return {"imap": incoming.url("imap"), "smtp": "", "max_mail_bytes": 0}
    outgoing = parsed(smtp, "smtp")
    chosen: dict[str, Any] = {"imap": incoming.url("imap"), "smtp": outgoing.url("smtp")}
    if chosen["smtp"] != config.smtp and options.files_sent is None:
        # Mail sent through another provider's relay does not reach this one's Sent folder.
        preset = presets.for_server(incoming)
        chosen["files_sent"] = bool(preset and preset.files_sent and outgoing.host in preset.hosts)
    return chosen


def _send(old: MailboxConfig, new: MailboxConfig, options: Options) -> str:
    if new.read_only or not new.smtp:
        if options.send in (None, "off"):
            return "off"
        remedy = "is read-only. Add --no-read-only" if new.read_only else "has no SMTP server. Give --smtp"
        raise Invalid(f"--send {options.send} cannot work while the mailbox {remedy}.")
    could_send = old.smtp and not old.read_only
    return str(options.send or (old.send if could_send else "approve"))


def _identities(old: list[Identity], options: Options) -> list[Identity]:
    own = old[0].address.lower()
    known = {identity.address.lower(): identity for identity in old}
    given = [address for typed in options.identity or () for address in parse_addresses(typed)]
    for address in given:
        identity = known.get(address.address.lower()) or Identity(address=address.address)
        known[address.address.lower()] = identity.model_copy(update={"name": address.name or identity.name})
    if options.signature is not None:
        for key in [address.address.lower() for address in given] or [own]:
            known[key] = known[key].model_copy(update={"signature": _signature(options.signature)})
    for typed in options.remove_identity or ():
        key = one_address(typed).address.lower()
        if key == own or not known.pop(key, None):
            raise Invalid(f"{key} is not an alias of this mailbox. `mailmcp mailbox show` lists them.")
    return list(known.values())


def _signature(typed: str) -> str:
    text = "\n".join(typed.removeprefix("\ufeff").replace("\\n", "\n").splitlines()).strip()
    text = re.sub(r"\A-- ?\n+", "", text)  # A signature file often starts with the line that each mail gets.
    if len(text) > LONGEST_SIGNATURE or re.search("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", text):
        raise Invalid(
            f"A signature is text of at most {LONGEST_SIGNATURE:,} characters, with no control codes."
        )
    return "" if is_none(text) else text


def _oauth(old: OAuthClient | None, options: Options) -> OAuthClient | None:
    if options.oauth and options.password_stdin:
        raise Invalid("--oauth signs in without a password. Leave out --oauth or --password-stdin.")
    client = None if options.password_stdin else old
    if options.oauth and (not old or old.provider != options.oauth):
        client = OAuthClient(provider=options.oauth.value, client_id="")
    given = {"client_id": options.client_id, "tenant": options.tenant, "base_url": options.oauth_url}
    chosen = {field: _line(typed) for field, typed in given.items() if typed is not None}
    if client is None:
        if chosen or options.client_secret:
            raise Invalid("An OAuth client needs its provider. Add --oauth google or --oauth microsoft.")
        return None
    if not re.fullmatch(r"[\w.-]+", chosen.get("tenant", client.tenant)):
        raise Invalid("--tenant is a directory id, a domain such as example.com, or common.")
    return client.model_copy(update=chosen)


def _patterns(typed: list[str]) -> list[str]:
    items = [item for flag in typed for item in ([flag] if "<" in flag else split_list(flag))]
    patterns = []
    for item in [] if all(map(is_none, items)) else items:
        found = parse_addresses(f"*{item}" if item.startswith("@") else item) if "@" in item else []
        wild = [each for each in found if "*" in each.address.removeprefix("*@")]
        if wild or not found:
            raise Invalid(
                f"{item[:80]!r} is not a pattern. Write ann@example.com, or *@example.com for all there."
            )
        patterns += [each.address.lower() for each in found]
    return list(dict.fromkeys(patterns))


def _delay(typed: str) -> int:
    if is_none(typed) or typed.strip().lower() in ("0", "off"):
        return 0
    if (seconds := round(duration(typed).total_seconds())) > LONGEST_DELAY:
        raise Invalid("--delay is at most 7 days. An agent can schedule a single mail further ahead.")
    return seconds


def _since(typed: str, zone: tzinfo) -> int:
    if is_none(typed) or typed.strip().lower() == "all":
        return 0
    if (start := moment(typed, zone)) > datetime.now(UTC):
        raise Invalid("--since is in the future, so nothing would be mirrored. Give a past date, or 2y.")
    return max(int(start.timestamp()), 0)


def _certificates(path: Path) -> str:
    """Only the certificates are kept, since such a file may hold a private key too."""
    if is_none(str(path)):
        return ""
    try:
        with path.expanduser().open(encoding="ascii", errors="replace") as file:
            text = file.read(LARGEST_CA_FILE + 1)
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}. Check the path given to --ca-file.") from None
    if len(text) > LARGEST_CA_FILE or not (found := CERTIFICATE.findall(text)):
        raise Invalid(f"{path} is not a certificate in PEM format, of at most 1 MB. Give --ca-file one.")
    pem = "\n".join(found) + "\n"
    verifying_context(pem)
    return pem


def _line(typed: str) -> str:
    if is_none(typed):
        return ""
    if len(typed) > LONGEST_LINE or re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", typed.strip()):
        raise Invalid(f"{typed[:40]!r} must be one line of at most {LONGEST_LINE} characters.")
    return typed.strip()
