"""The pages of docs/reference/ that are made from the code. `python -m tests.manual` writes them."""

from pathlib import Path

from tests.manual import commands, limits, settings, tools

ROOT = Path(__file__).parents[2]
GENERATED = {"tools.md": tools, "commands.md": commands, "settings.md": settings, "limits.md": limits}
NOTICE = "<!-- Written by `python -m tests.manual`. Edit the code or tests/manual/, not this file. -->\n\n"


def generate() -> dict[Path, str]:
    return {ROOT / "docs/reference" / name: NOTICE + module.page() for name, module in GENERATED.items()}
