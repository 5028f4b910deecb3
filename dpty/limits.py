"""Every stated limit. The manual lists the same numbers."""

MIB = 1024 * 1024
NAME_CHARACTERS = 128
TEXT_CHARACTERS = 4096  # a label, an agent's id, a title, a request's summary
COLUMNS, ROWS = 2000, 1000
INPUT_BYTES = 32 * MIB  # one `send`, one line in pipe mode, and all input that the program has yet to read
HEADER_BYTES = 16 * MIB  # room for a whole command line and environment
GREETING_BYTES = 1024
CONNECTIONS = 256
SCROLLBACK_LINES = 1_000_000
CONFIG_BYTES = MIB
STOP_SECONDS = 5.0  # before force, by default
