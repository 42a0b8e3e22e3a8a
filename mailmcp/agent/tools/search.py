"""The tools that find mail and people."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from mailmcp.agent.tool import Arguments, Tool
from mailmcp.mail import contacts, search
from mailmcp.store.search.counts import By


def _any_case(typed: object) -> object:
    return (typed.strip().lower() or None) if isinstance(typed, str) else typed


class Search(Arguments):
    """Search all folders and mailboxes, newest first; without a query, list the newest mail.
    Gmail syntax: words, "a phrase", prefix*, -not, OR, (), from: to: cc: (name, address, domain or me),
    subject: in:inbox label: list: filename: has:attachment is:unread|read|flagged|answered,
    after:2026-01-31 before: newer_than:7d older_than: larger:5M smaller:.
    is:unanswered finds who waits for my reply, is:awaiting who owes me one (one result per thread).
    Words match whole, so use * for other endings. Junk, trash and drafts need in:junk etc. or in:anywhere.
    """

    query: str = ""
    mailbox: str | None = Field(None, description="Default: all")
    limit: int = Field(20, ge=1, le=100)
    cursor: str | None = Field(None, description="next_cursor of the same query")


class Count(Arguments):
    """Count the mail that a search_messages query matches, optionally in groups, largest first.
    Shows what fills a folder, and gives `expect` for moving or flagging by query.
    """

    query: str = ""
    mailbox: str | None = Field(None, description="Default: all")
    by: Annotated[By | None, BeforeValidator(_any_case)] = None


class FindContacts(Arguments):
    """Find a person's address in past mail. Those the owner writes to most, and most lately, come first."""

    query: str = Field(description="The start of any word of a name or address")
    mailbox: str | None = Field(None, description="Default: all")


TOOLS = [
    Tool(search.search_messages, Search, read_only=True),
    Tool(search.count_messages, Count, read_only=True),
    Tool(contacts.find_contacts, FindContacts, read_only=True),
]
