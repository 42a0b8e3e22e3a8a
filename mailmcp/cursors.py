"""Signed positions in a listing, bound to one caller and one question, which any replica can resume."""

import hashlib
import json
from typing import Any

from itsdangerous import BadData, URLSafeSerializer

from mailmcp.errors import Invalid
from mailmcp.vault import Vault


class BadCursor(Invalid):
    def __init__(self) -> None:
        super().__init__(
            "This cursor was not issued for this call. Pass it unchanged with the same other arguments, "
            "or start again without a cursor."
        )


class Cursors:
    def __init__(self, vault: Vault, caller: str, *question: object) -> None:
        self._vault = vault
        self._salt = json.dumps([caller, *question], default=str)

    def write(self, position: object) -> str:
        return self._serializer().dumps(position)

    def read(self, cursor: str | None, start: Any = None) -> Any:
        """The position in a cursor, or `start` without one."""
        if not cursor:
            return start
        try:
            return self._serializer().loads(cursor.strip().encode(errors="replace"))
        except BadData:
            raise BadCursor from None

    def _serializer(self) -> URLSafeSerializer:
        # itsdangerous signs with the last key.
        keys = self._vault.keys("cursors")[::-1]
        return URLSafeSerializer(keys, salt=self._salt, signer_kwargs={"digest_method": hashlib.sha256})
