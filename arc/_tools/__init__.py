"""What a tool is, the one path that every call takes, and the local tools."""
