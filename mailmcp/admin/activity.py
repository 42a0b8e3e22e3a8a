"""The audit log as the owner reads it. The mail that an entry concerns is looked up, since it holds none."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace

from mailmcp.admin import changes, mail_history, sentences
from mailmcp.admin.owner import Owner
from mailmcp.mail.changes.history import Names
from mailmcp.store.accounts import people
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.history.audit import Entry, Filter
from mailmcp.store.mirror import subjects
from mailmcp.store.mirror.subjects import Subject
from mailmcp.store.outbox import drafts

MOST_ENTRIES = 2000  # read for one page
# An agent's reads are one line, until it does something else or rests for this long.
RUN_GAP_SECONDS = 900
SAMPLE = 3
MOST_SOUGHT = 5000  # messages that a search by sender or subject follows


@dataclass
class Line:
    """One sentence: a single entry, or a run of reads."""

    entries: list[Entry]  # newest first
    who: str = ""
    did: str = ""
    change: changes.Summary | None = None
    rule: str = ""  # its handle, while it can be shown
    draft: str = ""  # its handle, while it is stored
    draft_subject: str = ""
    draft_to: list[str] = field(default_factory=list)
    mail: list[Subject] = field(default_factory=list)  # the first few that it concerns
    more_mail: int = 0

    @property
    def newest(self) -> Entry:
        return self.entries[0]

    @property
    def is_reading(self) -> bool:
        return _is_read(self.newest)


@dataclass(frozen=True)
class Page:
    lines: list[Line]
    before: float | None  # pass it to get the next page
    is_cut: bool = False  # more mail fits the search than was followed


async def newest(
    owner: Owner,
    limit: int,
    *,
    agent: str = "",
    kind: str = "",
    failed: bool = False,
    before: float | None = None,
    mail: str = "",
) -> Page:
    """Return the latest lines of the log.

    `agent` is a grant's id or "owner", and `kind` is one of `sentences.KINDS`.

    `mail` has words of a sender or subject. Only what was done to such mail is then listed.
    """

    def read(tx: Tx) -> Page:
        names = owner.agent_names(tx)
        sought = subjects.search(tx, owner.view(tx).mailbox_ids, mail, MOST_SOUGHT) if mail else None
        wanted = Filter(
            naming=None if sought is None else mail_history.names(tx, [owner.id], sought),
            agent=agent,
            actions=sentences.actions_of(kind),
            failed=failed,
            until=before,
            # A lone owner is also shown the entries about the whole installation.
            person_ids=[owner.id] if people.count(tx) > 1 else [],
        )
        page = grouped(audit.newest(tx, MOST_ENTRIES + 1, wanted), limit)
        _describe(tx, owner, page.lines, names, wanted.naming)
        return replace(page, is_cut=len(sought or ()) == MOST_SOUGHT)

    page = await owner.db.read(read)
    named = [line.newest.target for line in page.lines if line.newest.target.startswith("chg_")]
    summaries = await changes.summaries(owner, named) if named else {}
    for line in page.lines:
        if summary := summaries.get(line.newest.target):
            line.change, line.did = summary, summary.summary if line.newest.outcome == "ok" else line.did
    return page


async def mail_read(owner: Owner, who: str, first: float, last: float) -> list[Subject]:
    """The mail that an agent, by the name it had then, read between two times. The latest comes first."""

    def read(tx: Tx) -> list[Subject]:
        wanted = Filter(
            actions=sentences.actions_of("read"),
            since=first,
            until=last + audit.SAME_CALL_SECONDS,
            person_ids=[owner.id],
        )
        entries = [
            each for each in audit.newest(tx, 2 * MOST_ENTRIES, wanted) if each.who == who and _is_read(each)
        ]
        return _mail(_handles(entries), subjects.of(tx, owner.view(tx).mailbox_ids, _handles(entries)))

    return await owner.db.read(read)


async def agents(owner: Owner) -> dict[str, str]:
    """The name of every agent by its grant's id, revoked ones too."""
    return await owner.db.read(owner.agent_names)


