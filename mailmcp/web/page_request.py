"""One request for one of the owner's pages: its cookie, its form, and the ways to answer it."""

import hmac
import re
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import urlencode, urlsplit

import jinja2
from markupsafe import Markup, escape
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from mailmcp.auth import owner, scopes
from mailmcp.mime.safety.invisible_characters import clean
from mailmcp.store.installation import Installation

POLICY = "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'"


def _with_commands(text: str) -> Markup:
    """Our own sentences put a command between backticks."""
    return Markup(re.sub(r"`(mailmcp [^`]*)`", r"<code>\1</code>", str(escape(text))))


def visible(text: str) -> Markup:
    """What a browser would hide or reorder is spelled out: it could carry data past the owner's eyes."""

    def spelled(run: re.Match[str]) -> str:
        if clean(run[0]) == run[0]:
            return run[0]
        return "".join(c if clean(c) else f"<mark>U+{ord(c):04X}</mark>" for c in run[0])

    # Whole runs, since a joiner is needed in some words and is suspect in others.
    return Markup(re.sub(r"[^\t\n -~]+", spelled, str(escape(text))))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("mailmcp.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"with_commands": _with_commands, "visible": visible, "scopes": scopes.in_words}


@dataclass
class PageRequest:
    installation: Installation
    request: Request
    # The cookie's value. Before sign-in it is only a random one, to which the form is tied.
    secret: str = ""
    signed_in: bool = False
    form: QueryParams = field(default_factory=QueryParams)

    def __post_init__(self) -> None:
        public = urlsplit(self.installation.settings.public_url)
        # Over an SSH tunnel to loopback there is no TLS, even if the public URL has it.
        self._secure = public.scheme == "https" and self.request.url.hostname == public.hostname
        self._cookie = "__Host-mailmcp" if self._secure else "mailmcp"
        self._received = self.request.cookies.get(self._cookie, "")
        self.secret = self._received or secrets.token_urlsafe(32)

    @property
    def csrf(self) -> str:
        return hmac.digest(self.secret.encode(), b"csrf", "sha256").hex()

    def came_from_our_page(self) -> bool:
        # The origin matters too: a site on another port or a sister domain can plant a cookie.
        headers = self.request.headers
        ours = (
            None,
            self.installation.settings.public_url,
            f"{self.request.url.scheme}://{headers.get('host')}",
        )
        sent = self.form.get("csrf", "").encode()
        return headers.get("origin") in ours and hmac.compare_digest(sent, self.csrf.encode())

    def render(self, template: str, status: int = 200, **values: object) -> Response:
        html = _templates.get_template(f"{template}.html").render(page=self, **values)
        return HTMLResponse(html.encode(errors="replace"), status)

    def problem(self, status: int, text: str, link: str = "/", label: str = "Go to the overview") -> Response:
        return self.render("problem", status, text=text, link=link, label=label)

    def redirect(self, url: str) -> Response:
        # 303, as a 307 would post the form again to where it leads.
        return RedirectResponse(url, 303)

    def to_sign_in(self) -> Response:
        url = self.request.url
        back = f"{url.path}?{url.query}".rstrip("?") if self.request.method != "POST" else "/"
        return self.redirect("/sign-in" if back == "/" else f"/sign-in?{urlencode({'next': back})}")

    async def sign_out(self) -> None:
        await owner.sign_out(self.installation.db, self.secret)
        self.secret, self.signed_in = secrets.token_urlsafe(32), False

    def finish(self, response: Response) -> Response:
        response.headers.setdefault("Content-Security-Policy", f"{POLICY}; form-action 'self'")
        response.headers.update(
            {
                "Cache-Control": "no-store",
                # With no-referrer, browsers would post our own forms with `Origin: null`.
                "Referrer-Policy": "same-origin",
                "X-Content-Type-Options": "nosniff",
                "X-Frame-Options": "DENY",
            }
        )
        # A form posted from another site comes without the cookie, and must not replace it.
        if self.secret != self._received and (self._received or self.request.method != "POST"):
            response.set_cookie(
                self._cookie,
                self.secret,
                owner.SESSION_SECONDS,
                secure=self._secure,
                httponly=True,
                samesite="lax",
            )
        return response

    def time(self, seconds: float) -> str:
        zone = self.installation.settings.zone
        then, now = datetime.fromtimestamp(seconds, zone), datetime.now(zone)
        if then.date() == now.date():
            return f"today {then:%H:%M}"
        return (
            f"{then:%a} {then.day} {then:%b}{'' if then.year == now.year else f' {then.year}'}, {then:%H:%M}"
        )
