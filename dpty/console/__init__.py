"""Everything that prints, or takes over the terminal."""
