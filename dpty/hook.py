"""The hook that dpty adds to an agent: it hands the JSON on stdin to the keeper and prints the answer.

It runs as a script under `python -I -S`. Whatever goes wrong, it prints nothing and exits 0, which
leaves the agent's own dialog to decide.
"""

import os
import sys


def main() -> None:
    import json

    from dpty.api.connection import connect
    from dpty.store.state import SessionFiles

    payload = json.loads(sys.stdin.buffer.read())
    if connection := connect(SessionFiles(os.environ["DPTY_HOME"], os.environ["DPTY_SESSION"])):
        print(connection.ask("hook", payload=payload).get("answer", ""), end="", flush=True)


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    try:
        main()
    finally:
        os._exit(0)
