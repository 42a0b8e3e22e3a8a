"""The two failures that OAuth gives a form of their own."""

from mailmcp.errors import MailError


class BadToken(MailError):
    """The bearer must get another token."""


class OAuthError(MailError):
    """Its text becomes `error_description`, which must be ASCII without quotes (RFC 6749 5.2)."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code
