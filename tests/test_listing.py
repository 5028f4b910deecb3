"""What listings say to a person, and the short cuts that they take."""

import json
import subprocess
import sys

from wcwidth import wcswidth

from dpty import Client
from dpty.console import cells
from dpty.store import events, origin, state
from dpty.store.event_readers import Cursor
from dpty.store.state import SessionFiles
from dpty.system.folder import Folder
from tests.support.driver import python, until


def test_a_width_is_the_same_without_the_slow_library():
    characters = [each for each in map(chr, range(0xA0, 0x10000)) if cells._is_plain(each)]
    assert {*"é·…⏎✳漢한"} <= {*characters}
    assert [each for each in characters if cells.width(f"a{each}{each}") != wcswidth(f"a{each}{each}")] == []
    source = "import sys; sys.modules['wcwidth'] = None; from dpty.console.cells import width; print(width('漢 · é'))"
    assert subprocess.check_output(python(source)) == b"6\n"


def test_a_dialog_that_is_no_request_is_no_dead_end(dpty):
    dpty.new("sh", "-c", r"printf '\033]7501;state=blocked\033\\'; exec cat", options=["-n", "fix"])
    dpty("wait", "fix", "--activity", "waiting")
    until(lambda: json.loads(dpty("ls", "--json"))[0]["activity"] == "waiting")
    assert "use dpty attach fix" in dpty.error("approve", "fix")
    assert dpty("requests") == ""
    dpty.terminal("requests").expect("use dpty attach fix")


def test_events_are_read_once_each_through_rotations(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "_FILE_BYTES", 300)
    files, cursor, found = SessionFiles(str(tmp_path), "id", Folder(str(tmp_path))), Cursor(), []
    for number in range(60):
        events.append(files, "start", str(number))
        if number % 3 == 0 or number == 59:
            found += [int(event.reason) for event in cursor.read(files)]
    assert found == [*range(60)]


def test_naming_a_keepers_file_does_not_hide_a_commands_parents():
    with subprocess.Popen([sys.executable, "-c", "input()", "/x/dpty/keeper/y"], stdin=subprocess.PIPE) as child:
        until(lambda: len(origin.lineage(child.pid)) > 1)
        child.communicate(b"\n")


def test_many_names_are_found_with_one_reading(dpty, monkeypatch):
    ids = [dpty.new("echo", "word", options=["-n", name]) for name in "abc"]
    readings, names = [], state.names
    monkeypatch.setattr(state, "names", lambda home: readings.append(home) or names(home))
    held = Client(dpty.env["DPTY_HOME"]).wait(["a", "b", "c"])
    assert ({each.session for each in held}, len(readings)) == ({*ids}, 1)
