"""The page of tools, resources and prompts, from their definitions."""

from collections import Counter
from typing import get_type_hints

from mailmcp.agent.prompts import PROMPTS
from mailmcp.agent.resources import TEMPLATES
from mailmcp.agent.tools import TOOLS
from tests.manual.markdown import document

INTRODUCTION = """# Tools, resources and prompts

The descriptions are the ones that a model is given. A `?` marks what may be left out, and `[]` a list. An
argument is explained where it first appears. `tools/list` has the exact schemas, for the tools that the
agent's [scopes](agents.md#what-a-grant-allows) allow.

- `null` is the same as leaving an argument out. Where a host fills in every argument with blanks, those count
  as left out too, and a `false` for `read` or `flagged` is refused unless the other is `null`.
- A result comes as `structuredContent` and as text, each complete alone but for pictures. The text of a
  thread or a list of drafts gives shared fields once, under `in_all`.
- Pass a `next_cursor` back as `cursor`.
- A result with mail in it can also have `notice`, which says that mail is data, and
  [`incomplete`](search.md#results).
- A failure is `isError`, with the cause and the next call. Unknown arguments fail.
- Times are ISO 8601 with an offset, which an event lacks if it is all-day or its zone is unknown. Lists of
  values, such as states, may grow.
"""
EVERYWHERE = ("incomplete", "notice")  # the introduction names these
FEWEST_INHERITED = 6  # fields, from which an object that has all of a shared one's is shown as extending it


def objects(schema):
    if "items" in schema:
        yield from objects(schema["items"])
    if schema.get("properties"):
        yield schema
        for field in schema["properties"].values():
            yield from objects(field)


def names_of(schema):
    return tuple(name for name in schema.get("properties", ()) if name not in EVERYWHERE)


def shared_results():
    """Return the name and schema of each object that several results hold, by its fields."""
    titles, schemas, uses = {}, {}, Counter()
    for tool in TOOLS.values():
        titled = get_type_hints(tool.function)["return"].model_json_schema(mode="serialization")
        for each in (titled, *titled.get("$defs", {}).values()):
            titles.setdefault(names_of(each), each["title"])
        for each in objects(tool.definition["outputSchema"]):
            schemas.setdefault(names_of(each), each)
            uses[names_of(each)] += 1
    return {fields: (titles[fields], schemas[fields]) for fields, count in uses.items() if count > 1}


def shape(schema, shared):
    """Return what is inside a value: the name of a shared object, an object's fields, or nothing."""
    if "items" in schema:
        return f"[{inner}]" if (inner := shape(schema["items"], shared)) else ""
    names = names_of(schema)
    return shared[names][0] if names in shared else fields(schema, shared) if names else ""


def fields(schema, shared):
    own = set(names_of(schema))
    inherited = {title: set(names) for names, (title, _) in shared.items()}
    bases = [title for title, names in inherited.items() if names < own and len(names) >= FEWEST_INHERITED]
    shown = []
    if base := max(bases, key=lambda title: len(inherited[title]), default=None):
        shown.append(f"...{base}")
        own -= inherited[base]
    for name, field in schema["properties"].items():
        if name in own:
            label = name if name in schema.get("required", ()) else f"{name}?"
            shown.append(f"{label}: {inner}" if (inner := shape(field, shared)) else label)
    return "{" + ", ".join(shown) + "}"


def values(schema):
    """Return the values or the fields that an argument takes, if its schema lists them."""
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    return f"`{inside}`" if (inside := shape(schema, {})) else ""


def section(tool, shared, said):
    """Return a tool's entry. A note on an argument is left out if it is in `said`, and added to that."""
    arguments = tool.definition["inputSchema"]
    labels, notes = [], []
    for name, field in arguments["properties"].items():
        typed = field.get("anyOf", [field])[0]
        optional = "" if name in arguments.get("required", ()) else "?"
        labels.append(f"{name}{'[]' if typed.get('type') == 'array' else ''}{optional}")
        default = f"default {field['default']}" if "default" in field else ""
        note = "; ".join(filter(None, (values(typed), field.get("description"), default)))
        if note and (name, note) not in said:
            said.add((name, note))
            notes.append(f"- `{name}`: {note}".replace("<", "\\<"))
    returned = shape(tool.definition["outputSchema"], shared)
    call = f"**`{tool.name}({', '.join(labels)})`** returns `{returned}`."
    return document(f"{call}\\\n{tool.definition['description']}", "\n".join(notes))


def sections(shared):
    said = set()
    for scopes in dict.fromkeys(tuple(tool.scopes) for tool in TOOLS.values()):
        yield "## With " + " and ".join(f"`{scope}`" for scope in scopes)
        yield from (section(tool, shared, said) for tool in TOOLS.values() if tuple(tool.scopes) == scopes)


def page():
    shared = shared_results()
    results = [f"- `{name}`: `{fields(schema, shared)}`" for name, schema in shared.values()]
    resources = [f"- `{template.uri_template}`: {template.description}" for template in TEMPLATES]
    prompts = [
        f"- `{name}({', '.join(each.arguments)})`: {each.description}" for name, each in PROMPTS.items()
    ]
    return document(
        INTRODUCTION,
        *sections(shared),
        *("## Shared results", "\n".join(results)),
        *("## Resources", "\n".join(resources)),
        "All but an attachment can be [subscribed to](agents.md#hearing-of-changes).",
        *("## Prompts", "\n".join(prompts)),
    )
