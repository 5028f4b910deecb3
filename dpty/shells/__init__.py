"""Shell integration: a script for each shell, how each is started with it, and what it and dpty say to each other."""
