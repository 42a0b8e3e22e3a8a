"""Measures how fast a connection answers, to size its downloads and to tell a dead one from a slow one."""

import time

# One command of a download should take about this long, since a job waits for it.
PIECE_SECONDS = 0.7
FIRST_PIECE = 256 * 1024
SMALLEST_PIECE = 32 * 1024
LARGEST_PIECE = 8 * 2**20


class Meter:
    def __init__(self) -> None:
        self.commands = 0
        self.received = 0  # bytes
        self.latency = 0.0  # seconds from the last answered command to the first byte of its reply
        self.piece_bytes = FIRST_PIECE
        self._sent_at = self._first_byte_at = 0.0
        self._received_before = 0

    def command_sent(self) -> None:
        self.commands += 1
        self._sent_at, self._received_before = time.monotonic(), self.received

    def data_received(self, size: int) -> None:
        if self.received == self._received_before:
            self._first_byte_at = time.monotonic()
        self.received += size

    def command_answered(self) -> None:
        self.latency = self._first_byte_at - self._sent_at
        if (size := self.received - self._received_before) >= SMALLEST_PIECE:
            fits = size * PIECE_SECONDS / max(time.monotonic() - self._first_byte_at, 1e-6)
            # A short reply can come in one burst, and says little about a much longer one.
            trusted = max(4 * size, self.piece_bytes)
            self.piece_bytes = int(max(SMALLEST_PIECE, min(fits, trusted, LARGEST_PIECE)))