def _is_read(entry: Entry) -> bool:
    return entry.outcome == "ok" and sentences.phrase(entry.action).kind == "read"


def grouped(entries: list[Entry], limit: int) -> Page:
    """Group entries, newest first, into at most `limit` lines. A run of reads becomes one line."""
    lines: list[Line] = []
    latest: dict[tuple[str, str], Line] = {}
    for index, entry in enumerate(entries):
        line = latest.get((entry.who, entry.grant_id))
        joins = line is not None and _continues(line.entries[-1], entry)
        # A page ends between two times, so that the next one neither repeats nor skips an entry.
        is_full = index == MOST_ENTRIES or (len(lines) >= limit and not joins)
        if is_full and (entry.at < entries[index - 1].at or index == MOST_ENTRIES):
            return Page(lines, entries[index - 1].at)
        if line is None or not joins:
            lines.append(line := Line([entry]))
            latest[entry.who, entry.grant_id] = line
        elif not audit.is_same_call(line.entries[-1], entry):
            line.entries.append(entry)
    return Page(lines, None)


def _continues(later: Entry, entry: Entry) -> bool:
    if _is_read(later) and _is_read(entry):
        return later.at - entry.at < RUN_GAP_SECONDS
    return (later.action, later.target, later.outcome) == (entry.action, entry.target, entry.outcome) and (
        later.at - entry.at < RUN_GAP_SECONDS and (bool(entry.grant_id) or later.mailbox == entry.mailbox)
    )


def _handles(entries: list[Entry], sought: Set[str] | None = None) -> dict[str, str]:
    """The mail that the entries concern, and how. Mail that was only listed counts if it is `sought`."""
    found: dict[str, str] = {}
    for entry in entries:
        for handle, how in (entry.shown or {entry.target: "read"}).items():
            counts = how != "listed" if sought is None else handle in sought
            if counts and handle.startswith(("msg_", "att_")) and found.get(handle, "listed") == "listed":
                found[handle] = how
    return found


def _mail(handles: Iterable[str], known: dict[str, Subject]) -> list[Subject]:
    gone = "(no longer in the mailbox)"
    return list(dict.fromkeys(known.get(handle) or Subject(handle, "", gone, 0) for handle in handles))


def _seen(shown: dict[str, str]) -> str:
    """Describe a run of reads, counting only the mail that the owner searched for."""
    counts = Counter(shown.values()).items()
    return " and ".join(mail_history.showing(how, f"{n:,} message{'s' * (n != 1)}") for how, n in counts)


def _describe(
    tx: Tx, owner: Owner, lines: list[Line], names: dict[str, str], sought: Set[str] | None
) -> None:
    called = Names(tx, owner.view(tx))
    mailbox_ids = called.view.mailbox_ids
    known = subjects.of(
        tx, mailbox_ids, _handles([entry for line in lines for entry in line.entries], sought)
    )
    for line in lines:
        shown = _handles(line.entries, sought)
        entry, mail = line.newest, _mail(shown, known)
        line.who = sentences.subject(entry, names)
        line.mail, line.more_mail = mail[:SAMPLE], len(mail[SAMPLE:])
        if line.is_reading:
            line.did = _seen(shown) if sought and shown else sentences.reading(line.entries, len(mail))
            continue
        times = sum(each.times for each in line.entries)
        line.did = sentences.predicate(entry) + (
            f" ({times:,} times)" if times > 1 and not entry.target.startswith("dft_") else ""
        )
        if entry.target.startswith("rul_") and (rule := called.of_rule(entry.target)) != "a rule":
            line.rule, line.did = entry.target, line.did.replace("a rule", rule)
        # The target of a refused call is what the agent typed, which may be another person's handle.
        draft = drafts.get(tx, entry.target) if entry.target.startswith("dft_") else None
        if draft and draft.mailbox_id in mailbox_ids:
            line.draft, line.draft_subject = draft.handle, draft.content.subject
            line.draft_to = [
                each.address for each in (*draft.content.to, *draft.content.cc, *draft.content.bcc)
            ]
