"""Grants, OAuth state, sessions, rate counters and the audit log. Tokens are stored only as hashes."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from mailmcp.store.tables.core import FIRST_PERSON, Id, metadata, person_column

# A grant is deleted only with its person: drafts name the one that made them.
grants = Table(
    "grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    # The name without case, cleared when the grant ends. The audit log tells agents apart by name.
    Column("live_name", Text),
    # An OAuth client's id, an outside provider's issuer and subject, or the limits of a local grant.
    Column("holder", Text, nullable=False, index=True),
    Column("scopes", Text, nullable=False),
    # The scopes that the owner has ever denied it or taken from it. A consent page leaves them unticked.
    Column("refused", Text, nullable=False, server_default=""),
    Column("mailbox_ids", JSON),
    Column("folders", JSON),
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("revoked", Boolean, nullable=False, default=False),
    Column("paused", Boolean, nullable=False, server_default=false()),
    # Whether it has the tools `search` and `fetch`, which ChatGPT wants.
    Column("search_fetch", Boolean, nullable=False, server_default=false()),
    # Raised by each change that a call in progress, such as a listen stream, must not outlast.
    Column("revision", Integer, nullable=False, server_default="0"),
    person_column(),
    UniqueConstraint("person_id", "live_name"),
)

oauth_clients = Table(
    "oauth_clients",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("redirect_uris", JSON, nullable=False),
    Column("secret_hash", Text, nullable=False),
    Column("stored", Double, nullable=False, index=True),
    # When a client's own document must be fetched again. None for a registered client.
    Column("stale", Double),
)

oauth_codes = Table(
    "oauth_codes",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("grant_id", ForeignKey("grants.id"), nullable=False),
    Column("redirect_uri", Text, nullable=False),
    Column("challenge", Text, nullable=False),
    Column("used", Boolean, nullable=False, default=False),
    Column("client_id", Text, nullable=False),
    Column("scopes", Text, nullable=False),
    Column("form_hash", Text),  # of the consent form, which a double click posts twice
    Column("family_hash", Text),  # of the sign-in that the code was exchanged for
    Column("expires", Double, nullable=False),
)

# One row for each sign-in. All its refresh tokens share their first half: the family.
oauth_refresh = Table(
    "oauth_refresh",
    metadata,
    Column("family_hash", Text, primary_key=True),
    Column("grant_id", ForeignKey("grants.id"), nullable=False),
    Column("current_hash", Text, nullable=False),
    Column("salt", Text, nullable=False),
    Column("rotated", Double, nullable=False),
    Column("client_id", Text, nullable=False),
    Column("scopes", Text, nullable=False),  # given at consent
    Column("added_scopes", Text, nullable=False),  # given by the owner since
    Column("created", Double, nullable=False),
    Column("reused", Double),  # when a refresh token that had been replaced was last shown
)

owner_sessions = Table(
    "owner_sessions",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("expires", Double, nullable=False),
    person_column(),
)

last_forms = Table(
    "last_forms",
    metadata,
    Column("browser", Text, primary_key=True),
    Column("form", Text, nullable=False),
    Column("answer", Text, nullable=False),  # encrypted, and empty until there is one
    Column("expires", Double, nullable=False),
)

rates = Table(
    "rates",
    metadata,
    Column("key", Text, primary_key=True),
    Column("until", BigInteger, primary_key=True),
    Column("used", BigInteger, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("who", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("mailbox", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("times", Integer, nullable=False),
    # A decision, such as an approval, which no flood of calls may push out of the log.
    Column("lasting", Boolean, nullable=False),
    # Empty for an entry that concerns no agent.
    Column("grant_id", Text, nullable=False, server_default=""),
    # The handles of the messages that a call showed, with spaces between them.
    Column("messages", Text, nullable=False, server_default=""),
    # 0 for an entry about the whole installation.
    Column("person_id", Id, nullable=False, server_default=str(FIRST_PERSON)),
    Index(None, "who", "at"),
    Index(None, "person_id", "at"),
)
