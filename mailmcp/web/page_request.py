"""One request for one of the owner's pages: its cookie, its form, and the ways to answer it."""

import hashlib
import hmac
import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote, urlencode, urlsplit

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from mailmcp.admin.owner import Owner
from mailmcp.auth import owner
from mailmcp.errors import NO_PROBLEM, Invalid, Problem, Refused
from mailmcp.store.accounts.people import Person
from mailmcp.store.installation import Installation
from mailmcp.store.tables.core import FIRST_PERSON
from mailmcp.web import forms, rendering, secret_path

POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
NOTICE_COOKIE = "mailmcp-notice"
NOTICE_SECONDS = 60
# The marks of the last people who signed in with this browser. See auth/guesses.py.
KNOWN_COOKIE = "mailmcp-known"
KNOWN_SECONDS = 365 * 86400
MOST_MARKS = 8
# How long a form that came back with a fault can be sent again without the password.
CONFIRMED_SECONDS = 600

Tone = Literal["good", "warn", "bad"]


class Interrupt(Exception):
    """Ends a handler early, with this response."""

    def __init__(self, response: Response) -> None:
        self.response = response


def own_path(path: str) -> str:
    """The path if it is on this server, else "/". Browsers read `//host` and `/\\host` as another site."""
    return path if re.fullmatch(r"/[a-z][!-~]*", path) else "/"


