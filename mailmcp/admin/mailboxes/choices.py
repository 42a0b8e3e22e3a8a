"""Turns what the owner typed, as flags or in a form, into a checked configuration."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

from mailmcp.errors import Invalid
from mailmcp.mime.message.addresses import parse_addresses
from mailmcp.mime.message.content import Address
from mailmcp.mime.safety.shared_domains import covers_the_public
from mailmcp.remote import graph, imap
from mailmcp.remote.providers import presets
from mailmcp.remote.servers import Protocol, Server, verifying_context
from mailmcp.settings import is_private_channel, split_list
from mailmcp.store.accounts.config import Identity, MailboxConfig, OAuthClient
from mailmcp.store.mirror.folders import ROLE_WORDS, SEPARATORS, is_excluded
from mailmcp.when.dates import duration, moment
from mailmcp.worker.sync.folder_list import VIEWS

SEND_POLICIES = ("off", "approve", "auto")  # from strict to loose
LONGEST_LINE = 300
LONGEST_SIGNATURE = 10_000
LONGEST_DELAY = 7 * 86400
LONGEST_PASSWORD = 4096
HIGHEST = {"mails_per_hour": 10**6, "recipients_per_mail": 1000}
LARGEST_CA_FILE = 1_000_000
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]++-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Choices:
    """Settings as they were typed. None leaves one as it is, and the word "none" clears it."""

    from_page: bool = False  # its servers must then be at public addresses

    name: str | None = None
    display_name: str | None = None
    imap: str | None = None
    smtp: str | None = None
    user: str | None = None
    smtp_user: str | None = None
    ca_pem: str | None = None
    plain_text: bool | None = None

    use_password: bool = False  # in place of OAuth
    oauth: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    tenant: str | None = None
    oauth_url: str | None = None
    graph_url: str | None = None
    browser: bool | None = None

    identity: list[str] | None = None
    signature: str | None = None
    signature_digest: str = ""  # of the stored HTML form of `signature`
    remove_identity: list[str] | None = None
    aliases: list[Address] | None = None  # the whole list, as written on a page

    read_only: bool | None = None
    send: str | None = None
    trust: list[str] | None = None
    allow: list[str] | None = None
    mails_per_hour: int | None = None
    recipients_per_mail: int | None = None
    delay: str | None = None
    trash_per_day: int | None = None
    files_sent: bool | None = None

    exclude_folder: list[str] | None = None
    include_folder: list[str] | None = None
    excluded: list[str] | None = None  # the whole list, as ticked on a page
    since: str | None = None
    index_attachments: bool | None = None
    authserv: str | None = None


def apply(old: MailboxConfig, choices: Choices, zone: tzinfo) -> MailboxConfig:
    """Return `old` with the choices made. Folders to leave out are checked later, by `folder_names`."""
    readers: dict[str, tuple[Any, Any]] = {
        "name": (choices.name, _line),
        "user": (choices.user, lambda typed: _line(typed) or old.identities[0].address),
        "smtp_user": (choices.smtp_user, _line),
        "authserv": (choices.authserv, _line),
        "ca_pem": (choices.ca_pem, _certificates),
        "plain_text": (choices.plain_text, bool),
        "browser_sign_in": (choices.browser, bool),
        "read_only": (choices.read_only, bool),
        "index_attachments": (choices.index_attachments, bool),
        "files_sent": (choices.files_sent, bool),
        "trust": (choices.trust, _trusted),
        "allow": (choices.allow, _patterns),
        "mails_per_hour": (choices.mails_per_hour, int),
        "recipients_per_mail": (choices.recipients_per_mail, int),
        "trash_per_day": (choices.trash_per_day, int),
        "delay_seconds": (choices.delay, _delay),
        "since": (choices.since, lambda typed: _since(typed, zone)),
    }
    chosen = {field: read(typed) for field, (typed, read) in readers.items() if typed is not None}
    chosen["exclude_folders"] = _excluded(old.exclude_folders, choices)
    new = old.model_copy(update=chosen | {"oauth": _oauth(old.oauth, choices)})
    new = new.model_copy(update=_servers(new, choices))
    return new.model_copy(
        update={"identities": _identities(old.identities, choices), "send": _send(old, new, choices)}
    )


def one_address(typed: str) -> Address:
    found = parse_addresses(typed)
    if len(found) != 1:
        raise Invalid("Give one address, as in ann@example.com or 'Ann Lee <ann@example.com>'.")
    return found[0]


def checked_password(typed: str) -> str:
    if len(typed) > LONGEST_PASSWORD or re.search("[\x00-\x1f\x7f\ud800-\udfff]", typed):
        raise Invalid(f"A password is one line of UTF-8 text, of at most {LONGEST_PASSWORD} characters.")
    return typed


def excludable(folders: Collection[imap.ListedFolder]) -> list[str]:
    """Return the names of the server's folders that can be left out."""
    real = [folder for folder in folders if folder.role not in VIEWS]
    # A folder that holds only folders is not listed.
    parents = [f.name.rpartition(f.separator)[0] for f in real if f.separator and f.separator in f.name]
    return list(dict.fromkeys([*(folder.name for folder in real), *parents]))


