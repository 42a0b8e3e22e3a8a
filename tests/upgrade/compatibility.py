"""What a program that was written against a release would miss today. Each function yields sentences."""

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def in_arguments(old, new, path):
    """Every value that the old JSON schema took, the new one must take."""
    old, new = ({**each.get("anyOf", [{}])[0], **each} for each in (old, new))  # unwraps `X | None`
    yield from _in_shape(old, new, path, in_arguments)
    for name in set(new.get("required", ())) - set(old.get("required", ())):
        yield f"{path}.{name} is now required"
    if "enum" in new and ("enum" not in old or set(old["enum"]) - set(new["enum"])):
        yield f"{path} takes fewer values"
    if "default" in old and old["default"] != new.get("default"):
        yield f"{path} has another default"
    for bounds, sign in ((LOWER_BOUNDS, 1), (UPPER_BOUNDS, -1)):
        for bound in bounds:
            if bound in new and (bound not in old or sign * new[bound] > sign * old[bound]):
                yield f"{path} has a tighter {bound}"


def in_results(old, new, path):
    """Every field that the old JSON schema promised, the new one must promise."""
    yield from _in_shape(old, new, path, in_results)
    for name in set(old.get("required", ())) - set(new.get("required", ())):
        yield f"{path}.{name} may now be left out"


def _in_shape(old, new, path, compare):
    if old.get("type") != new.get("type"):
        yield f"{path} has another type"
    if "items" in old:
        yield from compare(old["items"], new.get("items", {}), f"{path}[]")
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from compare(field, new["properties"][name], f"{path}.{name}")
        else:
            yield f"{path}.{name} is gone"


def in_tools(old, new):
    today = {tool["name"]: tool for tool in new}
    for tool in old:
        name = tool["name"]
        if name not in today:
            yield f"{name} is gone"
            continue
        yield from in_arguments(tool["inputSchema"], today[name]["inputSchema"], name)
        yield from in_results(tool["outputSchema"], today[name].get("outputSchema", {}), f"{name}'s result")


def in_commands(old, new):
    for name, command in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for flag in command["flags"].keys() - new[name]["flags"].keys():
            yield f"{name} {flag} is gone"
        for flag, required in new[name]["flags"].items():
            if required and not command["flags"].get(flag):
                yield f"{name} {flag} is now required"
        before, now = command["arguments"], new[name]["arguments"]
        if len(now) < len(before) or sum(now) > sum(before):
            yield f"{name} takes other arguments"


def in_value(old, new, path="", unlike=()):
    """The new JSON value must hold all of the old one. Fields named in `unlike` need only be there."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, field in old.items():
            if name not in new:
                yield f"{path}.{name} is gone"
            elif name not in unlike:
                yield from in_value(field, new[name], f"{path}.{name}", unlike)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from in_value(*pair, f"{path}[{number}]", unlike)
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"
