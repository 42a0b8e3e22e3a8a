"""Failures: each has one cause, and a remedy for each reader who can act on it."""

from dataclasses import astuple, dataclass, replace
from typing import Literal

Reader = Literal["agent", "page", "terminal"]

# The placeholder in a cause that `Problem.said` replaces.
SAID = "{said}"
NO_SHELL = "Ask whoever runs this server to look into it."


@dataclass(frozen=True)
class Problem:
    """Why something failed or waits, and what to do about it. An empty one is false."""

    cause: str = ""  # true for every reader, so it names no tool, command or flag
    you: str = ""  # the cause as the owner is told it, if it speaks of them
    said: str = ""  # what a person or a server wrote, which nothing rewords
    agent: str = ""  # the agent's next call
    owner: str = ""  # what the owner can do without a shell
    shell: str = ""  # what can be done in a shell on the server

    @classmethod
    def of(cls, *parts: "Problem | str") -> "Problem":
        """Join sentences and problems into one. Each `said` but the first is written into its cause."""
        whole = cls()
        for part in parts:
            new = cls(part) if isinstance(part, str) else part
            if whole.said:
                new = replace(new, cause=new._filled(new.cause), you=new._filled(new.you), said="")
            you = (whole.you or new.you) and _joined(whole.you or whole.cause, new.you or new.cause)
            whole = replace(cls(*map(_joined, astuple(whole), astuple(new))), you=you)
        return whole

    def __bool__(self) -> bool:
        return bool(self.cause)

    def __str__(self) -> str:
        """For a log. What a reader is shown comes from `text`."""
        return _joined(self.why, self.agent or self.shell or self.owner)

    @property
    def why(self) -> str:
        """The cause, with what was said in its place and no remedy."""
        return self._filled(self.cause)

    def text(self, reader: Reader, has_shell: bool = True) -> str:
        """The cause and this reader's remedy. Neither an invited person nor their agent has a shell."""
        cause = self.cause if reader == "agent" else self.you or self.cause
        return _joined(self._filled(cause), self.remedy(reader, has_shell))

    def remedy(self, reader: Reader, has_shell: bool = True) -> str:
        shell = self.shell if has_shell else ""
        first, second = (self.owner, shell) if reader == "page" else (shell, self.owner)
        step = first or second or (self.shell and NO_SHELL)
        if reader == "agent":
            return self.agent or (step and f"Tell the owner: {step}")
        return step

    def _filled(self, cause: str) -> str:
        return cause.replace(SAID, self.said, 1) if self.said else cause


NO_PROBLEM = Problem()
OWN_FAULT = Problem("mailmcp met a fault of its own.", shell="The server's log has the details.")


def _joined(first: str, second: str) -> str:
    return f"{first} {second}" if first and second else first or second


class MailError(Exception):
    """Raised anywhere, and rendered once at the edge: a tool result, a page or the terminal.

    The `parts` are joined, and the keywords are fields of `Problem`, which replace those of the parts.
    """

    def __init__(self, *parts: Problem | str, **fields: str) -> None:
        self.problem = replace(Problem.of(*parts), **fields)
        super().__init__(str(self.problem))


class Invalid(MailError):
    """The input is malformed, or past a limit of size."""


class NotFound(MailError):
    """No such thing, or not the caller's: the two must look the same."""


class Conflict(MailError):
    """The thing has changed since the caller saw it."""


class Refused(MailError):
    """The owner's policy or a rate limit forbids it."""


class Unavailable(MailError):
    """A server cannot be reached now. Trying later may work."""


class StorageUnavailable(Unavailable):
    """Our own database is down, busy or full."""


class SignInRefused(MailError):
    """The provider refused the credentials. Trying again would risk a lock-out."""
