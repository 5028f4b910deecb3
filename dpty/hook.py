"""The hook that dpty adds to an agent: it hands the JSON on stdin to the keeper and prints the answer.

It runs as a script under `python -I -S`. Whatever goes wrong, it prints nothing and exits 0, which
leaves the agent's own dialog to decide.
"""

import os
import sys


def main() -> None:
    import json

    from dpty.api.connection import Gone, connect
    from dpty.errors import DptyError
    from dpty.messages import Hook
    from dpty.store.state import SessionFiles
    from dpty.system.title import set_title

    set_title("dpty-hook", os.environ["DPTY_SESSION"])
    files = SessionFiles(os.environ["DPTY_HOME"], os.environ["DPTY_SESSION"])
    payload = json.loads(sys.stdin.buffer.read())
    try:
        while connection := connect(files, upgrade=False):
            try:
                print(connection.ask(Hook(payload=payload)).answer, end="", flush=True)
                return
            except Gone:
                if "reload" not in connection.features:  # a keeper of 0.2.0 has no successor, and hangs up to say no
                    return
    except (DptyError, OSError):
        pass
    except Exception as error:
        from dpty.store import crash_log

        crash_log.append(files.folder, error)


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    try:
        main()
    finally:
        os._exit(0)
