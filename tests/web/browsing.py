"""The two parties of a sign-in, played over plain HTTP: the owner's browser, and an OAuth client."""

import base64
import hashlib
import re
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from selectolax.lexbor import LexborHTMLParser

from mailmcp.auth import tokens
from mailmcp.auth.errors import BadToken

PASSWORD = "correct horse battery"
CALLBACK = "https://host.example/callback"
MARKUP = "<script>alert(1)</script><b id=x>\"'"
NOT_A_PAGE = r"/(mcp|healthz|metrics|static|files|token|register|revoke|\.well-known)\b"


def plain(url):
    """The address without a session's secret path."""
    return re.sub("/~[0-9a-f]{24}", "", url)


def html(response):
    return LexborHTMLParser(response.text)


def words(response):
    return " ".join(html(response).css_first("main").text().split())


def answer_in(response):
    """The parameters that a redirect takes to the client."""
    assert response.status_code == 303, response.text
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


async def works(installation, issued):
    """The grant of an access token, or None if it is refused."""
    try:
        return await tokens.verify(installation, issued["access_token"])
    except BadToken:
        return None


class Browser:
    def __init__(self, http, key="the key in localStorage"):
        """`key` is what the pages' script adds to each form. With None, scripts are off."""
        self.http = http
        self.key = key
        http.event_hooks = {"request": [self._add_prefix], "response": [self._hide_prefix]}

    @property
    def session(self):
        """The newest cookie that has a secret path, if any."""
        return next(
            (each for each in reversed([*self.http.cookies.jar]) if each.name.startswith("mailmcp~")), None
        )

    async def _add_prefix(self, request):
        """Leads a plain link below the session's secret path, as the Referer or the pages' script would."""
        ours = self.http.base_url.port in (None, request.url.port)
        if self.session and ours and not re.match(NOT_A_PAGE, request.url.path):
            request.url = request.url.copy_with(raw_path=self.session.path.encode() + request.url.raw_path)
            request.headers.pop("cookie", None)
            self.http.cookies.set_cookie_header(request)

    async def _hide_prefix(self, response):
        response.request.url = httpx2.URL(plain(str(response.request.url)))
        if "location" in response.headers:
            response.headers["location"] = plain(response.headers["location"])

    async def open(self, url):
        return await self.http.get(url)

    async def submit(self, page, form="form", **changed):
        """Posts what the form holds, as a browser would, with some fields changed."""
        node = html(page).css_first(form)
        fields = {"browser_key": self.key} if self.key else {}
        for box in (each.attributes for each in node.css("input")):
            if box.get("type") != "checkbox" or "checked" in box:
                fields.setdefault(box["name"], []).append(box.get("value", "on"))
        return await self.http.post(node.attributes.get("action") or page.url, data=fields | changed)

    async def confirm(self, page, password=PASSWORD):
        """Answers the page that asks for the password again."""
        assert "Confirm it is you" in words(page), words(page)
        return await self.submit(page, owner_password=password)

    async def follow(self, response):
        assert response.status_code == 303, words(response)
        return await self.open(response.headers["location"])

    async def sign_in(self, password=PASSWORD, url="/sign-in"):
        return await self.submit(await self.open(url), password=password)


class Host:
    """An OAuth client."""

    def __init__(self, http, client_id=None):
        self.http = http
        self.id = client_id
        self.verifier = secrets.token_urlsafe(40)

    async def register(self, **metadata):
        usual = {"client_name": "Host", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        response = await self.http.post("/register", json=usual | metadata)
        self.id = response.json().get("client_id")
        return response

    def url(self, **changed):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest())
        params = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": CALLBACK,
            "state": "a b&c",
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            "resource": str(self.http.base_url.join("/mcp")),
        }
        return "/authorize?" + urlencode({k: v for k, v in (params | changed).items() if v is not None})

    async def code(self, browser, asking=None, as_new=False, **ticked):
        page = await browser.open(self.url(scope=asking))
        if as_new:
            page = await browser.submit(page, pick="new")
        return answer_in(await browser.submit(page, answer="allow", **ticked))["code"]

    async def exchange(self, code, auth=None, **changed):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        form |= {"client_id": self.id, "redirect_uri": CALLBACK, **changed}
        return await self.http.post("/token", data=form, auth=auth)

    async def connect(self, browser, **ticked):
        return (await self.exchange(await self.code(browser, **ticked))).json()

    async def refresh(self, issued, **changed):
        form = {"grant_type": "refresh_token", "refresh_token": issued["refresh_token"], "client_id": self.id}
        return await self.http.post("/token", data=form | changed)
