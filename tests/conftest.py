import asyncio
import gc
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from mailmcp.settings import Settings
from mailmcp.store.db import migrations
from mailmcp.store.db.database import open_database
from mailmcp.store.installation import open_installation
from tests.command import run_command
from tests.web.browsing import PASSWORD

pytest_plugins = [
    "tests.servers.dovecot",
    "tests.servers.faulty_imap",
    "tests.servers.gmail",
    "tests.servers.https",
    "tests.servers.postgres",
    "tests.servers.provider_oauth",
    "tests.servers.pymap",
    "tests.servers.smtp",
    "tests.world",
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# It also draws constants from whichever of our modules are loaded, which varies with the order of tests.
providers._get_local_constants = Constants

ROOT = Path(__file__).parent.parent


def pytest_configure(config):
    config.addinivalue_line("markers", "both_databases: run the test on SQLite and on PostgreSQL")


def pytest_collection_finish():
    # Else each full collection of garbage walks every module and every test again.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases") and "database" in metafunc.fixturenames:
        metafunc.parametrize("database", ["sqlite", "postgres"])


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def environment(request, database, tmp_path, monkeypatch):
    """The variables of a fresh installation, which are also set in this process."""
    for name in [name for name in os.environ if name.startswith("MAILMCP_") and "_TEST_" not in name]:
        monkeypatch.delenv(name)
    variables = {"MAILMCP_HOME": str(tmp_path / "home"), "MAILMCP_TIMEZONE": "Europe/Kyiv"}
    if database == "postgres":
        like = (
            [request.getfixturevalue("migrated_postgres")] if "installation" in request.fixturenames else []
        )
        variables["MAILMCP_DATABASE_URL"] = request.getfixturevalue("postgres").new_database(*like)
    for name, value in (variables | {"MAILMCP_PASSWORD": PASSWORD}).items():
        monkeypatch.setenv(name, value)
    return variables


def migrate(settings):
    async def run(db):
        await db.migrate(migrations.apply)
        await db.close()

    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, run(open_database(settings))).result()


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """An empty SQLite database. Copying it saves each test a third of a second."""
    home = tmp_path_factory.mktemp("migrated")
    migrate(Settings(home=home, database_url=""))
    return home / "mailmcp.db"


@pytest.fixture(scope="session")
def migrated_postgres(postgres, tmp_path_factory):
    """The name of an empty PostgreSQL database, for the same reason."""
    url = postgres.new_database()
    migrate(Settings(home=tmp_path_factory.mktemp("migrated"), database_url=url))
    return url.rpartition("/")[2]


@pytest.fixture
async def installation(environment, migrated):
    settings = Settings()
    if not settings.database_url and not settings.home.exists():
        settings.prepare_home()
        shutil.copy(migrated, settings.home)
    async with open_installation(Settings()) as installation:
        yield installation


@pytest.fixture
def db(installation):
    return installation.db


@pytest.fixture
def cli(environment):
    """Runs the real command, without a terminal and with the owner's password.

    It blocks: beside a server, use `asyncio.to_thread`.
    """

    def run(*arguments, stdin="", status=0, **variables):
        return run_command(arguments, os.environ | variables, stdin, status)

    return run
