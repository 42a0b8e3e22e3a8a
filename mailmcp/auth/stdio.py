"""The agents of `mailmcp stdio`. Such a host has no token, so it is known by the limits it starts with."""

import json
from dataclasses import replace

from mailmcp.store.auth import grants
from mailmcp.store.auth.grants import Access, Agent, Grant
from mailmcp.store.db.sql import Tx

NAME = "stdio"


def holder(limits: Access) -> str:
    ids = limits.mailbox_ids
    return json.dumps([sorted(set(limits.scopes)), None if ids is None else sorted(set(ids))])


def own(tx: Tx, person_id: int, limits: Access) -> Grant | None:
    """Return the live agent that was allowed for exactly these limits."""
    held = grants.held_by(tx, "stdio", holder(limits))
    return next((grant for grant in held if grant.person_id == person_id), None)


def revoked(tx: Tx, person_id: int, limits: Access) -> Agent | None:
    """Return the last agent of these limits that was revoked."""
    ended = [each for each in grants.ended(tx, person_id, "stdio") if each.holder == holder(limits)]
    return ended[-1] if ended else None


def covering(tx: Tx, person_id: int, limits: Access) -> Grant | None:
    """Return a live agent that was allowed for wider limits, unless one with these was revoked."""
    if revoked(tx, person_id, limits):
        return None
    for agent in grants.agents(tx, person_id):
        if agent.kind == "stdio" and not limits.exceeds(Access(*json.loads(agent.holder))):
            return agent.grant
    return None


def within(grant: Grant, limits: Access) -> Grant:
    """Return the grant, narrowed to these limits."""
    ids = grant.mailbox_ids
    if limits.mailbox_ids is not None:
        ids = frozenset(each for each in limits.mailbox_ids if ids is None or each in ids)
    return replace(grant, scopes=grant.scopes.intersection(limits.scopes), mailbox_ids=ids)
