"""Functions that the tests of rules share: approving a rule, waiting for it, and reading the server."""

from sqlalchemy import text

from mailmcp.admin import rules
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from tests.servers.dovecot import letter
from tests.waiting import eventually

NEWS = "news@shop.example"


def news(subject, **more):
    return letter(subject, sender=NEWS, **more)


async def approved(owner, agent, **terms):
    handle = (await agent.create_rule(**terms))["rule"]
    await rules.approve(owner, handle, (await rules.show(owner, handle)).entry.code)
    return handle


def unfinished(tx):
    return tx.scalar(text("SELECT count(*) FROM jobs WHERE state IN ('waiting', 'running')"))


async def settled(world, mailbox):
    """Returns once the mirror has all that is on the server, and the rules have dealt with it."""
    await jobs.ask(world.db, mailbox, Refresh())

    async def idle():
        return not await world.db.read(unfinished)

    await eventually(idle)


def present(account):
    """What a mail program shows. Without UIDPLUS, a move leaves the original behind, marked as deleted."""
    return [(place, mail) for place, mail in account.everything().items() if "\\Deleted" not in mail[1]]


def where(account):
    """Each subject's folder and flags."""
    found = present(account)
    return {subject: (folder, flags - {"\\Recent"}) for (folder, _), (subject, flags) in found}


def subjects(account, folder):
    return sorted(subject for (own, _), (subject, _) in present(account) if own == folder)


def uid_of(account, subject):
    return next(uid for (_, uid), (own, _) in present(account) if own == subject)
