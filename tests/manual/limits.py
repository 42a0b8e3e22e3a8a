"""The page of limits. In the limits.md here, `{unit module:NAME}` stands for a constant of mailmcp."""

import pkgutil
import re
from pathlib import Path

TIMES = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
SIZES = {"GB": 10**9, "GiB": 2**30, "MB": 10**6, "MiB": 2**20, "KB": 1000, "KiB": 1024, "bytes": 1}


def time(seconds):
    unit = next(unit for unit, length in TIMES.items() if seconds % length == 0 or length == 1)
    count = seconds / TIMES[unit]
    return f"{count:g} {unit}{'' if count == 1 else 's'}"


def size(count):
    unit = next(unit for unit, length in SIZES.items() if count % length == 0)
    return f"{count // SIZES[unit]:,} {unit}"


UNITS = {"n": "{:,}".format, "time": time, "size": size}


def page():
    template = Path(__file__).with_suffix(".md").read_text()
    return re.sub(
        r"\{(\w+) (\S+)\}", lambda m: UNITS[m[1]](pkgutil.resolve_name(f"mailmcp.{m[2]}")), template
    )
