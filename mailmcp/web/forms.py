"""Reads forms and query strings. A body is read up to a bound, since anyone may send one."""

import re
from urllib.parse import parse_qsl

from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request

from mailmcp.errors import Invalid

LARGEST_BODY = 64 * 1024
# The longest text of a mail, percent-encoded.
LARGEST_OWNERS_FORM = 4 * 1024 * 1024


def address(request: Request) -> str:
    return request.client.host if request.client else ""


async def read_body(request: Request, largest: int = LARGEST_BODY) -> bytes:
    body = b""
    try:
        async for chunk in request.stream():
            if len(body) + len(chunk) > largest:
                raise Invalid(f"This request may be {largest // 1024} KB at most.")
            body += chunk
    except ClientDisconnect:
        raise Invalid("The request was cut short. Send it again.") from None
    return body


async def read_form(request: Request, largest: int = LARGEST_BODY) -> QueryParams:
    return QueryParams(parse_qsl((await read_body(request, largest)).decode(errors="replace")))


def single_valued(params: QueryParams) -> dict[str, str]:
    """OAuth allows a parameter once (RFC 6749 3.1): with two, a check and a use could read different ones."""
    if len(set(params.multi_items())) > len(params):
        raise Invalid("A parameter is given twice, with different values. Send each once.")
    return dict(params)


def number(params: QueryParams, name: str) -> float | None:
    """A time or a position that one of our own links carries, or None if it is absent."""
    if not (typed := params.get(name, "")):
        return None
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,20})?", typed):
        raise Invalid("This link is damaged. Go to the page again from the menu.")
    return float(typed)