def folder_names(
    typed: list[str], folders: Collection[imap.ListedFolder], kept: Collection[str] = ()
) -> list[str]:
    """Return the server's exact names. A misspelt one is refused: it would leave private mail mirrored.

    Those that are `kept` from before stay, whether or not the server has them now.
    """
    real, there = [folder for folder in folders if folder.role not in VIEWS], excludable(folders)
    names = []
    for name in typed:
        loose = _loosely(name)
        matches = (
            [each for each in {*there, *kept} if each == name]
            or [folder.name for folder in real if folder.role == ROLE_WORDS.get(loose)]
            or [each for each in there if _loosely(each) == loose]
        )
        if not matches:
            raise Invalid(
                f"The server has no folder called {name!r} to leave out.",
                owner="It may have been renamed or deleted. Untick it.",
                shell=f"Give one flag for each folder, among: {', '.join(there)}.",
            )
        names += matches
    return list(dict.fromkeys(names))


def _excluded(old: list[str], choices: Choices) -> list[str]:
    """Return the excluded folders. The list only grows, unless one is included or `none` is given."""
    if choices.excluded is not None:
        return list(dict.fromkeys([*(name for name in old if name in choices.excluded), *choices.excluded]))
    more = choices.exclude_folder or []
    kept = [] if any(map(is_none, more)) else list(old)
    included = choices.include_folder or []
    for typed in included:
        fits = [name for name in old if name == typed] or [n for n in old if _loosely(n) == _loosely(typed)]
        kept = [name for name in kept if name not in fits]
    for typed in included:
        loose = _loosely(typed)
        if parents := [name for name in kept if any(is_excluded(typed, each, [name]) for each in SEPARATORS)]:
            raise Invalid(f"{typed} is inside {parents[0]}, which is left out with all that it holds.")
        if loose not in map(_loosely, old):
            raise Invalid(
                f"{typed!r} is not among the folders left out: {', '.join(old) or 'there are none'}."
            )
        if loose in map(_loosely, more):
            raise Invalid(f"{typed} cannot be both included and left out.")
    return list(dict.fromkeys([*kept, *(name for name in more if not is_none(name))]))


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().rstrip("/").casefold()


def is_none(typed: str) -> bool:
    return typed.strip().lower() in ("", "none")


def _servers(config: MailboxConfig, choices: Choices) -> dict[str, Any]:
    def parsed(url: str, protocol: Protocol) -> Server:
        return Server.parse(url, protocol, plain=config.plain_text)

    incoming = parsed(config.imap if choices.imap is None else choices.imap, "imap")
    smtp = config.smtp if choices.smtp is None else choices.smtp
    outgoing = None if is_none(smtp) or _is_graph(smtp) else parsed(smtp, "smtp")
    chosen: dict[str, Any] = {
        "imap": incoming.url("imap"),
        "smtp": outgoing.url("smtp") if outgoing else "",
        "graph": _graph(config, choices),
    }
    if not (outgoing or chosen["graph"]):
        chosen["max_mail_bytes"] = 0
    if outgoing and chosen["smtp"] != config.smtp and choices.files_sent is None:
        # Mail sent through another provider's relay does not reach this one's Sent folder.
        preset = presets.for_server(incoming)
        chosen["files_sent"] = bool(preset and preset.files_sent and outgoing.host in preset.hosts)
    given = [(incoming, choices.imap), (outgoing, choices.smtp)]
    typed = {server.host for server, url in given if server and url is not None}
    public_hosts = set(config.public_hosts)
    chosen["public_hosts"] = sorted(public_hosts | typed if choices.from_page else public_hosts - typed)
    return chosen


def _is_graph(typed: str | None) -> bool:
    return (typed or "").strip().lower() == "graph"


def _graph(config: MailboxConfig, choices: Choices) -> str:
    """Return the address of Graph, if mail is to go through it."""
    client = config.oauth if config.oauth and config.oauth.provider == "microsoft" else None
    url = _line(choices.graph_url or "").rstrip("/")
    if not (url or _is_graph(choices.smtp)):
        return config.graph if client and choices.smtp is None and choices.graph_url is None else ""
    if not client:
        raise Invalid(
            "Sending through Graph needs Microsoft's sign-in.",
            owner="Sign in with Microsoft.",
            shell="Add --oauth microsoft.",
        )
    if not (url := url or config.graph) and client.base_url:
        raise Invalid("Another sign-in service has its own Graph. Give its address as --graph-url.")
    with suppress(ValueError):
        if not url or (is_private_channel(url) and " " not in url):
            return url or graph.URL
    raise Invalid("Tokens travel only over HTTPS. Give --graph-url an https:// address.")


def _send(old: MailboxConfig, new: MailboxConfig, choices: Choices) -> str:
    if choices.send not in (None, *SEND_POLICIES):
        raise Invalid(f"The send policy is one of {', '.join(SEND_POLICIES)}.")
    if not new.can_send:
        if choices.send in (None, "off"):
            return "off"
        why, flag = ("is read-only", "--no-read-only") if new.read_only else ("has no SMTP server", "--smtp")
        raise Invalid(
            f"Sending cannot work while the mailbox {why}.", owner="Change that first.", shell=f"Add {flag}."
        )
    return str(choices.send or (old.send if old.can_send else "approve"))


