"""Failures that a person or a model can act on. Each text names the cause and the next step."""


class MailError(Exception):
    """Raised anywhere, and rendered once at the edge: a tool result, a page or the terminal."""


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
