"""`dpty run` of a line that replaces the shell."""

from tests.support.shells import Shell


def test_another_shell_is_not_waited_for(dpty):
    assert "exec has replaced" in dpty.error("run", Shell(dpty, "zsh").id, "exec bash", status=125)


def test_any_other_program_gives_its_status(dpty):
    assert Shell(dpty, "bash").run("exec sh -c 'sleep 1; echo last; exit 4'", status=4) == "last\n"
