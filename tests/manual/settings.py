"""The page of settings, from the docstrings of the fields of `Settings`."""

from mailmcp.settings import Settings
from tests.manual.markdown import document, table

INTRODUCTION = """# Settings

Settings are environment variables, read at the start. Commands and all replicas need the same ones. An empty
variable counts as unset. A switch is `on` or `off`, and a list has commas between its items.

[Operating](operating.md) explains the database's URL, keys and metrics. [Agents](agents.md) explains OAuth.
"""


def variable(name):
    return f"MAILMCP_{name.upper()}"


def default(field):
    if isinstance(field.default, bool):
        return "`on`" if field.default else "`off`"
    return "" if field.default_factory or not field.default else f"`{field.default}`"


def page():
    rows = [
        (f"`{variable(name)}`", default(field), " ".join(field.description.split()))
        for name, field in Settings.model_fields.items()
    ]
    return document(INTRODUCTION, table(("Variable", "Default", "Meaning"), rows))
