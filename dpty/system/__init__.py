"""The operating system, one awkward mechanism to a module."""
