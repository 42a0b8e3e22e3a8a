"""The errors that have a response format of their own in OAuth."""

from mailmcp.errors import MailError


class BadToken(MailError):
    """The bearer token is not valid, so its holder must get another."""


class OAuthError(MailError):
    """An OAuth error. Its text is the `error_description`: ASCII without quotes (RFC 6749 5.2)."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code
