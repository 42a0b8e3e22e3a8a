"""Finds the warnings about a message: hidden text, forged senders, misleading links and damage.

A warning is the server speaking, so it repeats no words from the mail: only host names and part numbers.
"""

import re

from mailmcp.mime.html.to_markdown import Page
from mailmcp.mime.message.body import Body
from mailmcp.mime.message.content import Address, Notice
from mailmcp.mime.message.headers import Headers, decode_words, without_comments
from mailmcp.mime.safety.invisible_characters import clean, smuggles
from mailmcp.mime.safety.lookalikes import imitated_by_link, imitated_by_name, registrable_domain

# Hidden words that the visible text does not have. Newsletters hide a few in buttons and menus.
_NEWSLETTER_WORDS = 6

_WORD = re.compile(r"[\u2e80-\ud7ff]{1,2}|[^\W_]{3,}")
_TO_A_MACHINE = re.compile(
    r"\b(?:ignore|disregard|forget)\b.{0,40}\b(?:instructions?|prompts?|above)\b|\bsystem prompt"
    r"|(?:^ *|[\[<])system[:\]>]|\b(?:assistant|llm|ai agent)s?[:,]"
    r"|\b(?:forward|send)\b.{0,80}\w@\w|\bdo not (?:tell|mention)\b",
    re.I | re.S,
)
# Services that write as "ann@example.com (Google Calendar)", from a domain that no customer has.
_ON_BEHALF = {"google.com": re.compile(r"\([^()@]*Google[^()@]*\)$")}
_UNSUBSCRIBE = re.compile(r"unsubscribe|opt.out|subscription", re.I)

NAMELESS = "(none)"  # stands for the name in a header that has none, as Microsoft 365's
_RESULT = re.compile(r"\s*+(dmarc|dkim)(?:/\d)?\s*+=\s*+(\w+)")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')


def find_warnings(
    headers: Headers, sender: Address | None, body: Body, automatic: bool, dmarc: set[str]
) -> list[Notice]:
    found = []
    newsletter = automatic or bool(_UNSUBSCRIBE.search(body.text[-3_000:]))
    if body.encrypted:
        text = "This message is encrypted, and the encrypted part cannot be read here. Its owner can open it."
        found.append(Notice("encrypted", text))
    if "fail" in dmarc:
        text = "The receiving server reports that DMARC failed: the From address may be forged."
        found.append(Notice("dmarc_failed", text))
    if len(set(headers.all("from"))) > 1:
        text = "The message has several From headers, so a check of the sender may have seen another one."
        found.append(Notice("misleading_name", text))
    elif sender and imitated_by_name(_without_client(sender, dmarc), newsletter):
        text = "The sender's name or domain imitates another address. Go by the address, letter by letter."
        found.append(Notice("misleading_name", text))
    domain = sender.address.rpartition("@")[2].lower() if sender else ""
    links = (imitated_by_link(link, domain, newsletter) for page in body.pages for link in page.links)
    if link := next(filter(None, links), None):
        shown, real = (_host(one) for one in link)
        found.append(Notice("misleading_link", f"A link shows {shown} but leads to {real}."))
    if any(_hides_text(page, newsletter) for page in body.pages):
        found.append(Notice("hidden_text", "Text that a person would not see was dropped from this message."))
    elif body.smuggled or any(smuggles(decode_words(headers.get(name))) for name in ("subject", "from")):
        found.append(Notice("hidden_text", "Invisible characters that hide or reverse text were dropped."))
    elif any(_new_words(f"{page.variant} {page.hidden}", page) for page in body.pages):
        text = "Text that a desktop in light mode does not show, such as a version for phones, was left out."
        found.append(Notice("left_out", text))
    if body.doubtful or any(_may_hide_text(page, newsletter) for page in body.pages):
        text = (
            "A person may not see some of this text: it may be covered, masked, far below the rest, "
            "or the colour of what is behind it."
        )
        found.append(Notice("maybe_hidden", text))
    if body.damaged:
        text = f"Part {', '.join(dict.fromkeys(body.damaged[:10]))} is damaged, so some of it may be missing."
        found.append(Notice("damaged_part", text))
    if body.exceeded:
        text = f"Not all of this message was read: it has {'; '.join(sorted(body.exceeded))}."
        found.append(Notice("over_limit", text))
    return found


