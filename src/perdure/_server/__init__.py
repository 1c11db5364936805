"""The server process: the daemon's socket, HTTP, the MCP tools and the work done in the background."""
