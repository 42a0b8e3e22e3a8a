"""Makes, lists and deletes a caller's rules. An agent's rule does nothing until the owner approves it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from mailmcp.errors import Invalid, NotFound
from mailmcp.mail.caller import Caller, check_writable, needs
from mailmcp.mail.changes.actions import target_folder
from mailmcp.mail.drafts.replies import identity_for
from mailmcp.mail.results import PAGE_BYTES, Read, Result, fitting
from mailmcp.mail.rules.checking import FORWARDING, RuleChecker, check_policy
from mailmcp.mail.search import searching
from mailmcp.mime.compose.serialize import wire_address
from mailmcp.outbox import edits
from mailmcp.query.language import parser, tree
from mailmcp.remote.imap.connection import keyword
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.auth.grants import ORGANIZE
from mailmcp.store.changes.changes import Change
from mailmcp.store.changes.guards import TRUSTED_ROLES
from mailmcp.store.db.sql import Tx
from mailmcp.store.mirror import folders
from mailmcp.store.mirror.folders import Folder
from mailmcp.store.rules import rules
from mailmcp.store.rules.matching import Filter
from mailmcp.store.rules.rules import Rule, Terms
from mailmcp.worker.actions.flag import MAX_LABEL, MAX_LABELS
from mailmcp.worker.gmail import are_gmails, is_gmails_own

LONGEST_QUERY = 1000  # characters, since the owner must read it

State = Literal["awaiting_approval", "active"]


class RuleInfo(Result):
    rule: str
    state: State
    mailbox: str
    query: str
    move_to: str | None
    read: bool | None
    flagged: bool | None
    add_labels: list[str] | None
    notify: bool | None
    once: bool | None
    forward_to: list[str] | None
    approval_url: str | None = Field(description="Give this to the owner")
    problem: str | None = Field(description="Why it is not doing its work.")
    warning: str | None


class Deleted(RuleInfo):
    deleted: bool = True


class RuleList(Read):
    rules: list[RuleInfo]
    next_cursor: str | None


@needs(ORGANIZE)
async def create_rule(
    caller: Caller,
    query: str,
    mailbox: str | None = None,
    move_to: str | None = None,
    read: bool | None = None,
    flagged: bool | None = None,
    add_labels: Sequence[str] | None = None,
    notify: bool = False,
    once: bool = False,
    forward_to: Sequence[str] | None = None,
) -> RuleInfo:
    if forward_to:
        caller.require(*FORWARDING)
    own = caller.mailbox(mailbox)
    terms = await checked_terms(
        caller, own, query, move_to, read, flagged, add_labels or (), notify, once, forward_to or ()
    )
    rule = await caller.db.write(rules.add, own.id, caller.grant.id, terms)
    return (await caller.db.read(_describe, caller, [rule]))[0]


@needs(ORGANIZE)
async def list_rules(caller: Caller, mailbox: str | None = None, cursor: str | None = None) -> RuleList:
    view = caller.within(mailbox)
    cursors = caller.cursors("list_rules", view.mailbox_ids if mailbox else None)
    start = cursors.read(cursor, 0)
    every = await caller.db.read(rules.of, view.mailbox_ids)
    own = [rule for rule in every if rule.grant_id == caller.grant.id][start:]
    shown = fitting(await caller.db.read(_describe, caller, own[: rules.MOST_ACTIVE]), PAGE_BYTES)
    return RuleList(rules=shown, next_cursor=cursors.write(start + len(shown)) if own[len(shown) :] else None)


@needs(ORGANIZE)
async def delete_rule(caller: Caller, rule: str) -> Deleted:
    found = await caller.db.look_up(rules.get, caller.view.mailbox_ids, rule)
    if found is None or found.grant_id != caller.grant.id:
        raise NotFound("There is no such rule, or it is deleted already.", agent="Call list_rules for yours.")
    described = (await caller.db.read(_describe, caller, [found]))[0]
    await caller.db.write(rules.remove, found, Change(caller.grant.id, "rule"))
    return Deleted(**vars(described) | {"approval_url": None, "problem": None, "warning": None})


async def checked_terms(
    caller: Caller,
    own: Mailbox,
    query: str,
    move_to: str | None,
    read: bool | None,
    flagged: bool | None,
    add_labels: Sequence[str],
    notify: bool,
    once: bool,
    forward_to: Sequence[str],
) -> Terms:
    """A rule's terms as they are stored. Refuses those that could never do what they seem to say."""
    move_to = move_to and move_to.strip()
    if move_to or add_labels or read is not None or flagged is not None:
        check_writable(own)
    elif not (notify or forward_to):
        raise Invalid("Say what the rule does: move, mark, label or forward mail, or notify.")
    if len(query := " ".join(query.split())) > LONGEST_QUERY:
        raise Invalid(f"A rule's query has at most {LONGEST_QUERY:,} characters. Make several rules.")
    if any(not character.isprintable() and character not in "\u200c\u200d" for character in query):
        raise Invalid("A rule's query cannot hold invisible characters, since the owner must read it.")
    node = parser.parse(query, caller.zone)
    _check_query(node)
    if move_to:
        await searching.check_for_move(caller, caller.view.only(own), node)
    await caller.db.read(lambda tx: _check_folders(Filter(tx, caller.view.only(own), node)))
    labels = _checked_labels(add_labels, await caller.db.look_up(folders.of, [own.id]))
    recipients = _checked_recipients(own, forward_to) if forward_to else []
    target = await target_folder(caller, own, move_to) if move_to else None
    return Terms(query, target.id if target else None, read, flagged, labels, notify, once, recipients)


