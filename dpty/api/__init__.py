"""The Python API, which the command line calls. Nothing here prints."""
