"""The script that a keeper runs, under `python -I -S`: `site` would cost it time and memory."""

import gc
import os
import sys

if __name__ == "__main__":
    if os.fork():  # so that whoever started us has no child to reap
        os._exit(0)
    os.setsid()
    gc.disable()
    # ptyprocess imports shutil, which loads these if it can, and does without them if not.
    sys.modules.update(dict.fromkeys(("bz2", "lzma", "zlib")))  # type: ignore[arg-type]
    sys.path += os.environ["DPTY_IMPORT_PATH"].split(os.pathsep)

    from dpty.keeper.main import main

    main()
