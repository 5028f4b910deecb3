"""The keeper process. It knows no agent by name, never imports click, and imports all of dpty that it
will ever need before it starts, so that the package can be upgraded under it."""
