"""What coding agents talk to: the MCP server, the hooks, and the setup that registers both."""
