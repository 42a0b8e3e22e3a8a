"""Tells what a call means when its host has made the model fill in every optional argument."""

from collections.abc import Collection
from typing import Any

from mailmcp.errors import Invalid

# For these, false changes mail.
SWITCHES = ("read", "flagged")


def meant(given: dict[str, Any], schema: dict[str, Any], cleared_by_blank: Collection[str]) -> dict[str, Any]:
    """The arguments without nulls and, if the call is padded, without blanks.

    It is padded if it has every argument, and one of them is a blank that nobody would write on purpose.
    """
    fields, required = schema["properties"], schema.get("required", ())
    present = {name: value for name, value in given.items() if value is not None}
    for name, value in present.items():
        # An object, such as `event`, can be padded by itself.
        inner = fields.get(name, {}).get("anyOf", [{}])[0].get("properties")
        if inner and isinstance(value, dict) and value.keys() >= inner.keys() and "" in value.values():
            present[name] = _filled(value)
    optional = {name: value for name, value in present.items() if name in fields and name not in required}
    if not given.keys() >= fields.keys() or not any(
        _is_pointless(value, fields[name]) for name, value in optional.items() if name not in cleared_by_blank
    ):
        return present
    # A caller that gives null for one switch knows how to omit it, so its false for the other is meant.
    off = [name for name in SWITCHES if optional.get(name) is False]
    if off and all(name in present for name in SWITCHES if name in fields):
        raise Invalid(
            f"This call fills in every argument, so `{off[0]}: false` may mean to clear it or to leave it. "
            "Nothing was changed.",
            agent='Call again with null, not false, "", [] or 0, for each argument that you do not mean.',
        )
    filled = {name: kept for name, value in optional.items() if (kept := _filled(value)) or name in off}
    return {name: value for name, value in present.items() if name not in optional} | filled


def _is_pointless(value: Any, field: dict[str, Any]) -> bool:
    if isinstance(value, int | float):
        return value == 0 < field["anyOf"][0].get("minimum", 0)
    return not _filled(value)


def _filled(value: Any, depth: int = 0) -> Any:
    """The value without the blanks inside it. No argument nests deeper than a list of objects."""
    if isinstance(value, dict) and depth < 2:
        return {name: kept for name, each in value.items() if (kept := _filled(each, depth + 1))}
    if isinstance(value, list) and depth < 2:
        return [kept for each in value if (kept := _filled(each, depth + 1))]
    return value
