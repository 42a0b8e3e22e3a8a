"""Posts a note to the owner's webhook, in the format of Slack, Discord or Telegram, or else of ntfy."""

import asyncio
import base64
import html
import json
import re
from contextlib import suppress

import httpx2

from mailmcp.errors import Invalid, Refused, Unavailable
from mailmcp.remote import public

SECONDS = 5
# A webhook that was set on the command line may be in the owner's own network.
ANYWHERE = public.Network(permits=lambda address: True)
SERVICES = {
    "slack": r"hooks\.slack(-gov)?\.com",
    "discord": r"(\w+\.)?discord(app)?\.com",
    "telegram": r"api\.telegram\.org",
}
LONGEST_TEXT = 800  # Discord takes 2,000 characters, with the escapes and the link.
DISCORD_NO_PREVIEW = 4


def checked(typed: str) -> str:
    typed = typed.strip()
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(typed if "://" in typed else f"https://{typed}")
        if url.scheme in ("http", "https") and url.host and " " not in typed and (url.port or 0) < 65536:
            return str(_telegram_method(url) if _service(url) == "telegram" else url)
    raise Invalid("That is not a web address. Give one such as https://ntfy.example.com/my-topic.")


def host(url: str) -> str:
    """Return the part that may be shown: the rest of the address is often its secret."""
    return httpx2.URL(url).host


async def post(url: str, text: str, link: str = "", network: public.Network | None = None) -> None:
    """Post the note. With `network`, for a webhook that was set on a page, only where that permits."""
    target = httpx2.URL(url)
    headers, body = _note(target, text, link and str(httpx2.URL(link)))
    if target.userinfo:
        login = f"{target.username}:{target.password}".encode()
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    try:
        async with asyncio.timeout(SECONDS):
            status = (await public.request(target, "POST", headers, body, 0, network or ANYWHERE)).status
    except Refused:
        raise Unavailable(f"The webhook at {target.host}", public.NOT_PUBLIC) from None
    except (httpx2.HTTPError, OSError, ValueError):
        raise Unavailable(f"The webhook at {target.host} cannot be reached. Check its address.") from None
    if not 200 <= status < 300:
        raise Unavailable(f"The webhook at {target.host} answered {status}. Check its address and login.")


def _service(url: httpx2.URL) -> str:
    return next((name for name, hosts in SERVICES.items() if re.fullmatch(hosts, url.host.rstrip("."))), "")


def _telegram_method(url: httpx2.URL) -> httpx2.URL:
    """The address of the bot's sendMessage, whichever method was pasted."""
    if not (bot := re.match(r"/(?:bot)?(\d+:[\w-]+)", url.path)) or not url.params.get("chat_id"):
        raise Invalid(
            "Telegram needs the bot's token and the chat's id. "
            "Give https://api.telegram.org/botTOKEN/sendMessage?chat_id=ID."
        )
    return (
        url.copy_with(path=f"/bot{bot[1]}/sendMessage")
        .copy_remove_param("text")
        .copy_remove_param("parse_mode")
    )


def _note(url: httpx2.URL, text: str, link: str) -> tuple[dict[str, str], bytes]:
    """The headers and body. The text stays text: it mentions nobody, and no service fetches a preview."""
    short = text[:LONGEST_TEXT]
    fields: dict[str, object]
    match _service(url):
        case "slack":
            words = html.escape(f"{short} {link}".strip(), quote=False)
            fields = {"text": words, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        case "discord":
            words = re.sub(r"[\\*_~`|<>\[\]#]", r"\\\g<0>", short)
            content = f"{words} {link}".strip()
            fields = {"content": content, "allowed_mentions": {"parse": []}, "flags": DISCORD_NO_PREVIEW}
        case "telegram":
            fields = {
                **url.params,
                "text": f"{short} {link}".strip(),
                "link_preview_options": {"is_disabled": True},
            }
        case _:
            headers = {"Content-Type": "text/plain; charset=utf-8", "Title": "mailmcp"}
            return headers | ({"Click": link} if link else {}), f"{text} {link}".strip().encode()
    return {"Content-Type": "application/json"}, json.dumps(fields).encode()