def _checked_recipients(own: Mailbox, typed: Sequence[str]) -> list[str]:
    """The bare addresses, with domains in ASCII, so that none can pass for another when it is approved."""
    addresses = sorted(wire_address(person.address) for person in edits.people(typed))
    if not all(edits.people([each]) for each in typed) or any("*" in each for each in addresses):
        raise Invalid("Give each address to forward to as name@example.com.")
    if mine := [each for each in addresses if identity_for(own.config.identities, each)]:
        raise Invalid(f"{mine[0]} is this mailbox's own address, so the mail would only come back.")
    check_policy(own, addresses)
    return addresses


def _check_query(node: tree.Node) -> None:
    if node == tree.EVERYTHING:
        raise Invalid("Say which mail the rule is for, as in from:news@example.org. For all, write in:inbox.")
    for leaf, _ in tree.leaves(node):
        if isinstance(leaf, tree.Words) and leaf.in_file:
            raise Invalid("A rule runs before attachments are read, so it cannot use content:.")
        if isinstance(leaf, tree.Bound) and leaf.by_arrival and leaf.kind == "before":
            raise Invalid("A rule sees each message once, as it arrives, so it cannot use older_than:.")


def _check_folders(found: Filter) -> None:
    if found.asked_for and all(folder.role in TRUSTED_ROLES for folder in found.asked_for):
        raise Invalid("A rule is for mail that arrives. It leaves sent mail and drafts alone.")
    if not found.watched:
        raise Invalid("The inbox is out of reach, so name the folder that the mail arrives in with in:.")


def _checked_labels(typed: Sequence[str], every: list[Folder]) -> list[str]:
    """Refuses now what the server would refuse at each run. The job that sets them checks them again."""
    labels = sorted({label.strip() for label in typed})
    if len(labels) > MAX_LABELS or not all(
        0 < len(each) <= MAX_LABEL and each.isprintable() for each in labels
    ):
        raise Invalid(f"Give at most {MAX_LABELS} labels, each of 1 to {MAX_LABEL} visible characters.")
    for label in labels:
        if not are_gmails(every):
            keyword(label)
        elif is_gmails_own(label, every):
            raise Invalid(f"{label} is one of the provider's own labels. Have the rule move mail there.")
    return labels


def _describe(tx: Tx, caller: Caller, found: list[Rule]) -> list[RuleInfo]:
    settings, described = caller.installation.settings, []
    ids = {rule.mailbox_id for rule in found}
    checkers = {id: RuleChecker(tx, caller.mailbox_by_id(id), settings) for id in ids}
    for rule in found:
        checker = checkers[rule.mailbox_id]
        problem = checker.obstacle(rule) or checker.trouble(rule)
        if not (rule.active or problem or settings.public_url):
            problem = f"Ask the owner to run `mailmcp rule approve {rule.handle}`."
        hidden = rule.move_to and not caller.view.sees_folder(rule.move_to)
        asks = settings.public_url and not rule.active
        described.append(
            RuleInfo(
                rule=rule.handle,
                state="active" if rule.active else "awaiting_approval",
                mailbox=checker.mailbox.handle,
                query=rule.query,
                move_to="another folder" if hidden else checker.target_name(rule),
                read=rule.read,
                flagged=rule.flagged,
                add_labels=rule.add_labels or None,
                notify=rule.notify or None,
                once=rule.once or None,
                forward_to=rule.forward_to or None,
                approval_url=f"{settings.public_url}/rules/{rule.handle}" if asks else None,
                problem=problem or None,
                warning=caller.tell(checker.warning(rule)) or None,
            )
        )
    return described
