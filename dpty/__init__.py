"""Durable terminal sessions. Start with `Client`; docs/scripting.md is the manual."""

__version__ = "0.3.1"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.api.client import Client as Client
    from dpty.api.client import Resumed as Resumed
    from dpty.api.conversation import Message as Message
    from dpty.api.conversation import Reply as Reply
    from dpty.api.history import Command as Command
    from dpty.api.hosts.all_hosts import AllHosts as AllHosts
    from dpty.api.overview import Changes as Changes
    from dpty.api.overview import Row as Row
    from dpty.api.results import Chunk as Chunk
    from dpty.api.results import Frame as Frame
    from dpty.api.results import Request as Request
    from dpty.api.results import SessionInfo as SessionInfo
    from dpty.api.running import Ran as Ran
    from dpty.api.search import Match as Match
    from dpty.api.session import Session as Session
    from dpty.api.several import Held as Held
    from dpty.api.stopping import Leftover as Leftover
    from dpty.api.stopping import Stopped as Stopped
    from dpty.errors import Conflict as Conflict
    from dpty.errors import DptyError as DptyError
    from dpty.errors import Ended as Ended
    from dpty.errors import Hibernating as Hibernating
    from dpty.errors import HostRefused as HostRefused
    from dpty.errors import HostUnreachable as HostUnreachable
    from dpty.errors import InvalidInput as InvalidInput
    from dpty.errors import LaunchFailed as LaunchFailed
    from dpty.errors import NotFound as NotFound
    from dpty.errors import StorageError as StorageError
    from dpty.errors import TimedOut as TimedOut
    from dpty.errors import Unreachable as Unreachable
    from dpty.store.events import Event as Event
else:
    # Imported on first use, so that a keeper or a hook loads only what it needs.
    _HOMES = {
        "api.client": "Client Resumed",
        "api.conversation": "Message Reply",
        "api.history": "Command",
        "api.overview": "Changes Row",
        "api.running": "Ran",
        "api.session": "Session",
        "api.results": "Chunk Frame Request SessionInfo",
        "api.search": "Match",
        "api.several": "Held",
        "api.stopping": "Leftover Stopped",
        "api.hosts.all_hosts": "AllHosts",
        "store.events": "Event",
        "errors": "Conflict DptyError Ended Hibernating InvalidInput LaunchFailed NotFound StorageError TimedOut "
        "Unreachable HostRefused HostUnreachable",
    }
    __all__ = " ".join(_HOMES.values()).split()

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(__import__(f"dpty.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'dpty' has no attribute {name!r}")
