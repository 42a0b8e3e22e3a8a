"""Replaces a forgotten password. Anyone at the shell may do it, so it costs the stored provider logins."""

from contextlib import suppress
from dataclasses import dataclass

from mailmcp.admin import agents, outbox, people, shell
from mailmcp.admin.mailboxes import logins
from mailmcp.admin.owner import Owner
from mailmcp.auth.owner import hash_password, store_password
from mailmcp.errors import Conflict, MailError, Problem
from mailmcp.outbox import notifications
from mailmcp.store.accounts import mailboxes
from mailmcp.store.accounts.config import Credentials
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.db import key_values
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.tables.core import FIRST_PERSON

ERASED = Problem("Its login was erased when a password was reset.", owner="Sign in to it again.")
NEWS = (
    "A mailmcp password was reset on the server, and your mailboxes' logins were erased. "
    "If you did not expect that, have it reset again before you sign in to the mailboxes."
)


@dataclass(frozen=True)
class Reset:
    mailboxes: list[Mailbox]  # whose logins are erased
    untold: list[MailError]  # why a webhook did not get the news
    stopped: bool  # whether agents were paused, and approved mail stopped


async def concerned(owner: Owner) -> list[Owner]:
    """Return the people whose logins a reset erases. The first person's password opens everyone's mail."""
    return await people.every(owner.installation) if owner.id == FIRST_PERSON else [owner]


async def reset(owner: Owner, password: str) -> Reset:
    """Set a new password without the old one, erase the logins that it would open, and tell the webhooks."""
    hashed, everyone = await hash_password(password), await concerned(owner)
    ids = [each.id for each in everyone]
    nothing = owner.installation.vault.seal(Credentials().model_dump_json())

    # The last reset was never followed by a sign-in, so it may have been an agent's.
    doubted = [
        each
        for each in everyone
        if any(logins.is_erased(owner.installation, own) for own in await owner.db.read(each.mailboxes))
    ]

    # Told first, since whoever has the new password can change the webhook.
    untold = []
    for person_id in ids:
        try:
            await notifications.post(owner.installation, person_id, NEWS, "/activity")
        except MailError as error:
            untold.append(error)

    def store(tx: Tx) -> list[Mailbox]:
        erased = [each for person_id in ids for each in mailboxes.of(tx, person_id)]
        for each in erased:
            if mailbox := mailboxes.get(tx, each.id, lock=True):
                mailboxes.edit(tx, mailbox.id, mailbox.config, nothing)
                mailboxes.set_state(tx, mailbox.id, "needs_sign_in", ERASED)
        if owner.id == FIRST_PERSON:
            key_values.remove(tx, shell.TRUSTED)
        store_password(tx, owner.id, hashed)
        for person_id in ids:
            audit.write(tx, audit.VISITOR, "reset_password", person_id=person_id, target=owner.person.name)
        return erased

    erased = await owner.db.write_durably(store)
    for each in doubted:
        await _stop_all(each)
    return Reset(erased, untold, bool(doubted))


async def _stop_all(owner: Owner) -> None:
    for agent in await owner.db.read(owner.agents):
        await agents.set_paused(owner, agent.grant.id, True)
    for mail in await outbox.waiting(owner):
        if mail.state in ("queued", "scheduled"):
            with suppress(Conflict):  # It has gone meanwhile, and the others must still be stopped.
                await outbox.reject(owner, mail.draft, "The password was reset after it was approved.")
