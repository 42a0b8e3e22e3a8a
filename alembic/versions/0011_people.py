"""People. All that was stored belongs to the first, and so does what an older replica goes on storing."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
SHARED = "EXISTS (SELECT 1 FROM facts WHERE name = 'sealed.id.shared')"
TOO_OLD = "Several people share this database, and this release of mailmcp is too old for that. Upgrade it."


def upgrade() -> None:
    persons = op.create_table(
        "persons",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folded_name", sa.Text, nullable=False),
        sa.Column("zone", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("invitation_hash", sa.Text),
        sa.Column("invitation_expires", sa.Double),
        sa.Column("leaving", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_persons"),
        sa.UniqueConstraint("folded_name", name="uq_persons_folded_name"),
        sa.UniqueConstraint("invitation_hash", name="uq_persons_invitation_hash"),
        sqlite_autoincrement=True,
    )
    op.execute(
        persons.insert().values(
            name="owner", folded_name="owner", zone="", created=time.time(), leaving=False
        )
    )

    # SQLite rebuilds a table to change a constraint, and would forget the ids of removed mailboxes.
    db, last_id = op.get_bind(), None
    if db.dialect.name == "sqlite":
        last_id = db.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'mailboxes'"))
    _give_to_people("mailboxes", "address", sqlite_autoincrement=True)
    if last_id:
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'mailboxes'")
        op.execute(f"INSERT INTO sqlite_sequence VALUES ('mailboxes', {last_id:d})")
    _give_to_people("grants", "live_name")
    _give_to_people("owner_sessions")
    op.add_column("audit", _person_column())
    op.create_index("ix_audit_person_id_at", "audit", ["person_id", "at"])

    # A release that knows no people would show everyone's mail to the first person. It stores an id when it
    # finds none under the name that it knows, and it reports every second while it runs.
    _refuse_once_shared("INSERT", "facts", "NEW.name = 'sealed.id'")
    for event in ("INSERT", "UPDATE"):
        _refuse_once_shared(event, "replicas", "NEW.schema < '0011'")


def _refuse_once_shared(event: str, table: str, condition: str) -> None:
    name = f"refuse_older_{event.lower()}_{table}"
    trigger = f"CREATE TRIGGER {name} BEFORE {event} ON {table} FOR EACH ROW"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{trigger} WHEN {condition} AND {SHARED} BEGIN SELECT RAISE(ABORT, '{TOO_OLD}'); END")
    else:
        body = f"BEGIN IF {SHARED} THEN RAISE EXCEPTION '{TOO_OLD}'; END IF; RETURN NEW; END"
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        op.execute(f"{trigger} WHEN ({condition}) EXECUTE FUNCTION {name}()")


def _person_column() -> sa.Column:
    return sa.Column("person_id", ID, nullable=False, server_default="1")


def _give_to_people(name: str, unique: str = "", **options: bool) -> None:
    """Add the person to a table. The column that was unique is then so for each person."""
    with op.batch_alter_table(name, table_kwargs=options) as table:
        table.add_column(_person_column())
        table.create_foreign_key(f"fk_{name}_person_id", "persons", ["person_id"], ["id"])
        if unique:
            table.drop_constraint(f"uq_{name}_{unique}", type_="unique")
            table.create_unique_constraint(f"uq_{name}_person_id_{unique}", ["person_id", unique])
