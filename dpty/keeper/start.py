"""The script that keepers and holders run, under `python -I -S`: `site` would cost them time and memory.

Its arguments are the session's id, `terminal` or `pipe`, and its role. A script is compiled at every start, and a
holder would keep the memory that took, so this one is short.
"""

import posix
import sys

if __name__ == "__main__":
    sys.path += posix.environ[b"DPTY_IMPORT_PATH"].decode(errors="surrogateescape").split(":")
    from dpty.keeper import roles

    roles.play(*sys.argv[1:])
