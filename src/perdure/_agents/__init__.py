"""Integration with coding agents: the hooks, and the setup that registers them and the MCP server."""
