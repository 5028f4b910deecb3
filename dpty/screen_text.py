"""A session's screen as text: from its keeper if it has one, else from what that left on disk."""

from __future__ import annotations

from dpty.connection import Gone, connect
from dpty.errors import StorageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.state import SessionFiles

_PIPE_LINES, _PIPE_SCROLLBACK_LINES = 24, 10_000


def read_screen(files: SessionFiles, **options: bool) -> str:
    """`options` are those of `restore.text`."""
    status = files.stored_status()
    if status.pipe:
        from dpty import logs

        count = _PIPE_SCROLLBACK_LINES if options.get("scrollback") else _PIPE_LINES
        return b"".join(logs.last_lines(files, count, raw=False)).decode(errors="replace")
    if connection := connect(files):
        with connection:
            try:
                pieces = []
                connection.send({"op": "screen", **options})
                while (frame := connection.receive())[0].get("more"):
                    pieces.append(frame[1])
                return b"".join(pieces).decode()
            except Gone:
                pass
    return _read_saved(files, status.size, options)


def _read_saved(files: SessionFiles, size: tuple[int, int], options: dict[str, bool]) -> str:
    from dpty import config
    from dpty.describing import describe
    from dpty.guarded_screen import GuardedScreen
    from dpty.screen import restore

    lines = config.load().get(describe(files.home, files.id).kind, "scrollback_lines")
    with GuardedScreen(files.folder, size, lines) as model:
        model.load()
        if isinstance(model.failure, StorageError | OSError):
            raise model.failure
        text: str | None = model.use(lambda screen: restore.text(screen, **options), None)
        if text is None:
            raise StorageError(f"cannot show that screen: {model.failure}; try dpty logs")
        return text
