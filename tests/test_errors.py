"""An error has one cause, and each reader is told the remedy that they can act on."""

import ast
import logging
import re
from pathlib import Path

import pytest

import mailmcp
from mailmcp.agent.tools import TOOLS
from mailmcp.cli.running import _Lines
from mailmcp.errors import NO_SHELL, SAID, Problem, Refused

LOGIN = Problem(f"It was refused ({SAID}).", said="535 Ask the owner", owner="Sign in.", shell="Run `x`.")
SETTING = Problem("It is private.", shell="Set X.")


@pytest.mark.parametrize(
    ("problem", "reader", "has_shell", "text"),
    [
        (LOGIN, "terminal", True, "It was refused (535 Ask the owner). Run `x`."),
        (LOGIN, "page", True, "It was refused (535 Ask the owner). Sign in."),
        (LOGIN, "agent", True, "It was refused (535 Ask the owner). Tell the owner: Run `x`."),
        (LOGIN, "agent", False, "It was refused (535 Ask the owner). Tell the owner: Sign in."),
        (SETTING, "page", True, "It is private. Set X."),
        (SETTING, "page", False, f"It is private. {NO_SHELL}"),
        (Problem("Gone.", agent="Call list_drafts."), "page", True, "Gone."),
        (Problem("The owner did.", you="You did."), "terminal", True, "You did."),
        (Problem("The owner did.", you="You did."), "agent", True, "The owner did."),
    ],
)
def test_each_reader_is_told_their_own_remedy(problem, reader, has_shell, text):
    assert problem.text(reader, has_shell) == text


def test_a_wrapped_error_keeps_what_was_said_and_each_remedy():
    second = Problem(f"The owner wrote {SAID}.", you=f"You wrote {SAID}.", said="no")
    problem = Refused("Nothing was sent.", LOGIN, second, agent="Wait.").problem
    assert problem.said == LOGIN.said
    assert (
        problem.text("page") == "Nothing was sent. It was refused (535 Ask the owner). You wrote no. Sign in."
    )
    assert problem.text("agent").endswith("The owner wrote no. Wait.")


def test_no_cause_that_an_owner_may_read_names_a_tool():
    """Only `mail/` and `agent/` raise errors that none but agents see."""
    tool = re.compile("|".join(rf"\b{name}\b" for name in TOOLS if "_" in name))
    errors = {"Problem", "Invalid", "NotFound", "Conflict", "Refused", "Unavailable", "Rejected"}
    root = Path(mailmcp.__file__).parent
    named = [
        f"{path.relative_to(root)}:{call.lineno}"
        for layer in ("store", "remote", "worker", "outbox", "admin")
        for path in (root / layer).rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in errors
        for cause in call.args
        for part in ast.walk(cause)
        if isinstance(part, ast.Constant) and tool.search(str(part.value))
    ]
    assert named == []


def test_a_fault_is_logged_with_its_stack_and_without_its_text():
    with pytest.raises(KeyError) as raised:
        {}["words of a mail".title()]
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (KeyError, raised.value, raised.tb)})
    logged = _Lines().format(record)
    assert "test_errors.py" in logged and "KeyError" in logged and "Words Of" not in logged
