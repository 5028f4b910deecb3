"""The script that keepers and holders run, under `python -I -S`: `site` would cost them time and memory.

Its arguments are the session's id, `terminal` or `pipe`, and its role.
"""

import gc
import os
import sys

if __name__ == "__main__":
    session_id, mode, role = sys.argv[1:]
    if role == "launch":
        if os.fork():  # so that whoever started us has no child to reap
            os._exit(0)
        os.setsid()
    sys.path += os.environ["DPTY_IMPORT_PATH"].split(os.pathsep)
    if sys.platform == "darwin":
        from dpty.system.darwin import outlive_login

        outlive_login()

    if role == "hold":
        from dpty.keeper import holder

        holder.main(session_id)

    gc.disable()
    from dpty.keeper import main

    if mode == "pipe":  # which has no screen, and so does without libghostty
        from dpty.keeper.pipe_mode import PipeMode

        main.run(PipeMode, session_id, role)
    else:
        from dpty.keeper.terminal_mode import TerminalMode

        main.run(TerminalMode, session_id, role)
