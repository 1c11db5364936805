"""The MCP server: ten tools, and what they say to an agent."""