@dataclass
class PageRequest:
    installation: Installation
    request: Request
    # The cookie's value. Before sign-in it is only a random one, to which the form is tied.
    secret: str = ""
    person: Person | None = None  # who is signed in
    shared: bool = False  # whether the installation has several people
    form: QueryParams = field(default_factory=QueryParams)
    # Proof that the password was given for this form, which the page's forms carry on.
    confirmed: str = ""

    def __post_init__(self) -> None:
        public = urlsplit(self.installation.settings.public_url)
        # Over an SSH tunnel to loopback there is no TLS, even if the public URL has it.
        self._secure = public.scheme == "https" and self.request.url.hostname == public.hostname
        # `localhost` and a bare address, even with TLS, are shared with the machine's other programs.
        self.own_host = self._secure and bool(re.search(r"\.[a-z][^.]*$", public.hostname or ""))
        # The start of each path of this session. See secret_path.py.
        self.prefix = self._received_prefix = "" if self.own_host else self.request.scope.get("prefix", "")
        self._received = self.request.cookies.get(self._cookie(self.prefix), "")
        self.secret = self._received or secrets.token_urlsafe(32)
        self._marks = self._received_marks = re.findall(
            "[0-9a-f]{48}", self.request.cookies.get(KNOWN_COOKIE, "")
        )[:MOST_MARKS]
        # What the request before this one had to say: its text and its tone.
        self.notice = self._verified("notice", self.request.cookies.get(NOTICE_COOKIE, ""), NOTICE_SECONDS)

    @property
    def signed_in(self) -> bool:
        return self.person is not None

    @property
    def has_shell(self) -> bool:
        """Whether the reader can be expected to run commands on the server. An invited person cannot."""
        return self.person.id == FIRST_PERSON if self.person else not self.shared

    @property
    def owner(self) -> Owner:
        """Who is signed in, for the functions of `admin/`. A page that is open to all may have none."""
        assert self.person
        return Owner(self.installation, self.person, self._ask)

    @property
    def csrf(self) -> str:
        return hmac.digest(self.secret.encode(), b"csrf", "sha256").hex()

    @property
    def here(self) -> str:
        """The page that the owner is on. For a POST, that is the page which held the form."""
        url = self.request.url
        posted = self.request.method == "POST"
        return own_path(self.form.get("back", "") if posted else f"{url.path}?{url.query}".rstrip("?"))

    def is_same_origin(self) -> bool:
        headers = self.request.headers
        asked = f"{self.request.url.scheme}://{headers.get('host')}"
        return headers.get("origin") in (None, self.installation.settings.public_url, asked)

    def came_from_our_page(self) -> bool:
        # The origin matters too: a site on another port or a sister domain can plant a cookie.
        sent = self.form.get("csrf", "").encode()
        return self.is_same_origin() and hmac.compare_digest(sent, self.csrf.encode())

    @property
    def is_from_owners_browser(self) -> bool:
        """Whether the form shows more than a cookie that another program could have been given."""
        return owner.proves(self.secret, self.form.get("browser_key", ""))

    async def _ask(self, purpose: str, by_session: bool) -> None:
        """Return once the form carries the owner's proof. See `Owner.prove`.

        Until then it interrupts the handler with a page that asks, and that posts the same form again.
        """
        path = self.request.url.path
        if self.confirmed or (by_session and self.is_from_owners_browser):
            return
        if self._verified("confirmed", self.form.get("confirmed", ""), CONFIRMED_SECONDS) == path:
            self.confirmed = self.form["confirmed"]
            return
        status, problem = 200, NO_PROBLEM
        if password := self.form.get("owner_password"):
            try:
                await self.check_password(password)
            except (Invalid, Refused) as error:
                status, problem = 429 if isinstance(error, Refused) else 403, error.problem
            else:
                return
        fields = [each for each in self.form.multi_items() if each[0] not in ("owner_password", "pending")]
        # Sealed, since the form may hold a mailbox's password.
        pending = self.installation.vault.seal(json.dumps([self.csrf, fields], ensure_ascii=False))
        raise Interrupt(self.render("password", status, purpose=purpose, pending=pending, problem=problem))

    async def check_password(self, password: str) -> None:
        """Raises Invalid unless it is that of who is signed in, and Refused after too many wrong ones."""
        db, address = self.installation.db, forms.address(self.request)
        await owner.check_password(db, password, address, self.owner.id, self._marks)
        self.confirmed = self._signer("confirmed").dumps(self.request.url.path)

    def restore_form(self) -> None:
        """Put back the fields of the form that `_ask` interrupted."""
        if "pending" not in self.form:
            return
        with suppress(Invalid, ValueError, TypeError):
            csrf, fields = json.loads(self.installation.vault.unseal(self.form["pending"]))
            if csrf == self.csrf:
                typed = ("owner_password", self.form.get("owner_password", ""))
                self.form = QueryParams([*map(tuple, fields), typed])
                return
        raise Invalid("Nothing was done: this form is out of date. Fill it in again.")

    def render(self, template: str, status: int = 200, **values: object) -> Response:
        html = rendering.render(template, self.has_shell, page=self, **values)
        return HTMLResponse(html.encode(errors="replace"), status)

    def problem(self, status: int, text: Problem | str, link: str = "", label: str = "") -> Response:
        """An error page. Its button leads back to the form's page, or else to the overview."""
        link = link or (self.here if self.request.method == "POST" else "/")
        label = label or ("Go to the overview" if link == "/" else "Go back")
        return self.render("problem", status, text=text, link=link, label=label, code=status)

    def redirect(self, url: str, notice: Problem | str = "", tone: Tone = "good") -> Response:
        """Redirect, and show `notice` once at the top of the next page."""
        # 303, as a 307 would post the form again to where it leads.
        response = RedirectResponse(self.prefix + url if url.startswith("/") else url, 303)
        if notice:
            text = Problem.of(notice).text("page", self.has_shell)
            signed = self._signer("notice").dumps([text[:600], tone])
            self._set_cookie(response, NOTICE_COOKIE, signed, NOTICE_SECONDS, self.prefix)
        return response

    def again_below(self, prefix: str) -> Response:
        """Have the browser repeat this request, with its form, below a session's prefix."""
        url = self.request.url
        return RedirectResponse(f"{prefix}{quote(self.request.scope['path'])}?{url.query}".rstrip("?"), 307)

    def to_sign_in(self) -> Response:
        """Lead to the sign-in page, and from there back. A form that was posted is not carried out."""
        query = {"next": self.here} if self.here != "/" else {}
        if self.request.method == "POST":
            query["dropped"] = "1"
        return self.redirect(f"/sign-in?{urlencode(query)}".rstrip("?"))

    async def sign_in(self, password: str, name: str = "") -> None:
        """Open a session in this browser. Raises Invalid for a wrong password, and Refused after too many."""
        db, address = self.installation.db, forms.address(self.request)
        self.secret, mark = await owner.sign_in(
            db,
            password,
            address,
            name,
            self._marks,
            own_host=self.own_host,
            key=self.form.get("browser_key", ""),
        )
        self.prefix = "" if self.own_host else secret_path.for_session(self.secret)
        self._marks = [mark, *(each for each in self._marks if each != mark)][:MOST_MARKS]

    async def sign_out(self) -> None:
        await owner.sign_out(self.installation.db, self.secret)
        self.secret, self.person = secrets.token_urlsafe(32), None

    def finish(self, response: Response) -> Response:
        """Add the security headers and the cookies."""
        response.headers.setdefault("Content-Security-Policy", f"{POLICY}; form-action 'self'")
        response.headers.setdefault("X-Frame-Options", "DENY")
        response.headers.update(
            {
                "Cache-Control": "no-store",
                # With no-referrer, browsers would post our own forms with `Origin: null`.
                "Referrer-Policy": "same-origin",
                "X-Content-Type-Options": "nosniff",
            }
        )
        # A form posted from another site comes without the cookie, and must not replace it.
        ours = self.request.method != "POST" or ("origin" in self.request.headers and self.is_same_origin())
        if self.secret != self._received and (self._received or ours):
            seconds = owner.session_seconds(self.secret)
            self._set_cookie(response, self._cookie(self.prefix), self.secret, seconds, self.prefix)
        if self.prefix != self._received_prefix:
            # Else a sign-in page in another tab would open a second session.
            self._set_cookie(response, self._cookie(self._received_prefix), "", 0, self._received_prefix)
        if self._marks != self._received_marks:
            self._set_cookie(response, KNOWN_COOKIE, ".".join(self._marks), KNOWN_SECONDS)
        if self.notice and isinstance(response, HTMLResponse):
            self._set_cookie(response, NOTICE_COOKIE, "", 0, self.prefix)
        return response

    def _cookie(self, prefix: str) -> str:
        """The cookie's name. It holds the prefix, so that another port cannot plant one of that name."""
        return "__Host-mailmcp" if self._secure and not prefix else f"mailmcp{prefix[1:]}"

    def _set_cookie(self, response: Response, name: str, value: str, seconds: int, path: str = "") -> None:
        response.set_cookie(name, value, seconds, path=path or "/", secure=self._secure, httponly=True)

    def time(self, seconds: float) -> str:
        """A moment in the owner's zone, such as "today 09:30" or "Mon 4 May, 09:30"."""
        zone = self.owner.zone
        then, now = datetime.fromtimestamp(seconds, zone), datetime.now(zone)
        if then.date() == now.date():
            return f"today {then:%H:%M}"
        return (
            f"{then:%a} {then.day} {then:%b}{'' if then.year == now.year else f' {then.year}'}, {then:%H:%M}"
        )

    def _signer(self, purpose: str) -> URLSafeTimedSerializer:
        """Signs values for one purpose and this session."""
        return URLSafeTimedSerializer(
            self.installation.vault.keys("pages")[::-1],
            salt=f"{purpose} {self.csrf}",
            signer_kwargs={"digest_method": hashlib.sha256},
        )

    def _verified(self, purpose: str, signed: str, seconds: int) -> Any:
        try:
            return self._signer(purpose).loads(signed, seconds) if signed else None
        except BadData:
            return None
