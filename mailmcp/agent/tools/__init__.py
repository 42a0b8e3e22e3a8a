"""Every tool, in the order in which it is listed."""

from mailmcp.agent.tool import Tool
from mailmcp.agent.tools import reading, search

TOOLS: dict[str, Tool] = {
    tool.name: tool
    for module in (
        reading,
        search,
    )
    for tool in module.TOOLS
}
