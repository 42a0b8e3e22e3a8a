"""Every tool, in the order in which it is listed."""

from mailmcp.agent.tool import Tool
from mailmcp.agent.tools import attachments, drafts, invites, organize, reading, research, rules, search

TOOLS: dict[str, Tool] = {
    tool.name: tool
    for module in (
        reading,
        attachments,
        search,
        organize,
        rules,
        drafts,
        invites,
        research,
    )
    for tool in module.TOOLS
}
