"""Adding our integration to a session's shell as it is launched."""

from __future__ import annotations

from dpty.errors import StorageError
from dpty.shells import launch, lines, marks
from dpty.store import history

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger

_RECALLED = 500  # as many as bash holds by default


def integrated_shell(ledger: Ledger) -> str | None:
    """The name of the session's shell, if it is to have our integration."""
    record = ledger.record
    is_wanted = record.kind == "shell" and not record.pipe and ledger.setting("shell_integration")
    return launch.shell_of(record.command) if is_wanted else None


def integrate(ledger: Ledger, argv: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """On the disk's thread. Any command but the session's own shell comes back as it was."""
    if not (integrated_shell(ledger) and argv[1:] == ledger.record.command[1:] and launch.shell_of(argv)):
        return argv, env
    session = ledger.files.folder
    try:
        if not ledger.setting("journal_max_bytes"):
            history.Writer(session).erase()
        earlier = [entry.command for entry in history.read(session)[-_RECALLED:]]
        folder = session.child(lines.FOLDER, create=True)
        folder.remove(lines.FILE)
        if not (start := launch.start(argv, env, folder.path, marks.nonce_of(ledger.token), earlier)):
            return argv, env
        for name, data in start.files.items():
            folder.replace(name, data)
    except (OSError, StorageError):
        return argv, env  # a full disk is no reason to go without a shell
    return start.argv, env | start.env
