"""`dpty mcp`. Only `server` needs the SDK."""
