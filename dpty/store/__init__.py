"""The state directory and the config file: each stored format, and the locks that keep them true."""
