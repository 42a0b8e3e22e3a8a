"""Chromium as the owner's browser."""

import contextlib
import shutil

from playwright.async_api import async_playwright

from tests.web.browsing import PASSWORD

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
# Going back then fetches the page again, as on a phone that is short of memory.
FLAGS = ["--disable-back-forward-cache", "--disable-background-networking"]


@contextlib.asynccontextmanager
async def chromium(url, **options):
    """A tab whose paths are relative to `url`."""
    async with async_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = await playwright.chromium.launch(executable_path=path, args=FLAGS)
        tab = await (await browser.new_context(base_url=url, **options)).new_page()
        tab.set_default_timeout(60_000)
        yield tab
        await browser.close()


async def sign_in(tab):
    """Fills in the sign-in page that the tab is on."""
    await tab.get_by_label("Password").fill(PASSWORD)
    await press(tab, "Sign in")


async def press(tab, name):
    """Presses a button, and waits for the page that follows."""
    async with tab.expect_navigation():
        await tab.get_by_role("button", name=name, exact=True).click()


async def shown(tab):
    return " ".join((await tab.inner_text("main")).split())
