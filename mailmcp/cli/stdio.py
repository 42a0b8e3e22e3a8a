"""`mailmcp stdio`: the same tools and policy, for a host that starts the server itself."""

from mcp.server.stdio import stdio_server

from mailmcp.agent.server import Context, Methods
from mailmcp.app import Replica
from mailmcp.auth import scopes, tokens
from mailmcp.cli.installation import find_mailbox, with_installation
from mailmcp.cli.running import start_logging
from mailmcp.cli.token import Mailboxes, Scopes
from mailmcp.errors import Refused
from mailmcp.mail.caller import Caller
from mailmcp.store.auth import grants
from mailmcp.store.installation import Installation


@with_installation
async def command(installation: Installation, scope: Scopes = None, mailbox: Mailboxes = None) -> None:
    """Serve one local host over standard input and output."""
    start_logging()
    mailbox_ids = [(await find_mailbox(installation, typed)).id for typed in mailbox] if mailbox else None
    grant = await tokens.local_grant(installation, scopes.parse(scope), mailbox_ids)

    async def identify(_: Context) -> Caller:
        if not (current := await installation.db.look_up(grants.live, grant.id)):
            raise Refused("The owner revoked this connection. Start it again to go on.")
        return await Caller.of(installation, current)

    replica = Replica(installation)
    server = Methods(identify, replica.audit, replica.feed).server()
    async with replica.working(), stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
