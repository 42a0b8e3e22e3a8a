import stat

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from mailmcp.errors import Invalid
from mailmcp.settings import Settings, load_settings
from mailmcp.store.db import migrations
from mailmcp.store.installation import open_installation
from mailmcp.store.tables import metadata


def differences(tx):
    # The word index is raw DDL on both databases.
    options = {"include_name": lambda name, kind, _: kind == "column" or not (name or "").startswith("words")}
    return compare_metadata(MigrationContext.configure(tx, opts=options), metadata)


@pytest.mark.both_databases
async def test_the_migrations_make_exactly_the_tables(db):
    assert await db.read(differences) == []
    assert ScriptDirectory(str(migrations.SCRIPTS)).get_current_head() == migrations.HEAD


def test_any_command_sets_up_a_private_data_folder(cli, tmp_path):
    assert cli("token", "list", "--json").stdout.strip() == "[]"
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("home", "home/secret.key")]
    assert modes == [0o700, 0o600]


@pytest.mark.both_databases
def test_a_key_that_does_not_fit_stops_the_program_unless_the_right_one_is_an_old_key(cli):
    cli("token", "list", MAILMCP_SECRET_KEY="a" * 32)
    for command in (["token", "list"], ["serve", "--port", "0"]):
        assert "does not fit this database" in cli(*command, status=1, MAILMCP_SECRET_KEY="b" * 32).stderr
    cli("token", "list", MAILMCP_SECRET_KEY="b" * 32, MAILMCP_OLD_SECRET_KEYS=f"{'c' * 32}, {'a' * 32}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://me:hunter2@127.0.0.1/mail", "must look like"),
        ("postgres://me:hunter2@127.0.0.1:1/mail", "database is unavailable"),
        ("sqlite:////no/such/folder/mail.db", "database is unavailable"),
    ],
)
def test_a_wrong_database_url_gets_a_sentence_without_its_password(cli, url, cause):
    message = cli("token", "list", status=1, MAILMCP_DATABASE_URL=url).stderr
    assert cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "typed", ["https://Mail.Example.com/", "mail.example.com", " https://mail.example.com:443/mcp "]
)
def test_the_public_url_is_read_as_people_type_it(environment, typed):
    assert Settings(public_url=typed).public_url == "https://mail.example.com"


def test_a_time_zone_is_read_in_any_case_and_a_wrong_one_is_named(environment, monkeypatch):
    assert Settings(timezone="america/new york").zone.key == "America/New_York"
    monkeypatch.setenv("MAILMCP_TIMEZONE", "Mars/Olympus")
    with pytest.raises(Invalid, match="MAILMCP_TIMEZONE: 'Mars/Olympus' is not an IANA time zone"):
        load_settings()


@pytest.mark.parametrize("content", [b"", b"\n", b"short\n", b"\xff\xfe" + b"a\0" * 32])
def test_a_key_file_without_a_key_is_named_and_left_alone(environment, content):
    settings = Settings()
    settings.prepare_home()
    settings.key_file.write_bytes(content)
    with pytest.raises(Invalid, match=r"secret\.key .*MAILMCP_SECRET_KEY"):
        settings.keys()
    assert settings.key_file.read_bytes() == content


def test_a_key_file_that_cannot_be_read_is_named(cli, tmp_path):
    (tmp_path / "home" / "secret.key").mkdir(parents=True)
    assert "Cannot read" in cli("token", "list", status=1).stderr


def test_a_public_url_names_its_host_as_clients_send_it(environment):
    assert Settings(public_url="https://Пошта.example").public_url == "https://xn--80a1acn3a.example"
    assert Settings(public_url="http://[::1]:8080/mcp").public_url == "http://[::1]:8080"
    for typed in ('"https://mail.example.com"', "https://me:pw@mail.example.com", "mail example.com"):
        with pytest.raises(ValueError, match="must be a scheme and a host"):
            Settings(public_url=typed)


async def test_a_database_outside_the_data_folder_is_private_too(environment, tmp_path):
    async with open_installation(Settings(database_url=f"sqlite:///{tmp_path}/elsewhere.db")):
        assert {each.stat().st_mode & 0o777 for each in tmp_path.glob("elsewhere.db*")} == {0o600}
