"""A message's id is its date in seconds with a serial in the low bits, so that id order is date order."""

SERIAL_BITS = 30
LATEST_DATE = 2 ** (63 - SERIAL_BITS) - 1


def first_id(date: int) -> int:
    """The lowest id that a message of this date can have."""
    return min(max(date, 0), LATEST_DATE) << SERIAL_BITS


def last_id(date: int) -> int:
    """The highest id that a message of this date can have."""
    return first_id(date) + (1 << SERIAL_BITS) - 1


def date_of(message_id: int) -> int:
    return message_id >> SERIAL_BITS
