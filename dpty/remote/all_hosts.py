"""Moved."""

from dpty.api.hosts.all_hosts import AllHosts as AllHosts
