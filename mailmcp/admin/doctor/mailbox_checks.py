"""Checks one mailbox: its two logins, and its mirror against the server."""

from collections.abc import AsyncIterator
from contextlib import suppress

from mailmcp.admin.doctor.findings import Finding, outcome
from mailmcp.errors import MailError
from mailmcp.remote import graph, imap, smtp
from mailmcp.store.accounts.mailboxes import Mailbox
from mailmcp.store.installation import Installation
from mailmcp.store.mirror import checkpoints, excluded, placements
from mailmcp.store.worker import leases
from mailmcp.store.worker.work import Refresh
from mailmcp.worker import jobs
from mailmcp.worker.credentials import current, server_of, signed_in
from mailmcp.worker.sync.folder_list import VIEWS

# A search by date is inexact by up to a day each way.
DATE_MARGIN = 3 * 86400
EVERY_UID = 2**32

Differences = set[tuple[str, int]]  # folder and UID; 0 for a folder that the mirror lacks


async def examine(installation: Installation, mailbox: Mailbox) -> AsyncIterator[Finding]:
    incoming = await outcome(f"{mailbox.address} IMAP", _imap(installation, mailbox))
    yield incoming
    check = f"{mailbox.address} {'Graph' if mailbox.config.graph else 'SMTP'}"
    if not mailbox.config.can_send:
        yield Finding(check, "note", "This mailbox does not send.")
    else:
        yield await outcome(check, (_graph if mailbox.config.graph else _smtp)(installation, mailbox))
    if incoming.status == "ok":
        check = f"{mailbox.address} mirror"
        try:
            yield await _mirror(check, installation, mailbox)
        except MailError as error:
            yield Finding(check, "failed", error.problem.text("terminal"))


async def _imap(installation: Installation, mailbox: Mailbox) -> str:
    folders = await signed_in(installation, mailbox, "imap", imap.check_login)
    if mailbox.state == "needs_sign_in":
        raise _works_again(mailbox)
    return f"Signed in to {server_of(mailbox.config, 'imap')}, which has {len(folders)} folders."


async def _smtp(installation: Installation, mailbox: Mailbox) -> str:
    server, limit = await signed_in(installation, mailbox, "smtp", smtp.check)
    if mailbox.send_problem:
        raise _works_again(mailbox)
    takes = f", which takes {limit / 1e6:.0f} MB a mail" if limit else ""
    if server != server_of(mailbox.config, "smtp"):
        takes += f". Its usual port is closed, which delays each mail: give --smtp {server.url('smtp')}"
    return f"Signed in to {server}{takes}."


async def _graph(installation: Installation, mailbox: Mailbox) -> str:
    await current(installation, mailbox, for_graph=True)
    if mailbox.send_problem:
        raise MailError(mailbox.send_problem)
    return f"It has a token for {mailbox.config.graph}, which takes {graph.LARGEST_MAIL / 1e6:.0f} MB a mail."


def _works_again(mailbox: Mailbox) -> MailError:
    return MailError(
        "The login works, but it was refused earlier and the worker no longer tries it. "
        f"Run `mailmcp mailbox set {mailbox.address} --sign-in`."
    )


async def _mirror(check: str, installation: Installation, mailbox: Mailbox) -> Finding:
    served = mailbox.id in await installation.db.read(leases.holders)
    differences = await _differences(installation, mailbox)
    if differences and served:
        # Mail comes and goes all the time. Only what outlasts a catch-up is a fault.
        await jobs.ask(installation.db, mailbox, Refresh())
        differences &= await _differences(installation, mailbox)
    folders = ", ".join(sorted({name for name, _ in differences})[:10])
    differs = f"It differs from the server in {len(differences):,} place(s), in {folders}."
    if not served:
        state = (
            differs if differences else "It equals the server." if mailbox.synced else "It is not complete."
        )
        if mailbox.problem:
            state += f" Its worker last reported: {mailbox.problem.text('terminal')}"
        return Finding(check, "note", f"{state} No server is keeping it current: start `mailmcp serve`.")
    if differences:
        remedy = (
            "Restart the server, which compares every folder. If that fails, remove the mailbox and add it."
        )
        return Finding(check, "failed", f"{differs} {remedy}")
    if mailbox.problem:
        return Finding(check, "note", f"Its worker last reported: {mailbox.problem.text('terminal')}")
    if not mailbox.synced:
        return Finding(
            check, "note", "The first sync is under way. `mailmcp mailbox list` shows how far it is."
        )
    return Finding(check, "ok", "It holds the same messages as the server, folder by folder.")


async def _differences(installation: Installation, mailbox: Mailbox) -> Differences:
    """Return the UIDs that only one side has, in the part of each folder that is mirrored so far."""
    since = mailbox.config.since and mailbox.config.since + DATE_MARGIN
    differences: Differences = set()
    connection = await signed_in(installation, mailbox, "imap", imap.connect)
    try:
        listed = {each.name for each in await connection.list_folders() if each.role not in VIEWS}
        known = await installation.db.read(checkpoints.of, mailbox.id)
        if known:
            differences |= {(name, 0) for name in listed - {folder.name for folder in known}}
        # An excluded folder keeps copies of its mail, and replies to it, out of the others too.
        hides_mail = await installation.db.read(excluded.scanned, mailbox.id)
        for folder in known:
            if not (folder.mirrored and folder.validity):
                continue
            there: set[int] = set()
            wanted: set[int] = set()
            with suppress(imap.Rejected):  # the folder is gone
                await connection.select(folder.name)
                there = set(await connection.uids(deleted=False))
                wanted = set(await connection.uids(since=since)) & there if since else there
            here = set(await installation.db.read(placements.window, folder.id, EVERY_UID, EVERY_UID))
            missing = set() if hides_mail else {uid for uid in wanted - here if uid >= folder.floor}
            differences |= {(folder.name, uid) for uid in missing | (here - there) if uid > 0}
    finally:
        await connection.logout()
    return differences
