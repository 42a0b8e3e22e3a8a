"""Prints, as JSON, the commands, flags and settings of the mailmcp that this Python imports."""

import contextlib
import io
import json
import re
import sys

from mailmcp.cli import main
from mailmcp.settings import Settings


def help_of(words):
    sys.argv = ["mailmcp", *words, "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main()
    return text.getvalue()


def entries(text, heading):
    """Each entry under a heading of the help, on one line."""
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return [re.sub(r"\n +", "  ", entry).strip() for entry in re.split(r"\n(?=  \S)", section) if entry]


def commands(words=()):
    text = help_of(words)
    flags = {
        flag: "[required]" in entry
        for entry in entries(text, "Options")
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", entry.partition("  ")[0])
    }
    arguments = ["[required]" in entry for entry in entries(text, "Arguments")]
    found = {" ".join(["mailmcp", *words]): {"flags": flags, "arguments": arguments}}
    for entry in entries(text, "Commands"):
        found |= commands((*words, entry.split()[0]))
    return found


if __name__ == "__main__":
    prefix = Settings.model_config["env_prefix"]
    settings = [f"{prefix}{name}".upper() for name in Settings.model_fields]
    print(json.dumps({"commands": commands(), "settings": settings}))
