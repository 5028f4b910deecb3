"""The script that a keeper runs, under `python -I -S`: `site` would cost it time and memory."""

import gc
import os
import sys

if __name__ == "__main__":
    if os.fork():  # so that whoever started us has no child to reap
        os._exit(0)
    os.setsid()
    gc.disable()
    sys.path += os.environ["DPTY_IMPORT_PATH"].split(os.pathsep)
    if sys.platform == "darwin":
        from dpty.system.darwin import outlive_login

        outlive_login()

    from dpty.keeper.main import main

    if sys.argv[2] == "pipe":  # which has no screen, and so does without libghostty
        from dpty.keeper.pipe_mode import PipeMode

        main(PipeMode)
    else:
        from dpty.keeper.terminal_mode import TerminalMode

        main(TerminalMode)
