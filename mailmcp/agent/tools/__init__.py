"""Every tool, in the order in which it is listed."""

from mailmcp.agent.tool import Tool

TOOLS: dict[str, Tool] = {tool.name: tool for tool in []}
