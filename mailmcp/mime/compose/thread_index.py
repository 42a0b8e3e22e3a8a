"""Extends Outlook's Thread-Index header, which Exchange threads by ([MS-OXOMSG] 2.2.1.3)."""

import base64
import secrets

_ROOT_BYTES = 22  # six of a time, and a GUID; each reply adds five
_MAX_BYTES = 600  # as base64, this fits one header line
_SECONDS_FROM_1601 = 11_644_473_600


def extended(parent: str, now: float) -> str:
    """The index of a reply to a mail with index `parent`, or "" if that is not one."""
    try:
        index = base64.b64decode(parent, validate=True)
    except ValueError:
        return ""
    if not _ROOT_BYTES <= len(index) <= _MAX_BYTES or (len(index) - _ROOT_BYTES) % 5:
        return ""
    # In units of 100 ns. The first bit says how coarse the other 31 are.
    elapsed = max(int((now + _SECONDS_FROM_1601) * 10**7) - (int.from_bytes(index[:6]) << 16), 0)
    stamp = 1 << 31 | (elapsed >> 23) % 2**31 if elapsed >> 49 else elapsed >> 18
    return base64.b64encode(index + stamp.to_bytes(4) + secrets.token_bytes(1)).decode()
