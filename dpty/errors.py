"""The errors that users see. Each message is one line: the cause, then the next step."""


class DptyError(Exception):
    """Base of every error that dpty raises on purpose."""


class InvalidInput(DptyError):
    """A name, policy, template, key, size or config file that cannot be used."""


class NotFound(DptyError):
    """No such session or request, or more than one matches."""


class Conflict(DptyError):
    """The session's state rules the action out: name taken, still running, already answered."""


class Ended(Conflict):
    """The action needs a running program, and it has ended."""


class Hibernating(Ended):
    """The action needs a running program, and its agent has been ended until it is next used."""


class LaunchFailed(DptyError):
    """The program could not be started."""


class Unreachable(DptyError):
    """The keeper is alive but did not answer, or turned the connection away."""


class HostUnreachable(Unreachable):
    """Another host did not answer. It may do so later."""


class HostRefused(Unreachable):
    """Another host cannot be used until someone acts: a refused login, a changed key, a missing or old dpty."""


class StorageError(DptyError):
    """The state directory, or a file in it, is unsafe, damaged or cannot be written."""


class TimedOut(DptyError):
    """A wait reached its time limit."""


def by_name(name: str) -> type[DptyError]:
    """The class that a keeper named in its reply."""
    kind = globals().get(name)
    return kind if isinstance(kind, type) and issubclass(kind, DptyError) else DptyError
