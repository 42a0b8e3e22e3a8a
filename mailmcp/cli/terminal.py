"""Output for people. Mail and names are printed as text, never as terminal commands or markup."""

import json
import re
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated

import typer

from mailmcp import handles

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        cells = [printable(" ".join(str(cell).split())) for cell in row]
        table.add_row(*map(Text, cells))
        # A handle is not wrapped, so that it can be copied into the next command.
        table.columns[0].no_wrap |= bool(handles.tidy(cells[0]))
    # In a pipe, a row stays on one line for grep.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_by_person(headings: Sequence[str], rows: Iterable[Sequence[object]], several: bool) -> None:
    """Print rows that each start with a person's name. For one person, that column is left out."""
    start = 0 if several else 1
    print_table(["Person", *headings][start:], (row[start:] for row in rows))


def can_ask() -> bool:
    """Whether there is a terminal to prompt on."""
    return sys.stdin is not None and sys.stdin.isatty()


def prompt(question: str, read: Callable[[str], str] = input) -> str:
    # Under asyncio, Ctrl-C only asks the task to stop, and a blocked read would not notice.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return read(question)
    except EOFError:
        raise typer.Abort from None
    finally:
        signal.signal(signal.SIGINT, previous)


def agrees(question: str) -> bool:
    return prompt(f"{question} [y/N] ").strip().lower() in ("y", "yes")


def confirm(question: str) -> None:
    if not agrees(question):
        raise typer.Abort
