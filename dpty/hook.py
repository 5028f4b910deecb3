"""The hook that dpty adds to an agent: it hands the JSON on stdin to the keeper and prints the answer.

It runs as a script under `python -I -S`. Whatever goes wrong, it prints nothing and exits 0, which
leaves the agent's own dialog to decide.
"""

import os
import sys


def main() -> None:
    import json

    from dpty.api.connection import connect
    from dpty.errors import DptyError
    from dpty.messages import Hook
    from dpty.store.state import SessionFiles

    files = SessionFiles(os.environ["DPTY_HOME"], os.environ["DPTY_SESSION"])
    payload = json.loads(sys.stdin.buffer.read())
    try:
        if connection := connect(files):
            print(connection.ask(Hook(payload=payload)).answer, end="", flush=True)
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
