"""Makes a backup with pg_dump."""

import asyncio
import os
from pathlib import Path

from sqlalchemy import URL

from mailmcp.errors import Invalid, StorageUnavailable
from mailmcp.store.tables.core import in_service


async def dump(url: URL, to: Path) -> None:
    # Any user of the machine can read a command line, but not another's environment.
    password = url.password or url.normalized_query.get("password", [""])[0]
    address = url._replace(password=None).difference_update_query(["password"])
    try:
        process = await asyncio.create_subprocess_exec(
            "pg_dump",
            "--format=custom",
            "--no-password",
            f"--exclude-table-data={in_service.name}",
            f"--file={to}",
            f"--dbname={address.render_as_string()}",
            env=os.environ | ({"PGPASSWORD": password} if password else {}),
            stderr=asyncio.subprocess.PIPE,
        )
    except FileNotFoundError:
        raise Invalid(
            "A backup of PostgreSQL needs pg_dump. Install it: `apt install postgresql-client`."
        ) from None
    _, complaint = await process.communicate()
    if process.returncode:
        reason = " ".join(complaint.decode(errors="replace").split()) or "pg_dump was stopped"
        raise StorageUnavailable(f"No backup was made ({reason}). Put that right, then try again.")
