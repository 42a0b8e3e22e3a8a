"""Makes every form safe to repeat: a second tap does nothing, and gets the answer of the first.

A form is a repeat if it equals the last one that its browser posted, on any replica. Each showing of a form
has its own random `showing`, so the same button on a reloaded page is a new act.
"""

import asyncio
import base64
import hashlib
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cryptography.fernet import Fernet
from starlette.responses import Response

from mailmcp.errors import StorageUnavailable
from mailmcp.store.auth import last_forms
from mailmcp.web.page_request import PageRequest

KEPT_SECONDS = 60
POLL_SECONDS = 0.2


async def once(page: PageRequest, answer: Callable[[], Awaitable[Response]]) -> Response:
    """Call `answer`, unless the form is a repeat. A form that failed can be tried again."""
    if "showing" not in page.form or not page.is_same_origin():
        return await answer()
    db, url = page.installation.db, page.request.url
    posted = json.dumps([page.prefix, url.path, url.query, page.form.multi_items()])
    browser, form = _hash("browser", page.form.get("csrf", "")).hex(), _hash("form", posted).hex()
    # An answer can hold a session or a token, so only the form itself opens it.
    cipher = Fernet(base64.urlsafe_b64encode(_hash("key", posted)))

    while (first := await db.write(last_forms.claim, browser, form, KEPT_SECONDS)) == "":
        await asyncio.sleep(POLL_SECONDS)
    if first:
        return _unpacked(cipher.decrypt(first))
    response = None
    try:
        return (response := await answer())
    finally:
        with suppress(StorageUnavailable):
            if response and response.status_code < 400:
                sealed = cipher.encrypt(_packed(response)).decode()
                await db.write(last_forms.keep, browser, form, sealed, KEPT_SECONDS)
            else:
                await db.write(last_forms.release, browser, form)


async def forget(page: PageRequest) -> None:
    """Let this browser's last form be carried out again, since what it answered has been used up."""
    await page.installation.db.write(last_forms.forget, _hash("browser", page.csrf).hex())


def _hash(purpose: str, text: str) -> bytes:
    return hashlib.sha256(f"{purpose} {text}".encode(errors="replace")).digest()


def _packed(response: Response) -> bytes:
    return json.dumps([response.status_code, response.headers.items(), str(response.body, "utf-8")]).encode()


def _unpacked(packed: bytes) -> Response:
    status, headers, body = json.loads(packed)
    response = Response(body, status)
    response.raw_headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    return response
