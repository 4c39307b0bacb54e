"""Tools from MCP servers. Nothing here is imported unless `mcp_servers` is set."""
