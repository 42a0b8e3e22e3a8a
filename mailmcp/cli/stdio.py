"""`mailmcp stdio`: the same tools and policy, for a host that starts the server itself."""

from dataclasses import replace
from functools import cache
from urllib.parse import urlsplit

from mcp.server.stdio import stdio_server

from mailmcp.admin.owner import Owner
from mailmcp.admin.stdio_agents import Admission
from mailmcp.agent.server import Context, Methods
from mailmcp.app import Replica
from mailmcp.auth import stdio
from mailmcp.cli.installation import with_owner
from mailmcp.cli.running import start_logging
from mailmcp.cli.stdio_pages import StdioPages
from mailmcp.cli.token import Files, Mailboxes, Scopes, stdio_limits
from mailmcp.mail.caller import Caller
from mailmcp.settings import LOOPBACK
from mailmcp.store.auth.grants import Grant


@with_owner
async def command(owner: Owner, scope: Scopes = None, mailbox: Mailboxes = None, files: Files = None) -> None:
    """Serve one local host over standard input and output, and the owner's pages if no server does."""
    start_logging()
    if urlsplit(owner.installation.settings.public_url).hostname in LOOPBACK:
        # Ignore a loopback URL: links then go to the address at which a replica is really serving.
        owner = replace(owner, installation=owner.installation.at(""))
    folder, limits = await stdio_limits(owner, scope, mailbox, files)
    admission = Admission(owner, limits)
    await admission.start()

    replica = Replica(owner.installation)
    pages, linking_to = StdioPages(replica), cache(owner.installation.at)

    async def identify(_: Context) -> Caller:
        installation = linking_to(await pages.address())
        if grant := await admission.grant():
            return replace(await Caller.of(installation, grant), local_folder=folder, over_stdio=True)
        # Its tools are listed, and each answers with the link.
        waiting = Grant("", stdio.NAME, frozenset(limits.scopes), paused=True, person_id=owner.id)
        caller = await Caller.of(installation, waiting)
        return replace(caller, local_folder=folder, over_stdio=True, refusal=await admission.refusal())

    server = Methods(identify, replica.audit, replica.feed).server()
    async with replica.working(), pages.standing_by(), stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
