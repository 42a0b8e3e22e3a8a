"""Writes docs/reference/tools.md from the tools themselves: python -m tests.agent.reference"""

from pathlib import Path

from mailmcp.agent.prompts import PROMPTS
from mailmcp.agent.resources import TEMPLATES
from mailmcp.agent.tools import TOOLS

PAGE = Path(__file__).parents[2] / "docs/reference/tools.md"

INTRODUCTION = """# Tools, resources and prompts

`python -m tests.agent.reference` generates this page from the code.

- A result comes as `structuredContent` and as text, each complete alone and under 40,000 bytes. A longer
  one gives a `next_cursor`. Fields marked `?` may be left out.
- A failure is `isError`, with a sentence that names the cause and the next call. An unknown argument is one.
- `mailbox` takes a handle, an address or a name, and a token with one mailbox can leave it out.
- Times are ISO 8601 with an offset. Lists of values, such as states and kinds, may grow.
- A token is listed only the tools that its scopes allow, and `search` and `fetch` only if it is
  [set to have them](hosts.md#chatgpt).
"""


def kind(schema):
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if schema["type"] == "array":
        return f"list of {kind(schema['items'])}"
    return f"`{shape(schema)}`" if schema["type"] == "object" else schema["type"]


def shape(schema):
    if schema["type"] == "array":
        return f"[{inner}]" if (inner := shape(schema["items"])) else ""
    fields = []
    for name, field in schema.get("properties", {}).items():
        label = name if name in schema.get("required", ()) else f"{name}?"
        fields.append(f"{label}: {inner}" if (inner := shape(field)) else label)
    return "{" + ", ".join(fields) + "}" if fields else ""


def section(tool):
    arguments = tool.definition["inputSchema"]
    scopes = " and ".join(f"`{scope}`" for scope in tool.scopes)
    lines = [f"### `{tool.name}`", "", f"{tool.definition['description']} Scope: {scopes}.", ""]
    for name, field in arguments["properties"].items():
        required = ", required" if name in arguments.get("required", ()) else ""
        note = f": {field['description']}" if "description" in field else ""
        lines.append(f"- `{name}` ({kind(field)}{required}){note}")
    return "\n".join([*lines, "", f"Returns `{shape(tool.definition['outputSchema'])}`.", ""])


def page():
    resources = [f"- `{template.uri_template}`: {template.description}" for template in TEMPLATES]
    prompts = [
        f"- `{name}({', '.join(each.arguments)})`: {each.description}" for name, each in PROMPTS.items()
    ]
    subscribing = "All but an attachment can be subscribed to, as [the protocol page](protocol.md) describes."
    return "\n".join(
        [
            *(INTRODUCTION, "## Tools", "", *map(section, TOOLS.values())),
            *("## Resources", "", *resources, "", subscribing, ""),
            *("## Prompts", "", *prompts, ""),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
