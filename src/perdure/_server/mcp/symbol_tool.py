"""An MCP tool."""

from perdure._server.mcp.tool import Tool

TOOLS: tuple[type[Tool], ...] = ()
