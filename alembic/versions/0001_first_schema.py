"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

WORD_INDEX = {
    "sqlite": [
        "CREATE VIRTUAL TABLE words USING fts5"
        "(terms, content='', columnsize=0, detail=none, tokenize=\"ascii tokenchars '_'\")"
    ],
    "postgresql": [
        # The cost keeps the planner from ever running this on each row in place of using the index.
        "CREATE FUNCTION term_vector(terms text) RETURNS tsvector IMMUTABLE LANGUAGE plpgsql COST 100000 AS "
        "'BEGIN RETURN array_to_tsvector(string_to_array(btrim(terms), '' '')); END'",
        # Each search reads the whole pending list, so it is kept short.
        "CREATE INDEX words ON documents USING gin (term_vector(terms)) WITH (gin_pending_list_limit = 512)",
        "ALTER INDEX words ALTER COLUMN 1 SET STATISTICS 0",
    ],
}


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", ID, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("mailbox", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("times", sa.Integer, nullable=False),
        sa.Column("lasting", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )
    op.create_index("ix_audit_at", "audit", ["at"])
    op.create_index("ix_audit_who_at", "audit", ["who", "at"])
    op.create_table(
        "facts",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_facts"),
    )
    op.create_table(
        "grants",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("live_name", sa.Text, nullable=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("scopes", sa.Text, nullable=False),
        sa.Column("mailbox_ids", sa.JSON, nullable=True),
        sa.Column("folders", sa.JSON, nullable=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("expires", sa.Double, nullable=True),
        sa.Column("revoked", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_grants"),
        sa.UniqueConstraint("live_name", name="uq_grants_live_name"),
    )
    op.create_index("ix_grants_holder", "grants", ["holder"])
    op.create_table(
        "in_service",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_in_service"),
    )
    op.create_table(
        "mailboxes",
        sa.Column("id", ID, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("config", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
        sa.Column("send_problem", sa.Text, nullable=False),
        sa.Column("synced", sa.Boolean, nullable=False),
        sa.Column("last_change", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_mailboxes"),
        sa.UniqueConstraint("address", name="uq_mailboxes_address"),
        sa.UniqueConstraint("handle", name="uq_mailboxes_handle"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "oauth_clients",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("redirect_uris", sa.JSON, nullable=False),
        sa.Column("secret_hash", sa.Text, nullable=False),
        sa.Column("stored", sa.Double, nullable=False),
        sa.Column("stale", sa.Double, nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_oauth_clients"),
    )
    op.create_index("ix_oauth_clients_stored", "oauth_clients", ["stored"])
    op.create_table(
        "owner_sessions",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_owner_sessions"),
    )
    op.create_table(
        "rates",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.Column("used", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("key", "until", name="pk_rates"),
    )
    op.create_table(
        "replicas",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("fingerprints", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_replicas"),
    )
    op.create_table(
        "changes",
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=True),
        sa.Column("thread", sa.Text, nullable=True),
        sa.Column("draft", sa.Text, nullable=True),
        sa.Column("folder_ids", sa.JSON, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_changes_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("mailbox_id", "number", name="pk_changes"),
    )
    op.create_table(
        "drafts",
        sa.Column("id", ID, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
        sa.Column("doubt", sa.Text, nullable=False),
        sa.Column("copy", sa.Text, nullable=True),
        sa.Column("copy_due", sa.Boolean, nullable=False),
        sa.Column("message_id", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("send_at", sa.Double, nullable=True),
        sa.Column("send_at_typed", sa.Text, nullable=False),
        sa.Column("submitted", sa.Double, nullable=True),
        sa.Column("cleared", sa.Text, nullable=False),
        sa.Column("due", sa.Double, nullable=True),
        sa.Column("job", sa.BigInteger, nullable=True),
        sa.Column("started", sa.Double, nullable=True),
        sa.Column("unfiled", sa.Boolean, nullable=False),
        sa.Column("bounces", sa.JSON, nullable=False),
        sa.Column("wording", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_drafts_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_drafts"),
        sa.UniqueConstraint("handle", name="uq_drafts_handle"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_drafts_fingerprint", "drafts", ["fingerprint"])
    op.create_index("ix_drafts_grant_id_id", "drafts", ["grant_id", "id"])
    op.create_index("ix_drafts_mailbox_id_started", "drafts", ["mailbox_id", "started"])
    op.create_index("ix_drafts_mailbox_id_submitted", "drafts", ["mailbox_id", "submitted"])
    op.create_index("ix_drafts_message_id", "drafts", ["message_id"])
    op.create_index("ix_drafts_state_mailbox_id", "drafts", ["state", "mailbox_id"])
    op.create_table(
        "folders",
        sa.Column("id", ID, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=True),
        sa.Column("mirrored", sa.Boolean, nullable=False),
        sa.Column("messages", sa.Integer, nullable=False),
        sa.Column("unread", sa.Integer, nullable=False),
        sa.Column("on_server", sa.Integer, nullable=False),
        sa.Column("validity", sa.BigInteger, nullable=False),
        sa.Column("next_uid", sa.BigInteger, nullable=False),
        sa.Column("floor", sa.BigInteger, nullable=False),
        sa.Column("modseq", sa.BigInteger, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_folders_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_folders"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_folders_mailbox_id_name", "folders", ["mailbox_id", "name"], unique=True)
    op.create_table(
        "jobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("lane", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("args", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("run_at", sa.Double, nullable=False),
        sa.Column("deadline", sa.Double, nullable=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("result", sa.JSON, nullable=True),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_jobs_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_state_mailbox_id_run_at", "jobs", ["state", "mailbox_id", "run_at"])
    op.create_table(
        "leases",
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_leases_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("mailbox_id", name="pk_leases"),
    )
    op.create_table(
        "merged_threads",
        sa.Column("old", sa.Text, nullable=False),
        sa.Column("thread", sa.Text, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_merged_threads_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("old", name="pk_merged_threads"),
    )
    op.create_index("ix_merged_threads_thread", "merged_threads", ["thread"])
    op.create_table(
        "messages",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("identity", sa.Text, nullable=True),
        sa.Column("thread", sa.Text, nullable=False),
        sa.Column("date", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("sender_name", sa.Text, nullable=False),
        sa.Column("sender_address", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("list_id", sa.Text, nullable=False),
        sa.Column("has_attachments", sa.Boolean, nullable=False),
        sa.Column("automatic", sa.Boolean, nullable=False),
        sa.Column("unread", sa.Boolean, nullable=False),
        sa.Column("flagged", sa.Boolean, nullable=False),
        sa.Column("answered", sa.Boolean, nullable=False),
        sa.Column("hidden_since", sa.Double, nullable=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_messages_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_messages"),
        sa.UniqueConstraint("handle", name="uq_messages_handle"),
    )
    op.create_index(
        "ix_messages_flagged",
        "messages",
        ["id"],
        sqlite_where=sa.text("flagged"),
        postgresql_where=sa.text("flagged"),
    )
    op.create_index(
        "ix_messages_hidden",
        "messages",
        ["mailbox_id"],
        sqlite_where=sa.text("hidden_since IS NOT NULL"),
        postgresql_where=sa.text("hidden_since IS NOT NULL"),
    )
    op.create_index("ix_messages_identity_mailbox_id", "messages", ["identity", "mailbox_id"], unique=True)
    op.create_index("ix_messages_mailbox_id_id", "messages", ["mailbox_id", "id"])
    op.create_index(
        "ix_messages_textless",
        "messages",
        ["mailbox_id"],
        sqlite_where=sa.text("version = 0"),
        postgresql_where=sa.text("version = 0"),
    )
    op.create_index("ix_messages_thread_id", "messages", ["thread", "id"])
    op.create_index(
        "ix_messages_unread",
        "messages",
        ["id"],
        sqlite_where=sa.text("unread"),
        postgresql_where=sa.text("unread"),
    )
    op.create_table(
        "oauth_codes",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("redirect_uri", sa.Text, nullable=False),
        sa.Column("challenge", sa.Text, nullable=False),
        sa.Column("used", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["grant_id"], ["grants.id"], name="fk_oauth_codes_grant_id"),
        sa.PrimaryKeyConstraint("hash", name="pk_oauth_codes"),
    )
    op.create_table(
        "oauth_refresh",
        sa.Column("family_hash", sa.Text, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("current_hash", sa.Text, nullable=False),
        sa.Column("salt", sa.Text, nullable=False),
        sa.Column("rotated", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["grant_id"], ["grants.id"], name="fk_oauth_refresh_grant_id"),
        sa.PrimaryKeyConstraint("family_hash", name="pk_oauth_refresh"),
    )
    op.create_table(
        "people",
        sa.Column("id", ID, nullable=False),
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("words", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_people_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_people"),
    )
    op.create_index(
        "ix_people_mailbox_id_address_name", "people", ["mailbox_id", "address", "name"], unique=True
    )
    op.create_table(
        "thread_keys",
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("key", sa.BigInteger, nullable=False),
        sa.Column("thread", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_thread_keys_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("mailbox_id", "key", name="pk_thread_keys"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "traffic",
        sa.Column("mailbox_id", ID, nullable=False),
        sa.Column("hour", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(
            ["mailbox_id"], ["mailboxes.id"], name="fk_traffic_mailbox_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("mailbox_id", "hour", name="pk_traffic"),
    )
    op.create_table(
        "appearances",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("person_id", ID, nullable=False),
        sa.Column("field", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_appearances_message_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name="fk_appearances_person_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", "person_id", "field", name="pk_appearances"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_appearances_person_id", "appearances", ["person_id"])
    op.create_table(
        "attachments",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("part", sa.Text, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_attachments_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", "part", name="pk_attachments"),
        sa.UniqueConstraint("handle", name="uq_attachments_handle"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "contents",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("packed", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_contents_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", name="pk_contents"),
    )
    op.create_table(
        "documents",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("opening", sa.Text, nullable=False),
        sa.Column("terms", sa.Text().with_variant(sa.LargeBinary, "sqlite"), nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_documents_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", name="pk_documents"),
    )
    op.create_table(
        "draft_pieces",
        sa.Column("draft_id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("start", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["draft_id"], ["drafts.id"], name="fk_draft_pieces_draft_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("draft_id", "name", "start", name="pk_draft_pieces"),
    )
    op.create_table(
        "edits",
        sa.Column("id", ID, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("job_id", ID, nullable=True),
        sa.Column("trashed", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_edits_job_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_edits"),
    )
    op.create_index("ix_edits_at", "edits", ["at"])
    op.create_index("ix_edits_digest_at", "edits", ["digest", "at"])
    op.create_index("ix_edits_handle", "edits", ["handle"])
    op.create_index("ix_edits_job_id", "edits", ["job_id"])
    op.create_table(
        "labels",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_labels_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", "label", name="pk_labels"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "originals",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("fetched", sa.Double, nullable=False),
        sa.Column("raw", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_originals_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", name="pk_originals"),
    )
    op.create_table(
        "placements",
        sa.Column("folder_id", ID, nullable=False),
        sa.Column("uid", sa.BigInteger, nullable=False),
        sa.Column("message_id", ID, nullable=False),
        sa.Column("flags", sa.Text, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["folder_id"], ["folders.id"], name="fk_placements_folder_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name="fk_placements_message_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("folder_id", "uid", name="pk_placements"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_placements_folder_id_message_id", "placements", ["folder_id", "message_id"])
    op.create_index("ix_placements_message_id_folder_id", "placements", ["message_id", "folder_id"])
    for statement in WORD_INDEX[op.get_bind().dialect.name]:
        op.execute(statement)
