"""Moved."""

from dpty.api.hosts.answers import answer as answer
