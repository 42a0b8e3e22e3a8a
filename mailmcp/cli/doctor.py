"""`mailmcp doctor`: checks each part in turn, and names the remedy for each that fails."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from mailmcp.admin.doctor import checks
from mailmcp.admin.doctor.findings import Finding
from mailmcp.cli.terminal import AsJson, print_json, say
from mailmcp.errors import Invalid
from mailmcp.settings import Settings, load_settings


def command(
    url: Annotated[
        str | None, typer.Option(help="The address to check, if MAILMCP_PUBLIC_URL is not set.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the database, the key, each mailbox and the public URL. No mail is sent or changed."""
    findings: list[Finding] = []

    async def examine() -> None:
        async for finding in checks.examine(_settings(url)):
            findings.append(finding)
            if not as_json:
                status = "FAILED" if finding.status == "failed" else finding.status
                say(f"{status:<7}{finding.check}: {finding.text}")

    asyncio.run(examine())
    failed = sum(finding.status == "failed" for finding in findings)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        say(f"\n{failed} of {len(findings)} checks failed." if failed else "\nNo check failed.")
    raise typer.Exit(1 if failed else 0)


def _settings(url: str | None) -> Settings:
    settings = load_settings()
    try:
        return settings if url is None else Settings(public_url=url)
    except ValueError:
        raise Invalid(
            "--url is a scheme and a host with no path, such as https://mail.example.com."
        ) from None
