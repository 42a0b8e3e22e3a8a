"""`mailmcp stdio`: the same tools and policy, for a host that starts the server itself."""

from mcp.server.stdio import stdio_server

from mailmcp.admin.owner import Owner
from mailmcp.agent.server import Context, Methods
from mailmcp.app import Replica
from mailmcp.auth import scopes, tokens
from mailmcp.cli.installation import find_mailbox, with_owner
from mailmcp.cli.running import start_logging
from mailmcp.cli.token import Mailboxes, Scopes
from mailmcp.errors import Refused
from mailmcp.mail.caller import Caller
from mailmcp.store.auth import grants


@with_owner
async def command(owner: Owner, scope: Scopes = None, mailbox: Mailboxes = None) -> None:
    """Serve one local host over standard input and output."""
    start_logging()
    mailbox_ids = [(await find_mailbox(owner, typed)).id for typed in mailbox] if mailbox else None
    grant = await tokens.local_grant(owner.installation, scopes.parse(scope), mailbox_ids, owner.id)

    async def identify(_: Context) -> Caller:
        if not (current := await owner.db.look_up(grants.live, grant.id)):
            raise Refused("The owner revoked this connection. Start it again to go on.")
        return await Caller.of(owner.installation, current)

    replica = Replica(owner.installation)
    server = Methods(identify, replica.audit, replica.feed).server()
    async with replica.working(), stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
