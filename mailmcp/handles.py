"""Short random names for the things a caller can point at. A handle alone grants nothing."""

import base64
import os
import re
from typing import Literal

Kind = Literal["mbx", "msg", "thr", "att", "dft", "upl", "chg", "rul"]


def mint(kind: Kind) -> str:
    return f"{kind}_{base64.b32encode(os.urandom(10)).decode().lower()[:12]}"


def tidy(typed: str) -> str:
    """A handle as it is stored, or "", which names nothing, for text that cannot be one."""
    handle = typed.strip().lower()
    return handle if re.fullmatch(r"[a-z]{3}_[a-z2-7]{12}", handle) else ""