def _identities(old: list[Identity], choices: Choices) -> list[Identity]:
    own = old[0].address.lower()
    known = {identity.address.lower(): identity for identity in old}
    if choices.aliases is not None:
        named = {each.address.lower(): each for each in choices.aliases if each.address.lower() != own}
        known = {own: known[own]} | {
            key: known.get(key, Identity(address=each.address)).model_copy(update={"name": each.name})
            for key, each in named.items()
        }
    if choices.display_name is not None:
        known[own] = known[own].model_copy(update={"name": _line(choices.display_name)})
    given = [address for typed in choices.identity or () for address in parse_addresses(typed)]
    for address in given:
        identity = known.get(address.address.lower()) or Identity(address=address.address)
        known[address.address.lower()] = identity.model_copy(update={"name": address.name or identity.name})
    if choices.signature is not None:
        signed = {
            "signature": checked_signature(choices.signature),
            "signature_digest": choices.signature_digest,
        }
        for key in [address.address.lower() for address in given] or [own]:
            known[key] = known[key].model_copy(update=signed)
    for typed in choices.remove_identity or ():
        key = one_address(typed).address.lower()
        if key == own or not known.pop(key, None):
            raise Invalid(
                f"{key} is not an alias of this mailbox.", shell="`mailmcp mailbox show` lists them."
            )
    return list(known.values())


def checked_signature(typed: str) -> str:
    text = "\n".join(typed.removeprefix("\ufeff").splitlines()).strip()
    text = re.sub(r"\A-- ?\n+", "", text)  # A signature file often starts with the line that each mail gets.
    if len(text) > LONGEST_SIGNATURE or re.search("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", text):
        raise Invalid(
            f"A signature is text of at most {LONGEST_SIGNATURE:,} characters, with no control codes."
        )
    return "" if is_none(text) else text


def _oauth(old: OAuthClient | None, choices: Choices) -> OAuthClient | None:
    if choices.oauth and choices.use_password:
        raise Invalid("--oauth signs in without a password. Leave out --oauth or --password-stdin.")
    client = None if choices.use_password else old
    if choices.oauth and (not old or old.provider != choices.oauth):
        if choices.oauth not in ("google", "microsoft"):
            raise Invalid("OAuth is offered for google and microsoft.")
        client = OAuthClient.model_validate({"provider": choices.oauth, "client_id": ""})
    given = {"client_id": choices.client_id, "tenant": choices.tenant, "base_url": choices.oauth_url}
    chosen = {field: _line(typed) for field, typed in given.items() if typed is not None}
    if client is None:
        if chosen or choices.client_secret:
            raise Invalid("An OAuth client needs its provider. Add --oauth google or --oauth microsoft.")
        return None
    if not re.fullmatch(r"[\w.-]+", chosen.get("tenant", client.tenant)):
        raise Invalid(
            "The tenant is a directory id, a domain such as example.com, or common.",
            owner="Correct “Tenant”.",
            shell="Correct --tenant.",
        )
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


def _trusted(typed: list[str]) -> list[str]:
    patterns = _patterns(typed)
    if public := next(filter(covers_the_public, patterns), None):
        domain = public.removeprefix("*@")
        raise Invalid(
            f"Anybody can get an address at {domain}, so {public} would let mail go unasked to strangers. "
            f"Name each person, as in ann@{domain}."
        )
    return patterns


def _delay(typed: str) -> int:
    if is_none(typed) or typed.strip().lower() in ("0", "off"):
        return 0
    if (seconds := round(duration(typed).total_seconds())) > LONGEST_DELAY:
        raise Invalid("The delay is at most 7 days. An agent can schedule a single mail further ahead.")
    return seconds


def _since(typed: str, zone: tzinfo) -> int:
    if is_none(typed) or typed.strip().lower() == "all":
        return 0
    if (start := moment(typed, zone)) > datetime.now(UTC):
        raise Invalid(
            "The first day to mirror is in the future, so nothing would be mirrored. Give a past date, or 2y."
        )
    return max(int(start.timestamp()), 0)


def _certificates(text: str) -> str:
    """Return only the certificates in PEM text, which may hold a private key too."""
    if text == "":
        return ""
    if len(text) > LARGEST_CA_FILE or not (found := CERTIFICATE.findall(text)):
        raise Invalid(
            "That is not a certificate in PEM format, of at most 1 MB.",
            owner="Paste one.",
            shell="Give --ca-file one.",
        )
    pem = "\n".join(found) + "\n"
    verifying_context(pem)
    return pem


def _line(typed: str) -> str:
    if is_none(typed):
        return ""
    if len(typed) > LONGEST_LINE or re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", typed.strip()):
        raise Invalid(f"{typed[:40]!r} must be one line of at most {LONGEST_LINE} characters.")
    return typed.strip()