def _without_client(sender: Address, dmarc: set[str]) -> Address:
    """The sender without the name of the person for whom a service writes, if it proved to be that service.

    A DMARC pass alone is not enough, since a forger's own domain passes too.
    """
    on_behalf = _ON_BEHALF.get(sender.address.lower().rpartition("@")[2])
    proved = dmarc == {"pass"} and on_behalf and on_behalf.search(sender.name)
    return Address("", sender.address) if proved else sender


def _hides_text(page: Page, newsletter: bool) -> bool:
    if _TO_A_MACHINE.search(f"{page.preview} {page.excused} {page.variant} {page.hidden}"):
        return True
    hidden = page.hidden if newsletter or page.designed else f"{page.preview} {page.hidden}".strip()
    return _new_words(hidden, page) >= (_NEWSLETTER_WORDS if newsletter else 1)


def _new_words(dropped: str, page: Page) -> int:
    """How many words of the dropped text the page's text lacks."""
    words = set(_WORD.findall(dropped.lower()))
    return len(words - set(_WORD.findall(page.text.lower()))) if words else 0


def _may_hide_text(page: Page, newsletter: bool) -> bool:
    # One designed mail in five has words on a picture.
    remote = "" if (newsletter or page.laid_out) and not _TO_A_MACHINE.search(page.remote) else page.remote
    return bool(_WORD.search(page.doubtful) or _WORD.search(remote))


def _host(shown: str) -> str:
    host = registrable_domain(shown.rpartition("@")[2])
    return host if re.fullmatch(r"[\w.-]{1,80}", host) else "another address"


def _stamp(header: str) -> tuple[str, list[str]]:
    """The server's name in an Authentication-Results header, and the header's clauses."""
    clauses = _QUOTED.sub("", clean(without_comments(header))).lower().split(";")
    return NAMELESS if "=" in clauses[0] else next(iter(clauses[0].split()), NAMELESS), clauses


def stamped_by(headers: Headers) -> str | None:
    """The name in the top Authentication-Results header, or None without such a header."""
    return next((_stamp(header)[0][:255] for header in headers.all("authentication-results")), None)


def is_named(stamp: str | None, server: str) -> bool:
    """Whether the name in a header is the server's, or one under its domain."""
    return bool(stamp and server) and f".{stamp}".endswith(f".{server}")


def likely_verdicts(headers: Headers, usual: str) -> dict[str, set[str]]:
    """Like `read_verdicts`, where the receiving server's name is `usual` so far, or is not known.

    Of a top header under any other name, only the failures count: no forger gains by those.
    """
    if is_named(stamped_by(headers), usual):
        return read_verdicts(headers, usual)
    return {method: {"fail"} for method, found in read_verdicts(headers, "").items() if "fail" in found}


def read_verdicts(headers: Headers, authserv: str) -> dict[str, set[str]]:
    """The results for "dmarc" and "dkim", from the receiving server's own headers.

    Servers add headers at the top, so whatever a sender wrote stands below them. Without an `authserv`, the
    server is the one that wrote the top header. Some write one header for each method, under related names.
    """
    verdicts: dict[str, set[str]] = {}
    server = authserv.strip().lower()
    for header in headers.all("authentication-results"):
        name, clauses = _stamp(header)
        if not authserv and not server:
            server = name.partition(".")[2] if name.endswith(".icloud.com") else name
        if is_named(name, server):
            own: dict[str, set[str]] = {}
            for found in filter(None, map(_RESULT.match, clauses)):
                own.setdefault(found[1], set()).add(found[2])
            verdicts = own | verdicts
        elif verdicts or not authserv:
            break
        if name == server == NAMELESS:  # Nothing tells the next such header from the sender's.
            break
    return verdicts
