"""Other hosts, reached through the user's own ssh. None of this is imported until a host is named."""
