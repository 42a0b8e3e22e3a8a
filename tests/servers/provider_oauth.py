"""A mail provider's sign-in service on loopback, with the introspection endpoint that Dovecot asks."""

import hashlib
import secrets
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from mailmcp.remote.providers.oauth import App
from tests.servers.dovecot import Dovecot
from tests.servers.https import WebServer

CLIENT_ID = "the-owners-client"
INTROSPECTION = """
auth_mechanisms = plain xoauth2
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {file}
}}
"""


class SignInService(WebServer):
    """Everyone who signs in is `user`. A refresh token works once if `rotates`, the harshest case."""

    def __init__(self):
        super().__init__(tls=False)
        self.user = "owner@example.com"
        self.rotates = True
        self.lifetime = 3600
        self.polls = ["authorization_pending"]  # what a device hears before it gets its tokens
        self.access_tokens = set()
        self.refresh_tokens = set()
        self.refreshes = 0
        self.base_url = self.url("", "127.0.0.1")
        self._codes = {}
        self.pages = {
            "/devicecode": self._device_code,
            "/authorize": self._authorize,
            "/token": self._token,
            "/introspect": self._introspect,
        }

    def app(self, provider="microsoft"):
        return App(provider, CLIENT_ID, base_url=self.base_url)

    def revoke(self):
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def issue(self, refresh=True):
        answer = {"access_token": f"access-{secrets.token_hex(8)}", "expires_in": self.lifetime}
        self.access_tokens.add(answer["access_token"])
        if refresh:
            answer["refresh_token"] = f"refresh-{secrets.token_hex(8)}"
            self.refresh_tokens.add(answer["refresh_token"])
        return answer

    def _device_code(self, request):
        if request.form["client_id"] != CLIENT_ID:
            return refusal("unauthorized_client", "AADSTS700016: No such application. Trace ID: 1")
        codes = {"device_code": "device", "user_code": "ABCD-1234", "interval": 0.01}
        return 200, {}, codes | {"verification_uri": f"{self.base_url}/device"}

    def _authorize(self, request):
        asked = dict(parse_qsl(urlsplit(request.path).query))
        code = f"4/{secrets.token_hex(8)}"
        self._codes[code] = (asked["code_challenge"], asked["redirect_uri"])
        back = f"{asked['redirect_uri']}?{urlencode({'state': asked['state'], 'code': code})}"
        return 302, {"Location": back}, b""

    def _token(self, request):
        form = request.form
        if form["grant_type"] == "refresh_token":
            self.refreshes += 1
            if form["refresh_token"] not in self.refresh_tokens:
                return refusal("invalid_grant", "Token has been expired or revoked.")
            if self.rotates:
                self.refresh_tokens.remove(form["refresh_token"])
            return 200, {}, self.issue(refresh=self.rotates)
        if form["grant_type"] == "authorization_code":
            proof = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            if self._codes.pop(form["code"], None) != (proof.decode(), form["redirect_uri"]):
                return refusal("invalid_grant")
        elif self.polls:
            return refusal(self.polls.pop(0))
        return 200, {}, self.issue()

    def _introspect(self, request):
        active = request.form.get("token") in self.access_tokens
        return 200, {}, {"active": active, "username": self.user, "email": self.user}


def refusal(error, description=""):
    return 400, {}, {"error": error, "error_description": description}


@pytest.fixture
def sign_in_service():
    with SignInService() as service:
        yield service


@pytest.fixture
def oauth_account(sign_in_service, smtp, tmp_path):
    """An account on a Dovecot that asks the sign-in service about each token, and the flags for it."""
    dovecot = Dovecot()
    settings = dovecot.home / "introspection.conf"
    settings.write_text(
        f"introspection_mode = post\nintrospection_url = {sign_in_service.base_url}/introspect\n"
        "active_attribute = active\nactive_value = true\n"
    )
    with (dovecot.home / "dovecot.conf").open("a") as config:
        config.write(INTROSPECTION.format(file=settings))
    smtp.access_tokens = sign_in_service.access_tokens
    (tmp_path / "ca.pem").write_text(dovecot.ca_pem + smtp.ca_pem)
    with dovecot:
        account = dovecot.account(sign_in_service.user)
        servers = ["--imap", account.url, "--smtp", smtp.url, "--ca-file", tmp_path / "ca.pem"]
        client = ["--client-id", CLIENT_ID, "--oauth-url", sign_in_service.base_url]
        yield account, [account.address, *servers, *client]
