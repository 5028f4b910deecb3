"""Durable terminal sessions. Start with `Client`; docs/scripting.md is the manual."""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.client import Client as Client
    from dpty.client import Resumed as Resumed
    from dpty.errors import Conflict as Conflict
    from dpty.errors import DptyError as DptyError
    from dpty.errors import Ended as Ended
    from dpty.errors import InvalidInput as InvalidInput
    from dpty.errors import LaunchFailed as LaunchFailed
    from dpty.errors import NotFound as NotFound
    from dpty.errors import StorageError as StorageError
    from dpty.errors import TimedOut as TimedOut
    from dpty.errors import Unreachable as Unreachable
    from dpty.reports import Chunk as Chunk
    from dpty.reports import Event as Event
    from dpty.reports import Frame as Frame
    from dpty.reports import Request as Request
    from dpty.reports import SessionInfo as SessionInfo
    from dpty.session import Session as Session
else:
    # Imported on first use, so that a keeper or a hook loads only what it needs.
    _HOMES = {
        "client": "Client Resumed",
        "session": "Session",
        "reports": "Chunk Event Frame Request SessionInfo",
        "errors": "Conflict DptyError Ended InvalidInput LaunchFailed NotFound StorageError TimedOut Unreachable",
    }
    __all__ = " ".join(_HOMES.values()).split()

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(__import__(f"dpty.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'dpty' has no attribute {name!r}")
