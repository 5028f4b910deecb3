"""The traits of the terminal that was last attached to a session, as a JSON file in its folder."""

from __future__ import annotations

import json
import re

from dpty.errors import StorageError
from dpty.screen.traits import COLOUR, UNKNOWN, Traits
from dpty.values import build

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

FILE = "terminal.json"


def save(session: Folder, traits: Traits) -> None:
    session.replace(FILE, json.dumps(vars(traits)).encode(), sync=True)


def load(session: Folder) -> Traits:
    """A file that is missing or damaged counts as no terminal yet: the next attach writes it again."""
    try:
        traits = build(Traits, dict(json.loads(session.read(FILE))))
        return traits if all(re.fullmatch(COLOUR, rgb.encode()) for _, rgb in traits.colours) else UNKNOWN
    except (ValueError, TypeError, OSError, StorageError):
        return UNKNOWN
