"""The MCP surface: gate, tools, resources, prompts and listen streams."""
