"""Every tool, in the order in which it is listed."""

from mailmcp.agent.tool import Tool
from mailmcp.agent.tools import organize, reading, search

TOOLS: dict[str, Tool] = {
    tool.name: tool
    for module in (
        reading,
        search,
        organize,
    )
    for tool in module.TOOLS
}
